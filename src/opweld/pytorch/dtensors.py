"""An op on DTensors: each rank runs it on its own part, along the dimensions of `batch=`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from opweld.pytorch import private, random
from opweld.pytorch.tensors import bind, pack, unpack
from opweld.signature.batch import ELLIPSIS, axis_of, has_dimension
from opweld.signature.model import DEVICE, Scalar, Signature, Tensor


class Sharding:
    """One op's DTensor rule. It is kept across redefinitions, as the op's `torch.ops` object is."""

    def __init__(self, signature: Signature, op: Any) -> None:
        self.signature = signature
        self._op = op
        self._is_known = False

    def before(self, dispatch: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps `dispatch`, to register the rule at the first call after the program has imported DTensor."""

        @private.never_compiled
        def registering(*arguments: Any, **keywords: Any) -> Any:
            if not self._is_known and private.DTENSORS in sys.modules:
                self._is_known = private.handle_dtensors(self._op, self._call)
            return dispatch(*arguments, **keywords)

        return registering

    @private.never_compiled
    def _call(self, op: Any, given: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return _Call(self.signature, self.signature.complete(tuple(given))).run(op)


class _Part(NamedTuple):
    """A DTensor among the arguments."""

    item: Tensor | Scalar
    """A registry's lists count as scalars."""
    group: int
    """Its index in its list, if each item of the list may be sharded differently; otherwise 0."""
    value: Any


class _Split(NamedTuple):
    """The dimension that one mesh dimension shards: a name of `batch=` and, for `...`, an index into it."""

    name: str
    depth: int


class _Call:
    def __init__(self, signature: Signature, arguments: tuple[Any, ...]) -> None:
        self._library: Any = sys.modules[private.DTENSORS]
        self._signature = signature
        self._arguments = arguments
        is_by_item = ELLIPSIS in signature.batch and any(item.ellipsis is not None for item in signature.lists)
        self._parts = [
            _Part(item, k if is_by_item else 0, each)
            for item, value in zip(signature.arguments, arguments, strict=True)
            for k, each in enumerate(value if isinstance(value, list) else [value])
            if self._is_distributed(item, each)
        ]
        self._mesh = self._parts[0].value.device_mesh
        for part in self._parts:
            if part.value.device_mesh != self._mesh:
                raise ValueError(f"{signature.about(part.item)} must be on the mesh of '{self._parts[0].item.name}'")
        self._splits: dict[tuple[int, int], _Split] = {}  # by group and dimension of the mesh
        # A graph cannot hold the generator that would give each shard numbers of its own.
        if signature.batch and not (signature.is_random and private.is_faking()):
            bind(signature, arguments)  # so that a mismatch raises on every rank
            for part in sorted(self._parts, key=lambda part: not getattr(part.item, "in_place", False)):
                self._follow(part)

    def _is_distributed(self, item: Tensor | Scalar, value: Any) -> bool:
        if not isinstance(value, torch.Tensor) or isinstance(value, self._library.DTensor):
            return isinstance(value, torch.Tensor)
        if value.dim() and not (self._signature.takes_device and item.name == DEVICE):
            raise TypeError(
                f"{self._signature.about(item)} must be a DTensor, as other arguments are; got a plain tensor. "
                "Make one with distribute_tensor or DTensor.from_local"
            )
        return False

    def _follow(self, part: _Part) -> None:
        """Adopts this argument's sharding, on each mesh dimension that no earlier argument has set."""
        item, rank = part.item, part.value.dim()
        assert isinstance(item, Tensor)
        for name in (name for name in self._signature.batch if has_dimension(item, name)):
            start, count = axis_of(item, name) % max(rank, 1), rank - len(item.dims) if name == ELLIPSIS else 1
            for m, placement in enumerate(part.value.placements):
                if type(placement) is self._library.Shard and 0 <= placement.dim % rank - start < count:
                    self._splits.setdefault((part.group, m), _Split(name, placement.dim % rank - start))

    def _placements(self, item: Tensor | Scalar, group: int, rank: int) -> tuple[Any, ...]:
        splits = (self._splits.get((group, m)) for m in range(self._mesh.ndim))
        return tuple(
            self._library.Shard(axis_of(item, split.name) % rank + split.depth)
            if split and isinstance(item, Tensor) and has_dimension(item, split.name)
            else self._library.Replicate()
            for split in splits
        )

    def run(self, op: Any) -> Any:
        signature = self._signature
        with torch.no_grad():
            moved = [self._moved(part) for part in self._parts]
            local = iter([value.to_local() for value in moved])

            def unwrap(value: Any) -> Any:
                if isinstance(value, list):
                    return list(map(unwrap, value))
                return next(local) if isinstance(value, self._library.DTensor) else value

            arguments = list(map(unwrap, self._arguments))
            if signature.is_random and self._splits:
                arguments[[item.kind for item in signature.arguments].index("generator")] = self._generator()
            results = unpack(op(*arguments))
            for (item, _, value), other in zip(self._parts, moved, strict=True):
                if other is not value and getattr(item, "in_place", False):
                    value.to_local().copy_(other.redistribute(placements=value.placements).to_local())
            return pack(list(map(self._distributed, signature.results, results)))

    def _moved(self, part: _Part) -> Any:
        wanted = self._placements(part.item, part.group, part.value.dim())
        return part.value if wanted == part.value.placements else part.value.redistribute(placements=wanted)

    def _generator(self) -> torch.Generator:
        """With equal seeds, ranks that hold the same shard draw the same numbers, and different shards differ."""
        device = self._parts[0].value.to_local().device
        shared = random.generator_among(self._arguments, device)
        key = int(random.draw(shared, -1 if device.index is None else device.index, self._signature.qualified_name))
        coordinate, shard = self._mesh.get_coordinate() or [0] * self._mesh.ndim, 0
        for m in sorted({m for _, m in self._splits}):
            shard = shard * self._mesh.size(m) + coordinate[m]
        return torch.Generator(device).manual_seed(key + shard)

    def _distributed(self, item: Tensor, local: torch.Tensor) -> torch.Tensor:
        shape = bind(self._signature, self._arguments).shape(item) if self._splits else local.shape
        strides = torch.empty(shape, device="meta").stride()
        placements = self._placements(item, 0, local.dim())
        return self._library.DTensor.from_local(local, self._mesh, placements, shape=torch.Size(shape), stride=strides)
