"""Copies into another dtype or layout, as launches, so that a host side that makes them can be replayed."""

from __future__ import annotations

from pathlib import Path

import torch

import opweld as ow

_kernels = ow.Module(Path("copies.cu"), cpu=Path("copies.cpp"))

_BLOCK = 256
_RUN = 4  # as in copies.cu


def narrowed(sums: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Rounds contiguous ``sums`` to ``dtype``."""
    if sums.dtype == dtype:
        return sums
    out, count = torch.empty_like(sums, dtype=dtype), sums.numel()
    if ow.uses_cuda_source(out):
        _kernels["narrow", dtype][-(-count // (_RUN * _BLOCK)), _BLOCK](sums, count, out)
    else:
        _kernels["narrow_cpu", dtype](sums, count, out)
    return out


def with_adjacent_channels(planes: torch.Tensor) -> torch.Tensor:
    """Contiguous ``[B, C, N]`` on the CPU, with the same shape but channels last in memory."""
    B, C, N = planes.shape
    out = planes.new_empty(B, N, C)
    _kernels["transpose_cpu", planes.dtype](planes, B, C, N, out)
    return out.mT
