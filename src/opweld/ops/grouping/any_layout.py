"""Launches of ``any_layout.cu``. Its kernels have no barrier, so the CPU runs them as plain loops."""

from __future__ import annotations

from pathlib import Path

import torch

import opweld as ow
from opweld.ops._clouds import Clouds
from opweld.ops.grouping.copies import with_adjacent_channels

_kernels = ow.Module(Path("any_layout.cu"))

_BLOCK = 256


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype that features of ``dtype`` are summed and weighted in."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def run_length(slots: int) -> int:
    """How many consecutive slots a thread takes, so that its vectors are aligned."""
    return 1 if slots % 4 else 4


def merging_lanes(k: int, run: int) -> int:
    """The largest power of two, up to 32, such that aligned groups of that many threads share a query."""
    threads = 1 if k % run else k // run
    return min(threads & -threads, 32)


def sum_in_order(grad: torch.Tensor, points: Clouds, idx: Clouds, weight: torch.Tensor | None) -> torch.Tensor:
    """The features' gradient as ``[rows, C]``, the same bits at every call; ``grad`` is ``[..., C]`` by slot."""
    ow.skip_replay()
    rows, order = _find_rows(points, idx).sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(points.rows + 1, device=rows.device))
    sums = grad.new_empty(points.rows, grad.shape[-1], dtype=accumulator(grad.dtype))
    kernel = _kernels["sum_in_order", grad.dtype, 1 if weight is None else 3]
    kernel[_blocks(sums.numel()), _BLOCK](grad.contiguous(), weight, order, starts, sums.shape[1], sums.numel(), sums)
    return sums


def weight_gradient(grad: torch.Tensor, points: Clouds, idx: Clouds) -> torch.Tensor:
    """For each index, the dot product of its point's features and its query's gradient."""
    features = points.values
    dots = torch.empty_like(idx.values, dtype=accumulator(grad.dtype))
    if dots.numel():
        channels_last = features.dim() == 2
        if channels_last:
            views = (features.t()[None], grad.t()[None])
        elif ow.uses_cuda_source(grad):
            views = (features, grad)
        else:  # one thread reads all the channels of a point
            views = (with_adjacent_channels(features), with_adjacent_channels(grad))
        team = 16 if channels_last and ow.uses_cuda_source(grad) else 1
        kernel = _kernels["dot_channels", grad.dtype, team]
        kernel[_blocks(dots.numel() * team), _BLOCK](*views, _find_rows(points, idx), dots.numel(), dots)
    return dots


def centre_into(out: torch.Tensor, points: Clouds, centres: Clouds, idx: torch.Tensor) -> None:
    """Writes each neighbour's position relative to its centre into the first three channels of ``out``."""
    if slots := idx.numel():
        k, run = idx.shape[-1], run_length(idx.shape[-1])
        kernel = _kernels[
            "centre_neighbours", out.dtype, points.bounds_dtype, run, points.values.dtype, centres.values.dtype
        ]
        kernel[_blocks(slots // run), _BLOCK](
            *points[:3], *centres, idx, k, slots, slots // idx.shape[0], out.shape[1], out
        )


def _find_rows(points: Clouds, idx: Clouds) -> torch.Tensor:
    count = idx.values.numel()
    rows = idx.values.new_empty(count, dtype=torch.int64)
    kernel = _kernels["find_rows", idx.values.dtype, points.bounds_dtype]
    kernel[_blocks(count), _BLOCK](points.bounds, points.size, *idx, count // idx.rows, count, rows)
    return rows


def _blocks(threads: int) -> int:
    return -(-threads // _BLOCK)
