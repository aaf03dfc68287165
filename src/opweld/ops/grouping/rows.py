"""Ragged and stacked batches, channels last. The caller has checked the shapes, and all tensors are contiguous."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._clouds import Clouds
from opweld.ops._tuning import when_asked
from opweld.ops.grouping.any_layout import merging_lanes, run_length, sum_in_order
from opweld.ops.grouping.indices import check_indices

_kernels = ow.Module(Path("rows.cu"), cpu=Path("rows.cpp"))


class Fitted(NamedTuple):
    block: int = 256  # rows.cu's launch bounds allow no more


_USUAL = Fitted()
TUNED = when_asked(_USUAL, block=(64, 128))


def clouds_of(values: torch.Tensor, bounds: torch.Tensor | None) -> Clouds:
    """``bounds`` are int64 offsets, int32 counts, or None for a single cloud."""
    clouds = 1 if bounds is None else bounds.shape[0] - (bounds.dtype == torch.int64)
    return Clouds(values, bounds, values.shape[0], clouds)


def gather_into(
    op: str,
    out: torch.Tensor,
    features: Clouds,
    idx: Clouds,
    weight: torch.Tensor | None = None,
    block: int = _USUAL.block,
) -> None:
    """Fills the last C channels of ``out``, ``[M, skip + C]`` or ``[M, skip + C, k]``, from ``[N, C]`` features.

    ``idx`` is ``[M]`` or ``[M, k]``; or ``[M, 3]`` like ``weight``, if that is given.
    """
    if on_cpu := not ow.uses_cuda_source(out):
        check_indices(op, features, idx)
    C = features.values.shape[1]
    if C == 0 or idx.values.numel() == 0:
        return
    k = out.shape[2] if out.dim() == 3 else 1
    types = (out.dtype, idx.values.dtype, idx.bounds_dtype, 1 if weight is None else 3)
    arguments = (*features[:3], *idx, weight, out, C, k, out.shape[1] - C)
    if on_cpu:
        _kernels[("gather_rows_cpu", *types)](*arguments)
        return
    run, width = run_length(k), run_length(C)
    blocks = -(-idx.size * (k // run) * (C // width) // block)
    _kernels[("gather_rows", *types, run, width)][blocks, block](*arguments)


def scatter_into(
    op: str,
    into: Clouds,
    grad: torch.Tensor,
    idx: Clouds,
    weight: torch.Tensor | None = None,
    block: int = _USUAL.block,
) -> None:
    """Adds the gradient of ``gather_into``'s features to ``into``, which has the accumulator's dtype."""
    if on_cpu := not ow.uses_cuda_source(grad):
        check_indices(op, into, idx)
    C = into.values.shape[1]
    if C == 0 or idx.values.numel() == 0:
        return
    k, skip = grad.shape[2] if grad.dim() == 3 else 1, grad.shape[1] - C
    types = (grad.dtype, idx.values.dtype, idx.bounds_dtype, 1 if weight is None else 3)
    arguments = (*into[:3], *idx, weight, grad, C, k, skip)
    if on_cpu:
        _kernels[("scatter_rows_cpu", *types)](*arguments)
    elif torch.are_deterministic_algorithms_enabled():
        into.values.add_(sum_in_order(grad[:, skip:].movedim(1, -1), into, idx, weight))
    else:
        # Without Hopper's vector atomics, it is faster if neighbouring threads add to neighbouring channels.
        vectors = grad.dtype != torch.float64 and ow.device_info(grad).capability[0] not in (7, 8)
        run, width = run_length(k), run_length(C) if vectors else 1
        blocks = -(-idx.size * (k // run) * (C // width) // block)
        _kernels[("scatter_rows", *types, run, width)][blocks, block](*arguments, merging_lanes(k, run))
