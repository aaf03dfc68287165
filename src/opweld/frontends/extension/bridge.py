"""What the light headers ask of torch by name or by number. csrc/extension/host.cpp keeps each answer."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch

from opweld.pytorch import memory, tracing
from opweld.signature.dtypes import NAMES_BY_CODE

TRACER_KEYS = tracing.TRACER_KEYS

# As opweld/light/host.h numbers them.
_ELLIPSIS, _DTYPE, _DEVICE, _MEMORY_FORMAT = 1, 3, 4, 5
_CPU, _CURRENT_CUDA = -1, -2
_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_DTYPES = {code: getattr(torch, name) for code, name in NAMES_BY_CODE.items()}


def constant(kind: int, value: int) -> object:
    if kind == _DTYPE:
        if value not in _DTYPES:
            raise TypeError(f"opweld's light headers do not know torch's dtype number {value}")
        return _DTYPES[value]
    if kind == _DEVICE:
        return torch.device({_CPU: "cpu", _CURRENT_CUDA: "cuda"}.get(value, f"cuda:{value}"))
    return _FORMATS[value] if kind == _MEMORY_FORMAT else {_ELLIPSIS: ...}[kind]


def code_of(kind: int, given: object) -> int | None:
    return next((code for code, dtype in _DTYPES.items() if kind == _DTYPE and dtype is given), None)


def why_no_address(tensor: torch.Tensor) -> str | None:
    """Asked by `data_ptr()` of a tensor that is unusual in any way, and while one of TRACER_KEYS is changed."""
    if tracer := tracing.tracer():
        return tracer
    obstacle = memory.obstacle(tensor)
    return obstacle and f"a tensor whose data_ptr() it takes {obstacle}"


def resolve(name: str) -> Callable[..., Any]:
    if name in _OWN:
        return _OWN[name]
    return getattr(torch.Tensor, name[1:]) if name.startswith(".") else getattr(torch, name)


def _is_dense(x: torch.Tensor) -> bool:
    return x.permute(sorted(range(x.dim()), key=x.stride, reverse=True)).is_contiguous()


def _suggest_memory_format(x: torch.Tensor) -> int:
    """Channels last if strides grow from the channels, through the last dimension, to the batch."""
    if x.dim() not in (4, 5) or x.stride(1) == 0:
        return 0
    least = x.stride(1)
    for d in (1, *range(x.dim() - 1, 1, -1), 0):
        if x.size(d) == 0 or x.stride(d) < least or (d == 0 and least == x.stride(1)):
            return 0
        least = x.stride(d) * x.size(d)
    return x.dim() - 2


def _to(x: torch.Tensor, requires_grad: bool = False, pin_memory: bool = False, **options: Any) -> torch.Tensor:
    return x.to(**options)


_OWN: dict[str, Callable[..., Any]] = {
    ".slice": torch.ops.aten.slice.Tensor,
    ".to": _to,
    "data": operator.attrgetter("data"),
    "elu": torch.nn.functional.elu,
    "is_dense": _is_dense,
    "is_sparse": operator.attrgetter("is_sparse"),
    "requires_grad": operator.attrgetter("requires_grad"),
    "set_attribute": lambda definitions, name, value: definitions.attributes.update({name: value}),
    "slice": slice,
    "suggest_memory_format": _suggest_memory_format,
    "warn": lambda message: warnings.warn(message, stacklevel=2),
}
