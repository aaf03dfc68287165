"""Helpers for sizes, which may be numbers, symbols or traced tensors, depending on the exporter."""

from __future__ import annotations

import math
import warnings
from typing import Any

import torch
from torch import Tensor

OUT_OF_RANGE = 2**31 - 1
"""Replaces an invalid index, so that the runtime raises an error and does not read another cloud."""


def count_to(size: Any, like: Tensor) -> Tensor:
    """int64, from 0."""
    return torch.arange(size, dtype=torch.int64, device=like.device)


def smaller(size: Any, other: Any) -> Any:
    if isinstance(size, Tensor) or isinstance(other, Tensor):
        return size + (other - size) * (other < size)
    return torch.sym_min(size, other)


def fixed(size: Any) -> int | None:
    """The size as a constant of the exported file, as suits the number of coordinates. None if it is dynamic."""
    if isinstance(size, torch.SymInt):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        return int(size)


def lengthened(tensor: Tensor, dim: int, by: Any, fill: float) -> Tensor:
    """With more items at the end of ``dim``."""
    if tensor.dim() == 1 and not math.isfinite(fill):  # the TorchScript exporter would try to read it as a size
        return lengthened(tensor[None], 1, by, fill)[0]
    shape = [by if axis == dim else size for axis, size in enumerate(tensor.shape)]
    return torch.cat([tensor, tensor.new_full(shape, fill)], dim)
