"""Voxel query: a ball query among the points that a dense grid of voxels lists."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._clouds import POINTS_AND_QUERIES, tensor_coordinates
from opweld.ops._tuning import when_asked
from opweld.ops.neighbours.arguments import squared_radius
from opweld.ops.onnx import neighbours as onnx

_kernels = ow.Module(Path("voxel_query.cu"), cpu=Path("voxel_query.cpp"))

_INT32_MAX = 2**31 - 1
_FLOAT32_MAX = torch.finfo(torch.float32).max


class Fitted(NamedTuple):
    warps: int = 4  # in a block
    in_flight: int = 4  # how many steps load their voxels together


_USUAL = Fitted()


def voxel_query(
    points: torch.Tensor,
    centres: torch.Tensor,
    centre_voxels: torch.Tensor,
    point_indices: torch.Tensor,
    reach: int | Sequence[int],
    radius: float,
    k: int,
) -> torch.Tensor:
    """For each centre, the first ``k`` points no farther than ``radius`` in the voxels around its own.

    ``points`` is ``[N, 3]``, all clouds together, and ``point_indices`` is ``[B, Z, Y, X]``: the row of
    ``points`` in each voxel, or a negative number. ``centres`` is ``[M, 3]`` and ``centre_voxels`` is ``[M,
    4]``, each centre's (b, z, y, x). Voxels up to ``reach`` away, one number or (z, y, x), are visited in
    ascending order. The result is int32 ``[M, k]``, rows of ``points``. A row with fewer hits is padded with
    its first; with none it is all -1.
    """
    reach = reach.tolist() if hasattr(reach, "tolist") else reach
    reaches = tuple(reach) if isinstance(reach, Sequence) else (reach,) * 3
    if len(reaches) != 3:
        raise ValueError(f"voxel_query: reach must be one number or three, (z, y, x); got {len(reaches)}")
    points, centres = (
        tensor_coordinates(points, "voxel_query", "points"),
        tensor_coordinates(centres, "voxel_query", "centres"),
    )
    return _search(points, centres, _narrowed(centre_voxels), _narrowed(point_indices), *reaches, radius, k)


def _narrowed(indices: torch.Tensor) -> torch.Tensor:
    """Converts int64 to int32. It clamps, so that a huge value does not wrap into range."""
    if isinstance(indices, torch.Tensor) and indices.dtype == torch.int64:
        return indices.clamp(-_INT32_MAX, _INT32_MAX).int()
    return indices


@ow.op(
    "opweld::voxel_query(U[N, 3] points, V[M, 3] centres, int32[M, 4] centre_voxels,"
    " int32[B, Z, Y, X] point_indices, int reach_z, int reach_y, int reach_x, float radius, int k)"
    " -> int32[M, k] idx",
    types=POINTS_AND_QUERIES,
    requires="k >= 0",
    onnx=onnx.voxel_query,
    replay=True,
    pure=True,
    capturable=True,
    **when_asked(_USUAL, warps=(2, 8), in_flight=(2, 8)),
)
def _search(
    points: torch.Tensor,
    centres: torch.Tensor,
    centre_voxels: torch.Tensor,
    point_indices: torch.Tensor,
    reach_z: int,
    reach_y: int,
    reach_x: int,
    radius: float,
    k: int,
    M: int,
    warps: int,
    in_flight: int,
) -> torch.Tensor:
    idx = centre_voxels.new_empty(M, k)
    reach, fitted = (reach_z, reach_y, reach_x), Fitted(warps, in_flight)
    voxel_query_into(idx, points, centres, centre_voxels, point_indices, reach, radius, marks=k, fitted=fitted)
    return idx


def voxel_query_into(
    idx: torch.Tensor,
    points: torch.Tensor,
    centres: torch.Tensor,
    centre_voxels: torch.Tensor,
    point_indices: torch.Tensor,
    reach: tuple[int, int, int],
    radius: float,
    *,
    marks: int,
    fitted: Fitted = _USUAL,
) -> None:
    """Write a voxel query into ``idx``, int32 ``[M, k]``.

    A row with no hit gets -1 in its first ``marks`` slots and is otherwise left alone: ``k`` is opweld's rule
    and 1 is OpenPCDet's. The caller has checked the shapes, and all tensors are contiguous.
    """
    limit = min(squared_radius("voxel_query", radius), _FLOAT32_MAX)  # an infinite distance is never in range
    if min(reach) < 0 or max(reach) > _INT32_MAX:
        raise ValueError(f"voxel_query: reach must be from 0 to {_INT32_MAX}, got {reach}")
    queries, k = idx.shape
    if queries == 0 or k == 0:
        return
    if ow.uses_cuda_source(idx):
        launch = -(-queries // fitted.warps), 32 * fitted.warps
        search = _kernels["search_voxels", points.dtype, centres.dtype, fitted.in_flight][launch]
    else:
        search = _kernels["search_voxels_cpu", points.dtype, centres.dtype]
    grid = (point_indices, *point_indices.shape)
    search(points, points.shape[0], centres, centre_voxels, queries, *grid, *reach, limit, k, marks, idx)
