"""Gathering and grouping. A gather and its gradient are each other's backward, so any order is differentiable."""

from __future__ import annotations

import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Batch, Clouds, all_ragged, as_ragged, require_tensor
from opweld.ops.grouping import planes, rows
from opweld.ops.grouping.any_layout import accumulator
from opweld.ops.grouping.copies import narrowed
from opweld.ops.onnx import grouping as onnx

INDICES = {"I": ("int32", "int64")}
INDICES_AND_BOUNDS = {**INDICES, "O": ("int32", "int64")}  # bounds are counts or offsets: see rows.clouds_of


def gather_points(features: Batch, idx: Tensor | ow.Ragged) -> Batch:
    """The features of the points that ``idx`` names; -1 gives zeros. Differentiable in ``features``.

    ``[B, C, N]`` features and ``[B, M]`` indices give ``[B, C, M]``. Ragged ``[B, *N, C]`` and ``[B, *M]`` give
    ``[B, *M, C]``; so do they with dense ``[B, M]`` indices, such as sampling's. Indices are int32 or int64, and local
    to their cloud.
    """
    if isinstance(features, Tensor) and isinstance(idx, Tensor):
        return _gather(features, idx)
    if isinstance(features, ow.Ragged) and not isinstance(idx, ow.Ragged):
        require_tensor(idx, "gather_points", "idx")
        if idx.dim() != 2:
            raise ValueError(f"gather_points: idx must be ragged or [B, M], got {list(idx.shape)}")
        idx = as_ragged(idx)
    return (_gather_ragged if all_ragged("gather_points", features=features, idx=idx) else _gather)(features, idx)


def group_points(features: Batch, idx: Batch) -> Batch:
    """The features of each query's ``k`` points; -1 gives zeros. Differentiable in ``features``.

    ``[B, C, N]`` features and ``[B, M, k]`` indices give ``[B, C, M, k]``. Ragged ``[B, *N, C]`` and ``[B, *M, k]``
    give ``[B, *M, C, k]``. Indices are int32 or int64, and local to their cloud.
    """
    if isinstance(features, Tensor) and isinstance(idx, Tensor):
        return _group(features, idx)
    return (_group_ragged if all_ragged("group_points", features=features, idx=idx) else _group)(features, idx)


def _after_zero_channels(grouped: Tensor, skip: int) -> Tensor:
    """Puts ``skip`` channels of zeros in front of those of ``grouped``."""
    return torch.nn.functional.pad(grouped, (0, 0) * (grouped.dim() - 2) + (skip, 0)) if skip else grouped


@ow.op(
    "opweld::gather_points(T[B, C, N] features, I[B, M] idx) -> T[B, C, M] out",
    types=INDICES,
    backward=lambda grad_out, idx, N: {"features": ungather_planes(grad_out, idx, N)},
    onnx=onnx.gather,
    replay=True,
    pure=True,
    capturable=True,
    **planes.TUNED,
)
def _gather(features: Tensor, idx: Tensor, B: int, C: int, M: int, reuse: int, waves: int) -> Tensor:
    out = features.new_empty(B, C, M)
    planes.gather_into("gather_points", out, features, idx, fitted=planes.Fitted(reuse, waves))
    return out


@ow.op(
    "opweld::ungather_planes(T[B, C, M] grad, I[B, M] idx, int N) -> T[B, C, N] sums",
    types=INDICES,
    backward=lambda grad_sums, idx: {"grad": _gather(grad_sums, idx)},
    replay=True,
    pure=True,
    capturable=True,
    **planes.TUNED,
)
def ungather_planes(grad: Tensor, idx: Tensor, N: int, B: int, C: int, reuse: int, waves: int) -> Tensor:
    """The gradient of a dense gather."""
    sums = grad.new_empty(B, C, N, dtype=accumulator(grad.dtype))
    planes.scatter_into("gather_points", sums, grad, idx, clear=True, fitted=planes.Fitted(reuse, waves))
    return narrowed(sums, grad.dtype)


@ow.op(
    "opweld::group_points(T[B, C, N] features, I[B, M, k] idx) -> T[B, C, M, k] out",
    types=INDICES,
    backward=lambda grad_out, idx, N: {"features": ungroup_planes(grad_out, idx, N, 0)},
    onnx=onnx.gather,
    replay=True,
    pure=True,
    capturable=True,
    **planes.TUNED,
)
def _group(features: Tensor, idx: Tensor, B: int, C: int, M: int, k: int, reuse: int, waves: int) -> Tensor:
    out = features.new_empty(B, C, M, k)
    planes.gather_into("group_points", out, features, idx, fitted=planes.Fitted(reuse, waves))
    return out


