"""torch's tensors, as a `Binding` takes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opweld.pytorch import private
from opweld.signature.binding import Arithmetic, Binding, Described
from opweld.signature.dtypes import dtype_name
from opweld.signature.expression import BINARY
from opweld.signature.model import Signature, Tensor

_SYMBOLIC = Arithmetic(private.holds, BINARY | {"min": torch.sym_min, "max": torch.sym_max})


def describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return Described(dtype_name(value.dtype), tuple(value.shape), str(value.device))
    return value


def bind(signature: Signature, arguments: Sequence[Any]) -> Binding:
    return Binding(signature, [describe(argument) for argument in arguments], _SYMBOLIC)


def empty_tensor(binding: Binding, tensor: Tensor) -> torch.Tensor:
    return torch.empty(
        binding.shape(tensor), dtype=getattr(torch, tensor.resolve(binding.dtypes)), device=binding.device
    )


def empty_results(binding: Binding) -> list[torch.Tensor]:
    return [empty_tensor(binding, result) for result in binding.signature.results]


def pack(results: Sequence[Any]) -> Any:
    """Results as the dispatcher takes and gives them: None, one alone, or a tuple."""
    return tuple(results) if len(results) > 1 else next(iter(results), None)


def unpack(packed: Any) -> tuple[Any, ...]:
    return () if packed is None else tuple(packed) if isinstance(packed, tuple | list) else (packed,)
