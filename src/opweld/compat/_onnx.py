"""The ``onnx=`` functions of the stand-ins, written in torch's own ops.

For an extension's function that writes in place, they return the new values of the written tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opweld.ops.boxes.arguments import MARGIN, UPRIGHT
from opweld.ops.onnx import grouping, neighbours, sampling
from opweld.ops.onnx.boxes import nms as suppress
from opweld.ops.onnx.boxes import points_in_boxes, ranked
from opweld.ops.onnx.sizes import count_to
from opweld.ops.onnx.spans import Spans
from opweld.ops.sampling.sampling import OPENPCDET_BATCH, OPENPCDET_STACK, Rules


def samples_by(rules: Rules) -> Callable[[Tensor, int], Tensor]:
    return lambda xyz, npoint: sampling.as_originals(xyz, npoint, rules).idx


def batch_sampling(points: Tensor, temp: Tensor, m: int) -> tuple[Tensor, Tensor]:
    idx, nearest = sampling.as_originals(points, m, OPENPCDET_BATCH, temp)
    return nearest, idx


def stack_sampling(
    points: Tensor, temp: Tensor, xyz_batch_cnt: Tensor, num_sampled_points: Tensor, M: int
) -> tuple[Tensor, Tensor]:
    idx, nearest = sampling.stacked(points, xyz_batch_cnt, num_sampled_points, M, OPENPCDET_STACK, temp)
    return nearest, idx


def batch_balls(radius: float, nsample: int, new_xyz: Tensor, xyz: Tensor, idx: Tensor | None = None) -> Tensor:
    """An empty ball keeps its row of ``idx``, or is all 0."""
    found = neighbours.ball_query(xyz, new_xyz, radius, nsample)
    return torch.where(found < 0, torch.zeros_like(found) if idx is None else idx, found)


def stack_balls(
    radius: float,
    nsample: int,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    idx: Tensor | None = None,
) -> Tensor:
    """An empty ball is marked in its row of ``idx``, or is all -1."""
    found = neighbours.ball_query_rows(xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt, radius, nsample)
    return found if idx is None else _marked(found, idx)


def voxels(
    radius: float,
    nsample: int,
    z_range: int,
    y_range: int,
    x_range: int,
    new_xyz: Tensor,
    xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    idx: Tensor,
) -> Tensor:
    reach = (z_range, y_range, x_range)
    return _marked(neighbours.voxel_query(xyz, new_xyz, new_coords, point_indices, *reach, radius, nsample), idx)


def _marked(found: Tensor, idx: Tensor) -> Tensor:
    """An empty row gets -1 in its first slot, and keeps the rest of ``idx``."""
    return torch.where((found < 0) & (count_to(idx.shape[1], idx) > 0), idx, found)


def batch_nearest(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    dist2, idx = neighbours.knn(known, unknown)
    return dist2, _zero_if_missing(idx)


def stack_nearest(
    unknown: Tensor, unknown_batch_cnt: Tensor, known: Tensor, known_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    dist2, idx = neighbours.knn_rows(known, known_batch_cnt, unknown, unknown_batch_cnt)
    starts = Spans.of(known_batch_cnt).starts[Spans.of(unknown_batch_cnt).clouds(unknown.shape[0])]
    return dist2, _zero_if_missing(idx) + starts[:, None].int()


def _zero_if_missing(idx: Tensor) -> Tensor:
    return torch.where(idx < 0, 0, idx)


def batch_gather(points: Tensor, idx: Tensor) -> Tensor:
    return grouping.gather(points, idx)


def batch_interpolation(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return grouping.interpolate(points, idx, weight)


def stack_groups(features: Tensor, features_batch_cnt: Tensor, idx: Tensor, idx_batch_cnt: Tensor) -> Tensor:
    return grouping.gather_rows(features, features_batch_cnt, idx, idx_batch_cnt)


def stack_interpolation(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return grouping.interpolate_rows(features, idx, weight)


def first_boxes(boxes: Tensor, points: Tensor, idx: Tensor) -> Tensor:
    found = points_in_boxes(points, boxes, margin=1e-5)
    return torch.where(found < 0, idx, found)


def nms(boxes: Tensor, scores: Tensor, thresh: float, upright: bool) -> Tensor:
    most = 1 if thresh < 0 else boxes.shape[0]  # every IoU exceeds a negative threshold
    return suppress(boxes, scores, max(thresh, 0), most, UPRIGHT if upright else MARGIN)


def nms_among_best(boxes: Tensor, scores: Tensor, thresh: float, count: int) -> Tensor:
    best = ranked(scores).topk(scores.shape[0]).indices[:count]
    return best.index_select(0, nms(boxes.index_select(0, best), scores.index_select(0, best), thresh, False))


def stack_samples(xyz: Tensor, xyz_batch_cnt: Tensor, npoint: Tensor, total: Any) -> Tensor:
    return sampling.stacked(xyz, xyz_batch_cnt, npoint, total, OPENPCDET_STACK, None).idx
