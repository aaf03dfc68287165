"""An op's kernel for the NPU: its signature checks and allocates, and an aclnn operator computes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opweld.backends.ascend.descriptors import AclScalar, Array
from opweld.pytorch.npu.aclnn import aclnn
from opweld.pytorch.tensors import bind, empty_results, pack
from opweld.signature.model import Signature


@dataclass(frozen=True)
class AclnnCall:
    operator: aclnn
    operands: tuple[str | int | float | None, ...]
    """A string names a value; anything else is passed as it is."""

    def __call__(self, values: Mapping[str, Any], written: Collection[str]) -> None:
        """Tensors go in contiguous, since a custom operator need not look at strides."""
        copies: list[tuple[torch.Tensor, torch.Tensor]] = []

        def dense(value: Any, is_written: bool) -> Any:
            if isinstance(value, Array) and value.kind == "Tensor":
                return Array(value.kind, [dense(item, is_written) for item in value.items])
            if not isinstance(value, torch.Tensor) or value.is_contiguous():
                return value
            copy = value.contiguous()
            copies.extend([(value, copy)] if is_written else [])
            return copy

        named = {name: dense(values[name], name in written) for name in self.operands if isinstance(name, str)}
        self.operator(*[named[item] if isinstance(item, str) else item for item in self.operands])
        for original, copy in copies:
            original.copy_(copy)


@dataclass(frozen=True)
class NpuKernel:
    signature: Signature
    call: AclnnCall
    scalars: Collection[str] = ()
    """The numbers that pass as an `aclScalar`."""

    def __call__(self, *given: Any) -> Any:
        signature = self.signature
        arguments = signature.complete(given)
        results, dimensions = allocate(signature, arguments)
        names = [item.name for item in (*signature.arguments, *signature.results)]
        values: dict[str, Any] = dimensions | dict(zip(names, [*arguments, *results], strict=True))
        values |= {name: AclScalar(values[name]) for name in self.scalars}
        self.call(values, [tensor.name for tensor in signature.inputs if tensor.in_place])
        return pack(results)


def allocate(signature: Signature, arguments: Sequence[Any]) -> tuple[list[torch.Tensor], dict[str, int]]:
    """Checks the arguments, and gives the results, pre-filled, and the dimensions."""
    binding = bind(signature, arguments)
    results = empty_results(binding)
    for declared, result in zip(signature.results, results, strict=True):
        if declared.fill is not None:
            result.fill_(declared.fill)
    return results, {name: binding.values[name] for name in signature.dimensions}
