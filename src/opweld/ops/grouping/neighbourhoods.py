"""A set abstraction layer's input: each centre's neighbours, relative to it, and their features."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import POINTS_AND_QUERIES, Batch, Clouds, all_ragged, coordinates, widened
from opweld.ops.grouping import planes, rows
from opweld.ops.grouping.any_layout import accumulator, centre_into
from opweld.ops.grouping.grouping import ungroup_planes, ungroup_rows
from opweld.ops.neighbours.ball_query import ball_query
from opweld.ops.onnx import grouping as onnx


def query_and_group(points: Batch, centres: Batch, radius: float, k: int, features: Batch | None = None) -> Batch:
    """``ball_query``, then each hit's position relative to the centre and its features, with no temporary copy.

    ``[B, N, 3]`` points, ``[B, M, 3]`` centres and ``[B, C, N]`` features give ``[B, 3 + C, M, k]``. Ragged ones, with
    ``[B, *N, C]`` features, give ``[B, *M, 3 + C, k]``. An empty ball is all zeros. The result has the features' dtype,
    or without them the points'; coordinates are subtracted in float32, or in float64 if either is. Differentiable in
    all three.
    """
    given = {} if features is None else {"features": features}
    all_ragged("query_and_group", points=points, centres=centres, **given)
    idx = ball_query(
        coordinates(points, "query_and_group", "points"), coordinates(centres, "query_and_group", "centres"), radius, k
    )
    if isinstance(points, Tensor):
        return group_around(points, centres, features, idx)
    if features is None:
        features = points.with_values(points.values.new_empty(points.values.shape[0], 0))
    return _ragged(widened(points), widened(centres), features, idx)


def group_around(points: Tensor, centres: Tensor, features: Tensor | None, idx: Tensor) -> Any:
    """The dense ``query_and_group`` after its query."""
    if features is None:
        features = points.new_empty(points.shape[0], 0, points.shape[1])
    return _dense(widened(points), widened(centres), features, idx)


def _gradients(
    grad: Tensor, idx: Tensor, ungroup: Callable[[Tensor, int], Tensor], needs: frozenset[str]
) -> dict[str, Tensor]:
    """In both layouts, dimension 1 of ``grad`` is the channels."""
    gradients, dtype = {}, accumulator(grad.dtype)
    if "features" in needs:
        gradients["features"] = ungroup(grad, 3)
    if "points" in needs:
        gradients["points"] = ungroup(grad[:, :3].to(dtype), 0).movedim(1, -1)
    if "centres" in needs:
        gradients["centres"] = -torch.where(idx[:, None] >= 0, grad[:, :3].to(dtype), 0).sum(-1).movedim(1, -1)
    return gradients


@ow.op(
    "opweld::query_and_group(U[B, N, 3] points, V[B, M, 3] centres, T[B, C, N] features,"
    " int32[B, M, k] idx) -> T[B, 3 + C, M, k] out",
    types=POINTS_AND_QUERIES,
    backward=lambda grad_out, idx, N, needs: _gradients(
        grad_out, idx, lambda grad, skip: ungroup_planes(grad, idx, N, skip), needs
    ),
    onnx=onnx.around,
    replay=True,
    pure=True,
    capturable=True,
    **planes.TUNED,
)
def _dense(
    points: Tensor,
    centres: Tensor,
    features: Tensor,
    idx: Tensor,
    B: int,
    C: int,
    M: int,
    k: int,
    reuse: int,
    waves: int,
) -> Tensor:
    out = features.new_empty(B, 3 + C, M, k)
    planes.gather_into("query_and_group", out, features, idx, fitted=planes.Fitted(reuse, waves))
    centre_into(out, Clouds.of(points), Clouds.of(centres), idx)
    return out


def _rows_backward(
    grad_out: Tensor, point_bounds: Tensor, idx: Tensor, query_bounds: Tensor, N: int, needs: frozenset[str]
) -> dict[str, Tensor]:
    return _gradients(
        grad_out, idx, lambda grad, skip: ungroup_rows(grad, point_bounds, idx, query_bounds, N, skip), needs
    )


def _group_rows(points: Clouds, centres: Clouds, features: Tensor, idx: Tensor, block: int) -> Tensor:
    out = features.new_empty(idx.shape[0], 3 + features.shape[1], idx.shape[1])
    rows.gather_into(
        "query_and_group", out, points._replace(values=features), centres._replace(values=idx), block=block
    )
    centre_into(out, points, centres, idx)
    return out


@ow.op(
    "opweld::query_and_group_ragged(U[B, *N, 3] points, V[B, *M, 3] centres, T[B, *N, C] features,"
    " int32[B, *M, k] idx) -> T[B, *M, 3 + C, k] out",
    types=POINTS_AND_QUERIES,
    backward=lambda grad_out, points, idx, N, needs: _rows_backward(
        grad_out.values, points.offsets, idx.values, idx.offsets, N, needs
    ),
    onnx=onnx.around_ragged,
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def _ragged(points: ow.Ragged, centres: ow.Ragged, features: ow.Ragged, idx: ow.Ragged, block: int) -> Tensor:
    return _group_rows(Clouds.of(points), Clouds.of(centres), features.values, idx.values, block=block)


@ow.op(
    "opweld::query_and_group_stacked(U[N, 3] points, int32[B] point_bounds, V[M, 3] centres,"
    " int32[B] query_bounds, T[N, C] features, int32[M, k] idx) -> T[M, 3 + C, k] out",
    types=POINTS_AND_QUERIES,
    backward=_rows_backward,
    onnx=onnx.around_rows,
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def group_around_stacked(
    points: Tensor,
    point_bounds: Tensor,
    centres: Tensor,
    query_bounds: Tensor,
    features: Tensor,
    idx: Tensor,
    block: int,
) -> Tensor:
    """``query_and_group`` after its query, for clouds with a count each."""
    return _group_rows(
        Clouds.stacked(points, point_bounds), Clouds.stacked(centres, query_bounds), features, idx, block=block
    )
