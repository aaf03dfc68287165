"""An op under vmap: a single call where `batch=` allows it, and otherwise one call for each sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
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
    """Merges the samples into one dimension of `batch=`, or makes them the first dimension of `...`."""

    def __init__(self, signature: Signature, name: str) -> None:
        self._merges = name != ELLIPSIS
        self._arguments = [
            (i, item, axis_of(item, name))
            for i, item in enumerate(signature.arguments)
            if isinstance(item, Tensor) and has_dimension(item, name)
        ]
        self.positions = {i for i, _, _ in self._arguments}
        """Of the arguments that have the dimension."""
        self._results = [axis_of(item, name) for item in signature.results]

    def call(self, op: Callable[..., Any], size: int, given: Sequence[Any]) -> list[_Samples] | None:
        """None if the shapes do not match. A call for one sample then raises the error."""
        arguments, lengths, copies, merges = list(given), [], [], self._merges
        for i, item, own_axis in self._arguments:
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
                tensors.append(moved.flatten(axis, axis + 1) if merges else moved)
                lengths.append(moved.shape[axis + 1] if merges else 1)
                if item.in_place and merges and not _folds_as_a_view(moved, axis):
                    copies.append((moved, tensors[-1]))
            arguments[i] = tensors if item.kind == "list" else tensors[0]
        if not lengths or (len(lengths) > 1 and not all(private.holds(n == lengths[0]) for n in lengths[1:])):
            return None
        results = []
        for value, axis in zip(unpack(op(*arguments)), self._results, strict=True):
            if axis < 0:
                axis += value.dim()
            results.append(_Samples(torch.unflatten(value, axis, (size, lengths[0])) if merges else value, axis))
        for target, copy in copies:
            target.copy_(copy.view(target.shape))
        return results


class Batching:
    def __init__(self, signature: Signature, op: Any) -> None:
        self._signature = signature
        self._op = op
        # Folding makes a dimension larger than the caller's, so `requires=` would test the wrong size.
        limited = {name.removesuffix("_numel") for name in signature.requires.names} if signature.requires else set()
        self._foldings = [
            _Folding(signature, name)
            for name in signature.batch
            if name not in limited and not any(has_dimension(t, name) and t.name in limited for t in signature.inputs)
        ]

    def register(self, library: torch.library.Library) -> None:
        """A random op needs its rule even when none of its tensors is batched."""
        for key in private.VMAP_KEYS if self._signature.is_random else private.VMAP_KEYS[:1]:
            library.impl(self._signature.name, self._kernel, key)

    def before(
        self, dispatch: Callable[..., Any], gate_is_open: Callable[[], bool], route: Callable[..., Any]
    ) -> Callable[..., Any]:
        """Wraps `dispatch` with a shortcut for a call under one vmap and no other transform or mode.

        The dispatcher would take several times as long as the rule. So the vmap is taken off torch's stack of
        transforms, and the rule calls `route`, as a plain call does.
        """
        if self._signature.writes or self._signature.lists or not private.CAN_POP_TRANSFORMS:
            return dispatch
        are_tensors = [isinstance(item, Tensor) for item in self._signature.arguments]

        @private.never_compiled
        def past_the_dispatcher(*given: Any) -> Any:
            transform = private.innermost_transform()
            if transform is None or transform.key() != private.VMAP:
                return dispatch(*given)
            for value, is_tensor in zip(given, are_tensors, strict=True):
                if (
                    (value is not None and type(value) not in private.PLAIN_TENSORS)
                    if is_tensor
                    else torch.is_tensor(value)
                ):
                    return dispatch(*given)
            vmap = private.as_vmap(transform)
            level, size, randomness = vmap.level(), vmap.batchSize(), self._randomness(vmap)
            popped = private.pop_transform()
            try:
                if gate_is_open():
                    return self._rule(route, level, size, randomness, given)
            finally:
                private.push_transform(popped)
            return dispatch(*given)

        return past_the_dispatcher

    @private.never_compiled
    def _kernel(self, *given: Any) -> Any:
        transform = private.innermost_transform()
        vmap = private.as_vmap(transform)
        arguments = self._signature.complete(given)
        with private.outside_vmap():
            return self._rule(self._op, vmap.level(), vmap.batchSize(), self._randomness(vmap), arguments)

    def _randomness(self, vmap: Any) -> str | None:
        randomness = vmap.randomness().name.lower() if self._signature.is_random else None
        if randomness == "error":
            raise Error(f'{self._signature.qualified_name} is random, so vmap needs randomness="different" or "same"')
        return randomness

    def _rule(self, op: Callable[..., Any], level: int, size: int, randomness: str | None, given: Sequence[Any]) -> Any:
        signature, arguments, batched = self._signature, list(given), set()
        for i, value in enumerate(given):
            arguments[i] = value = _unwrapped(level, value)
            if type(value) is _Samples or (type(value) is list and _Samples in map(type, value)):
                batched.add(i)
        if not batched and randomness != "different":
            return op(*given)
        if signature.found:
            raise Error(
                f"{signature.qualified_name} cannot be vmapped: only the data decides '{signature.found[0]}', "
                "so samples would differ"
            )
        if signature.writes:
            arguments = self._with_writes_checked(arguments)
        results = None
        for folding in self._foldings if randomness != "same" and size else ():
            if batched <= folding.positions:
                results = folding.call(op, size, arguments)
                break
        if results is None:
            results = self._one_by_one(op, size, randomness == "same", arguments)
        return pack([private.wrap_batched(whole, dim, level) for whole, dim in results])

    def _with_writes_checked(self, arguments: list[Any]) -> list[Any]:
        signature = self._signature
        for item, value in zip(signature.arguments, arguments, strict=True):
            if getattr(item, "in_place", False) and any(isinstance(each, torch.Tensor) for each in _items(value)):
                raise Error(f"{signature.about(item)} is written in place, so under vmap it must be batched too")
        wholes = tuple(map(_whole, arguments))
        writes.refuse_overlaps(signature, wholes, with_inputs=False)
        return list(map(_with_whole, arguments, writes.copy_overlapping_inputs(signature, wholes)))

    def _one_by_one(
        self, op: Callable[..., Any], size: int, draws_the_same: bool, arguments: Sequence[Any]
    ) -> list[_Samples]:
        tensors = (_whole(each) for value in arguments for each in _items(value))
        device = next((each.device for each in tensors if isinstance(each, torch.Tensor)), torch.device("cpu"))
        if size == 0:
            shaped = unpack(op(*[_sample(value, None) for value in arguments]))
            return [_Samples(result.new_empty(0, *result.shape, device=device), 0) for result in shaped]
        samples = self._rewinding(size, device, arguments) if draws_the_same else range(size)
        calls = [unpack(op(*[_sample(value, i) for value in arguments])) for i in samples]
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


def _unwrapped(level: int, value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return [_unwrapped(level, item) for item in value] if isinstance(value, list) else value
    whole, dim = private.unwrap_batched(value, level)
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
    """With no index, a meta tensor of one sample's shape."""
    if isinstance(value, list):
        return [_sample(item, index) for item in value]
    whole, dim = value if isinstance(value, _Samples) else (value, None)
    if index is None and isinstance(whole, torch.Tensor):
        shape = [size for d, size in enumerate(whole.shape) if d != dim]
        return torch.empty(shape, dtype=whole.dtype, device="meta")
    return whole if dim is None or index is None else whole.select(dim, index)
