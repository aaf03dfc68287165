"""An op under vmap: one call where `batch=` allows it, and else one a sample."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from opweld.errors import Error
from opweld.pytorch import private, random, writes
from opweld.pytorch.tensors import given_tensors, map_tensors, pack, unpack
from opweld.signature.batch import ELLIPSIS, axis_of, has_dimension
from opweld.signature.model import Signature, Tensor


class _Samples(NamedTuple):
    """A batched tensor."""

    whole: torch.Tensor
    dim: int


class Batching:
    def __init__(self, signature: Signature, op: Any) -> None:
        self._signature = signature
        self._op = op
        # A folded dimension is larger than the caller's, so a condition on it would be misjudged.
        limited = {name.removesuffix("_numel") for name in signature.requires.names} if signature.requires else set()
        self._foldable = [
            name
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
        pairs = list(zip(signature.arguments, arguments, strict=True))
        batched = [item for item, value in pairs if any(isinstance(each, _Samples) for each in _items(value))]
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
            suits = (n for n in self._foldable if all(isinstance(t, Tensor) and has_dimension(t, n) for t in batched))
            name = next(suits, None) if randomness != "same" and vmap.batch_size else None
            results = self._folded(name, vmap.batch_size, arguments) if name else None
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

    def _folded(self, name: str, size: int, arguments: Sequence[Any]) -> list[_Samples] | None:
        """The samples become the outer part of that dimension. None for a misfit, which a sample's call then words."""
        signature = self._signature
        spread: list[Any] = []  # with the samples just before the dimension
        lengths = []
        for item, value in zip(signature.arguments, arguments, strict=True):
            if not isinstance(item, Tensor) or value is None or not has_dimension(item, name):
                spread.append(value)
                continue
            moved = []
            for each in _items(value):
                whole, dim = each if isinstance(each, _Samples) else (each.expand(size, *each.shape), 0)
                spare = whole.dim() - 1 - len(item.dims)
                if spare < 0 or (spare and item.ellipsis is None):
                    return None
                axis = axis_of(item, name, whole.dim() - 1)
                moved.append(whole if dim == axis else whole.movedim(dim, axis))
                lengths += [] if name == ELLIPSIS else [moved[-1].shape[axis + 1]]
            spread.append(moved if item.kind == "list" else moved[0])
        if name == ELLIPSIS:
            if not any(has_dimension(item, name) for item, _, _ in given_tensors(signature, spread)):
                return None
            pairs = zip(signature.results, unpack(self._op(*spread)), strict=True)
            return [_Samples(value, axis_of(item, name, value.dim())) for item, value in pairs]
        if not lengths or not all(private.holds(length == lengths[0]) for length in lengths):
            return None

        def fold(item: Tensor, value: torch.Tensor) -> torch.Tensor:
            if not has_dimension(item, name):
                return value
            axis = axis_of(item, name, value.dim() - 1)
            return value.flatten(axis, axis + 1)

        def unfold(item: Tensor, value: torch.Tensor) -> _Samples:
            axis = axis_of(item, name, value.dim())
            return _Samples(value.unflatten(axis, (size, lengths[0])), axis)

        folded = map_tensors(signature, spread, fold)
        results = unpack(self._op(*folded))
        if signature.writes:
            tensors = zip(given_tensors(signature, spread), given_tensors(signature, folded), strict=True)
            for (item, _, value), (_, _, flat) in tensors:
                if item.in_place and not _folds_as_a_view(value, axis_of(item, name, flat.dim())):
                    value.copy_(unfold(item, flat).whole)
        return list(map(unfold, signature.results, results))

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