@ow.op(
    "opweld::ungroup_planes(T[B, C, M, k] grad, I[B, M, k] idx, int N, int skip) -> T[B, C - skip, N] sums",
    types=INDICES,
    requires="skip >= 0",
    backward=lambda grad_sums, idx, skip: {"grad": _after_zero_channels(_group(grad_sums, idx), skip)},
    replay=True,
    pure=True,
    capturable=True,
    **planes.TUNED,
)
def ungroup_planes(grad: Tensor, idx: Tensor, N: int, skip: int, B: int, C: int, reuse: int, waves: int) -> Tensor:
    """The gradient of a dense grouping. The first ``skip`` channels of ``grad`` are ignored."""
    sums = grad.new_empty(B, C - skip, N, dtype=accumulator(grad.dtype))
    planes.scatter_into("group_points", sums, grad, idx, clear=True, fitted=planes.Fitted(reuse, waves))
    return narrowed(sums, grad.dtype)


def _ragged_gradient(grad_out: ow.Ragged, idx: ow.Ragged, features: ow.Ragged, N: int) -> dict[str, Tensor]:
    grad, indices = grad_out.values, idx.values
    if indices.dim() == 1:
        grad, indices = grad.unsqueeze(2), indices.unsqueeze(1)
    return {"features": ungroup_rows(grad, features.offsets, indices, idx.offsets, N, 0)}


@ow.op(
    "opweld::gather_points_ragged(T[B, *N, C] features, I[B, *M] idx) -> T[B, *M, C] out",
    types=INDICES,
    backward=_ragged_gradient,
    onnx=onnx.gather_ragged,
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def _gather_ragged(features: ow.Ragged, idx: ow.Ragged, M: int, C: int, block: int) -> Tensor:
    out = features.values.new_empty(M, C)
    rows.gather_into("gather_points", out, Clouds.of(features), Clouds.of(idx), block=block)
    return out


@ow.op(
    "opweld::group_points_ragged(T[B, *N, C] features, I[B, *M, k] idx) -> T[B, *M, C, k] out",
    types=INDICES,
    backward=_ragged_gradient,
    onnx=onnx.gather_ragged,
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def _group_ragged(features: ow.Ragged, idx: ow.Ragged, M: int, C: int, k: int, block: int) -> Tensor:
    out = features.values.new_empty(M, C, k)
    rows.gather_into("group_points", out, Clouds.of(features), Clouds.of(idx), block=block)
    return out


@ow.op(
    "opweld::group_rows(T[N, C] features, O[B] point_bounds, I[M, k] idx, O[B] query_bounds) -> T[M, C, k] out",
    types=INDICES_AND_BOUNDS,
    backward=lambda grad_out, point_bounds, idx, query_bounds, N: {
        "features": ungroup_rows(grad_out, point_bounds, idx, query_bounds, N, 0)
    },
    onnx=onnx.gather_rows,
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def group_rows(
    features: Tensor, point_bounds: Tensor, idx: Tensor, query_bounds: Tensor, C: int, k: int, block: int
) -> Tensor:
    """Grouping for a ragged or a stacked batch, in plain tensors."""
    out = features.new_empty(idx.shape[0], C, k)
    rows.gather_into(
        "group_points", out, rows.clouds_of(features, point_bounds), rows.clouds_of(idx, query_bounds), block=block
    )
    return out


@ow.op(
    "opweld::ungroup_rows(T[M, C, k] grad, O[B] point_bounds, I[M, k] idx, O[B] query_bounds, int N, int skip)"
    " -> T[N, C - skip] sums",
    types=INDICES_AND_BOUNDS,
    requires="skip >= 0",
    backward=lambda grad_sums, point_bounds, idx, query_bounds, skip: {
        "grad": _after_zero_channels(group_rows(grad_sums, point_bounds, idx, query_bounds), skip)
    },
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def ungroup_rows(
    grad: Tensor, point_bounds: Tensor, idx: Tensor, query_bounds: Tensor, N: int, skip: int, C: int, block: int
) -> Tensor:
    """The gradient of ``group_rows``. The first ``skip`` channels of ``grad`` are ignored."""
    sums = grad.new_zeros(N, C - skip, dtype=accumulator(grad.dtype))
    rows.scatter_into(
        "group_points", rows.clouds_of(sums, point_bounds), grad, rows.clouds_of(idx, query_bounds), block=block
    )
    return narrowed(sums, grad.dtype)
