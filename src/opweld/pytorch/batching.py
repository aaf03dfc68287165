"""An op under vmap: one call where `batch=` allows it, and else one a sample."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from opweld.errors import Error
from opweld.pytorch import private, random, writes
from opweld.pytorch.tensors import pack, unpack
from opweld.signature.batch import ELLIPSIS, axis_of, has_dimension
from opweld.signature.model import Signature, Tensor


class _Samples(NamedTuple):
    """A batched tensor."""

    whole: torch.Tensor
    dim: int


class _Folding:
    """Makes the samples the outer part of one dimension of `batch=`, or the first dimension of `...`."""

    def __init__(self, signature: Signature, name: str) -> None:
        self._merges = name != ELLIPSIS
        self.arguments = {
            i: (item, axis_of(item, name))
            for i, item in enumerate(signature.arguments)
            if isinstance(item, Tensor) and has_dimension(item, name)
        }
        """Those that have the dimension, by place, with its axis."""
        self._results = [axis_of(item, name) for item in signature.results]

    def call(self, op: Any, size: int, given: Sequence[Any]) -> list[_Samples] | None:
        """None for a misfit, which a sample's call then words."""
        arguments, lengths, copies = list(given), [], []
        for i, (item, own_axis) in self.arguments.items():
            if given[i] is None:
                continue
            tensors = []
            for each in _items(given[i]):
                whole, dim = each if type(each) is _Samples else (each.expand(size, *each.shape), 0)
                rank = whole.dim() - 1
                if rank < len(item.dims) or (rank > len(item.dims) and item.ellipsis is None):
                    return None
                axis = own_axis if own_axis >= 0 else own_axis + rank
                moved = whole if dim == axis else whole.movedim(dim, axis)
                tensors.append(moved.flatten(axis, axis + 1) if self._merges else moved)
                lengths.append(moved.shape[axis + 1] if self._merges else 1)
                if item.in_place and self._merges and not _folds_as_a_view(moved, axis):
                    copies.append((moved, tensors[-1]))
            arguments[i] = tensors if item.kind == "list" else tensors[0]
        if not lengths or not all(private.holds(length == lengths[0]) for length in lengths[1:]):
            return None
        results = []
        for value, axis in zip(unpack(op(*arguments)), self._results, strict=True):
            axis %= value.dim()
            results.append(_Samples(torch.unflatten(value, axis, (size, lengths[0])) if self._merges else value, axis))
        for target, copy in copies:
            target.copy_(copy.view(target.shape))
        return results


class Batching:
    def __init__(self, signature: Signature, op: Any) -> None:
        self._signature = signature
        self._op = op
        # A folded dimension is larger than the caller's, so a condition on it would be misjudged.
        limited = {name.removesuffix("_numel") for name in signature.requires.names} if signature.requires else set()
        self._foldings = [
            _Folding(signature, name)
            for name in signature.batch
            if name not in limited and not any(has_dimension(t, name) and t.name in limited for t in signature.inputs)
        ]

    def register(self, library: torch.library.Library) -> None:
        """A random op has to hear of a vmap even when none of its tensors is batched."""
        for key in private.VMAP_KEYS if self._signature.is_random else private.VMAP_KEYS[:1]:
            library.impl(self._signature.name, self._kernel, key)

    @private.never_compiled
    def _kernel(self, *given: Any) -> Any:
        signature, vmap = self._signature, private.Vmap()
        arguments = [_unwrapped(vmap, value) for value in signature.complete(given)]
        batched = {i for i, value in enumerate(arguments) if _Samples in map(type, _items(value))}
        randomness = vmap.randomness if signature.is_random else None
        if randomness == "error":
            raise Error(f'{signature.qualified_name} is random, so vmap needs randomness="different" or "same"')
        with vmap.outside():
            if not batched and randomness != "different":
                return self._op(*given)
            if signature.found:
                raise Error(
                    f"{signature.qualified_name} cannot be vmapped: only the data decides '{signature.found[0]}', "
                    "so samples would differ"
                )
            if signature.writes:
                arguments = self._with_writes_checked(arguments)
            results = None
            for folding in self._foldings if randomness != "same" and vmap.batch_size else ():
                if batched <= folding.arguments.keys():
                    results = folding.call(self._op, vmap.batch_size, arguments)
                    break
            if results is None:
                results = self._one_by_one(vmap.batch_size, randomness == "same", arguments)
        return pack([vmap.wrap(*result) for result in results])

    def _with_writes_checked(self, arguments: list[Any]) -> list[Any]:
        signature = self._signature
        for item, value in zip(signature.arguments, arguments, strict=True):
            if getattr(item, "in_place", False) and any(isinstance(each, torch.Tensor) for each in _items(value)):
                raise Error(f"{signature.about(item)} is written in place, so under vmap it must be batched too")
        wholes = tuple(map(_whole, arguments))
        writes.refuse_overlaps(signature, wholes, with_inputs=False)
        return list(map(_with_whole, arguments, writes.apart(signature, wholes)))

    def _one_by_one(self, size: int, are_alike: bool, arguments: Sequence[Any]) -> list[_Samples]:
        """With `are_alike`, each call draws the same random numbers."""
        tensors = (_whole(each) for value in arguments for each in _items(value))
        device = next((each.device for each in tensors if isinstance(each, torch.Tensor)), torch.device("cpu"))
        if size == 0:
            shaped = unpack(self._op(*[_sample(value, None) for value in arguments]))
            return [_Samples(result.new_empty(0, *result.shape, device=device), 0) for result in shaped]
        samples = self._rewinding(size, device, arguments) if are_alike else range(size)
        calls = [unpack(self._op(*[_sample(value, i) for value in arguments])) for i in samples]
        return [_Samples(torch.stack(results), 0) for results in zip(*calls, strict=True)]

    def _rewinding(self, size: int, device: torch.device, arguments: Sequence[Any]) -> Iterator[int]:
        if private.is_faking():
            raise Error(f'{self._signature.qualified_name} cannot be compiled under a vmap with randomness="same"')
        generator = random.generator_among(arguments, device)
        state = generator.get_state()
        for i in range(size):
            generator.set_state(state)
            yield i


def _folds_as_a_view(value: torch.Tensor, axis: int) -> bool:
    outer, inner = value.shape[axis : axis + 2]
    return outer == 1 or inner <= 1 or value.stride(axis) == inner * value.stride(axis + 1)


def _unwrapped(vmap: private.Vmap, value: Any) -> Any:
    if isinstance(value, list):
        return [_unwrapped(vmap, item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    whole, dim = vmap.unwrap(value)
    return whole if dim is None else _Samples(whole, dim)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _whole(value: Any) -> Any:
    return (
        list(map(_whole, value)) if isinstance(value, list) else value.whole if isinstance(value, _Samples) else value
    )


def _with_whole(value: Any, whole: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_whole, value, whole))
    return value._replace(whole=whole) if isinstance(value, _Samples) else whole


def _sample(value: Any, index: int | None) -> Any:
    """Without an index, a meta tensor like a sample."""
    if isinstance(value, list):
        return [_sample(item, index) for item in value]
    whole, dim = value if isinstance(value, _Samples) else (value, None)
    if index is None and isinstance(whole, torch.Tensor):
        shape = [size for d, size in enumerate(whole.shape) if d != dim]
        return torch.empty(shape, dtype=whole.dtype, device="meta")
    return whole if dim is None or index is None else whole.select(dim, index)
