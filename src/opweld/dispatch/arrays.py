"""What a module's launch makes of arguments that are not tensors or numbers."""

from __future__ import annotations

import numbers
import warnings
from typing import Any

import torch

from opweld.dispatch.ragged import Ragged


def convert(kernel: str, index: int, value: Any) -> tuple[Any, torch.Tensor | None, bool]:
    """A tensor or plain number over the same memory, a ragged tensor's offsets, and whether it is read-only."""
    about = f"{kernel}: argument {index + 1}"
    if isinstance(value, Ragged) and torch.is_tensor(value.values) and torch.is_tensor(value.offsets):
        return value.values, value.offsets, False
    if isinstance(value, numbers.Integral):
        return int(value), None, False
    if isinstance(value, numbers.Real):
        return float(value), None, False
    if type(value).__module__ == "numpy" and type(value).__name__.startswith("bool"):
        return bool(value), None, False
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{about} must be a tensor, an array, a number or None, got {type(value).__name__}")
    if any(stride < 0 for stride in getattr(value, "strides", None) or ()):
        raise ValueError(f"{about} has a negative stride, which a kernel cannot take; pass a copy")
    read_only = not getattr(getattr(value, "flags", None), "writeable", True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about read-only memory, which the launch itself guards
            return torch.from_dlpack(value), None, read_only
    except (BufferError, RuntimeError, TypeError) as error:
        raise TypeError(f"{about} cannot be shared through DLPack: {error}") from None
