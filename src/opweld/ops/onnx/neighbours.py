"""The neighbour searches, by brute force. A missing neighbour has index -1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld.ops.neighbours.arguments import squared_radius
from opweld.ops.onnx.pairs import finite_or, in_parts, planes_of, squared_distances
from opweld.ops.onnx.sizes import OUT_OF_RANGE, count_to, lengthened, smaller
from opweld.ops.onnx.spans import Spans

_FLOAT32_MAX = torch.finfo(torch.float32).max


def ball_query(points: Tensor, centres: Tensor, radius: float, k: int, *, repeats: bool = True) -> Tensor:
    limit = squared_radius("ball_query", float(radius))

    def search(centres: Tensor, slots: Tensor, *planes: Tensor) -> list[Tensor]:
        return [first_hits(squared_distances(planes, centres) < limit, slots.shape[0])]

    (idx,) = _against_all(search, points, centres, k, [torch.int32])
    return _padded_with_first(idx) if repeats else idx


def ball_query_rows(
    points: Tensor, bounds: Tensor, centres: Tensor, own_bounds: Tensor, radius: float, k: int, repeats: bool = True
) -> Tensor:
    """For clouds end to end, with offsets or counts."""
    own = Spans.of(own_bounds)
    idx = ball_query(Spans.of(bounds).padded(points), own.padded(centres), radius, k, repeats=repeats)
    return own.unpadded(idx, centres.shape[0])


def ball_query_ragged(points: ow.Ragged, centres: ow.Ragged, radius: float, k: int, *, repeats: bool) -> Tensor:
    return ball_query_rows(points.values, points.offsets, centres.values, centres.offsets, radius, k, repeats)


def knn(points: Tensor, queries: Tensor, k: int = 3) -> tuple[Tensor, Tensor]:
    """ONNX's TopK gives a tie to the lowest index."""

    def search(queries: Tensor, slots: Tensor, *planes: Tensor) -> Sequence[Tensor]:
        return squared_distances(planes, queries).topk(slots.shape[0], largest=False)

    dist2, idx = _against_all(search, points, queries, k, [torch.float32, torch.int32])
    return dist2, torch.where(dist2 < torch.inf, idx, -1)


def knn_rows(points: Tensor, bounds: Tensor, queries: Tensor, own_bounds: Tensor, k: int = 3) -> tuple[Tensor, Tensor]:
    own = Spans.of(own_bounds)
    dist2, idx = knn(Spans.of(bounds).padded(points), own.padded(queries), k)
    return own.unpadded(dist2, queries.shape[0]), own.unpadded(idx, queries.shape[0])


def knn_ragged(points: ow.Ragged, queries: ow.Ragged, k: int = 3) -> tuple[Tensor, Tensor]:
    return knn_rows(points.values, points.offsets, queries.values, queries.offsets, k)


def chamfer(a: Tensor, b: Tensor) -> list[Tensor]:
    return [found[..., 0] for found in (*knn(b, a, 1), *knn(a, b, 1))]


def chamfer_ragged(a: ow.Ragged, b: ow.Ragged) -> list[Tensor]:
    return [found[..., 0] for found in (*knn_ragged(b, a, 1), *knn_ragged(a, b, 1))]


def voxel_query(
    points: Tensor,
    centres: Tensor,
    centre_voxels: Tensor,
    point_indices: Tensor,
    reach_z: int,
    reach_y: int,
    reach_x: int,
    radius: float,
    k: int,
) -> Tensor:
    """Each centre looks through a window that is moved to lie within the grid, and so is never larger."""
    limit = min(squared_radius("voxel_query", float(radius)), _FLOAT32_MAX)
    reaches, (clouds, *sizes) = (reach_z, reach_y, reach_x), point_indices.shape
    if any(isinstance(reach, int) and reach < 0 for reach in reaches):
        raise ValueError(f"voxel_query: reach must be zero or more, got {reaches}")
    voxels = centre_voxels.long()
    cloud = torch.where((voxels[:, 0] >= 0) & (voxels[:, 0] < clouds), voxels[:, 0], OUT_OF_RANGE)
    strides = (sizes[1] * sizes[2], sizes[2], 1)
    steps, in_reach, window = [], [], 1
    for axis, (reach, size, stride) in enumerate(zip(reaches, sizes, strides, strict=True)):
        own, width = voxels[:, axis + 1, None], smaller(size, 2 * reach + 1)
        start = torch.where(own - reach < size - width, own - reach, size - width)
        places = torch.where(start > 0, start, 0) + count_to(width, voxels)
        steps.append(places * stride)
        in_reach.append(((places - own).abs() <= reach).int())
        window = window * width
    steps[0] = steps[0] + cloud[:, None] * (sizes[0] * strides[0])

    def across(z: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return (z[:, :, None, None] + y[:, None, :, None] + x[:, None, None]).flatten(1)

    def search(centres: Tensor, *rest: Tensor) -> list[Tensor]:
        grid, slots, *planes = rest[6:]
        rows = grid[across(*rest[:3])]
        rows = torch.where((across(*rest[3:6]) == 3) & (rows >= 0), rows, -1)
        rows = lengthened(rows, 1, slots.shape[0] + 1, -1).long()  # the last is what a slot with no hit takes
        is_hit = squared_distances([plane[rows + 1] for plane in planes], centres) <= limit
        hits = first_hits(is_hit, slots.shape[0])
        return [rows.gather(1, torch.where(hits < 0, rows.shape[1] - 1, hits))]

    points, centres = apart(points, centres)
    points = torch.cat([points.new_full((1, 3), torch.inf), points])  # for an empty voxel
    others = (point_indices.flatten(), count_to(k, points), *planes_of(points))
    (idx,) = in_parts(search, (centres, *steps, *in_reach), others, [(torch.int32, [k])], 4 * window)
    return _padded_with_first(idx)


def apart(points: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Casts to one dtype, and moves non-finite points to inf and queries to -inf, so no distance is NaN."""
    dtype = torch.promote_types(points.dtype, queries.dtype)
    return finite_or(points.to(dtype), torch.inf), finite_or(queries.to(dtype), -torch.inf)


def _against_all(search: Any, points: Tensor, queries: Tensor, k: Any, dtypes: Sequence[torch.dtype]) -> list[Tensor]:
    """``search`` takes ``[part, B, D]`` queries, ``k`` slots and the points' planes. Results are ``[B, M, k]``."""
    points, queries = apart(points, queries)
    points = lengthened(points, 1, k + 1, torch.inf)  # so that there are always k to choose
    planes = planes_of(points)
    results = [(dtype, (points.shape[0], k)) for dtype in dtypes]
    found = in_parts(search, [queries.transpose(0, 1)], (count_to(k, points), *planes), results, planes[0].numel())
    return [each.transpose(0, 1) for each in found]


def first_hits(is_hit: Tensor, k: Any) -> Tensor:
    """The places of each row's first ``k`` hits."""
    size = is_hit.shape[-1]
    keys, places = (is_hit.int() * (size - count_to(size, is_hit)).int()).topk(k)
    return torch.where(keys > 0, places, -1)


def _padded_with_first(idx: Tensor) -> Tensor:
    return torch.where(idx < 0, idx[..., :1], idx)
