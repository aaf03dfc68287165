"""OpenPCDet's operators for stacked clouds: coordinates ``[N, 3]``, features ``[N, C]`` and int32 counts ``[B]``."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import opweld as ow
from opweld.compat import _onnx
from opweld.compat._calling import function_class
from opweld.compat._stacked import stacked
from opweld.compat.pointnet2_batch.pointnet2_utils import (
    FarthestPointSampling,
    FurthestPointSampling,
    farthest_point_sample,
    furthest_point_sample,
)
from opweld.compat.pointnet2_stack._pooling import (
    VectorPoolWithVoxelQuery,
    three_nn_for_vector_pool_by_two_step,
    vector_pool_with_voxel_query_op,
)
from opweld.ops._clouds import POINTS, POINTS_AND_QUERIES, require_tensor, tensor_coordinates, widened
from opweld.ops.grouping.grouping import group_rows
from opweld.ops.grouping.interpolation import interpolate_rows, weights_for
from opweld.ops.grouping.neighbourhoods import group_around_stacked
from opweld.ops.neighbours.ball_query import ball_query_into
from opweld.ops.neighbours.three_nn import results_for, three_nn_into
from opweld.ops.sampling.sampling import OPENPCDET_STACK, sample_into

__all__ = [
    "BallQuery",
    "FarthestPointSampling",
    "FurthestPointSampling",
    "GroupingOperation",
    "QueryAndGroup",
    "StackFarthestPointSampling",
    "ThreeInterpolate",
    "ThreeNN",
    "ThreeNNForVectorPoolByTwoStep",
    "VectorPoolWithVoxelQuery",
    "ball_query",
    "farthest_point_sample",
    "furthest_point_sample",
    "grouping_operation",
    "stack_farthest_point_sample",
    "three_interpolate",
    "three_nn",
    "three_nn_for_vector_pool_by_two_step",
    "vector_pool_with_voxel_query_op",
]


def stack_farthest_point_sample(xyz: Tensor, xyz_batch_cnt: Tensor, npoint: int | Sequence[int] | Tensor) -> Tensor:
    """The clouds' samples end to end, by global index. ``npoint`` is one number, or one for each cloud."""
    xyz = tensor_coordinates(xyz, "stack_farthest_point_sample", "xyz")
    require_tensor(xyz_batch_cnt, "stack_farthest_point_sample", "xyz_batch_cnt")
    if isinstance(npoint, int) and npoint >= 0:  # nothing to copy to the device, or to wait for
        clouds = xyz_batch_cnt.shape[0]
        return _sample(xyz, xyz_batch_cnt, xyz.new_full((clouds,), npoint, dtype=torch.int32), npoint * clouds)
    if isinstance(npoint, Tensor) and (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        wanted = npoint.to(xyz.device, torch.int32).expand(xyz_batch_cnt.shape[0])
        total = wanted.sum()  # reading it would fix the example's value in the trace
        return _sample(xyz, xyz_batch_cnt, wanted, total if torch.jit.is_tracing() else total.item())
    wanted = torch.as_tensor(npoint, dtype=torch.int32)
    wanted = wanted if wanted.dim() else wanted.repeat(len(xyz_batch_cnt))
    listed = wanted.tolist()
    if min(listed, default=0) < 0:
        raise ValueError(f"stack_farthest_point_sample: npoint must be zero or more, got {listed}")
    return _sample(xyz, xyz_batch_cnt, wanted.to(xyz.device), sum(listed))


@ow.op(
    "pointnet2_stack::stack_farthest_point_sample(U[N, 3] xyz, int32[B] xyz_batch_cnt, int32[B] npoint,"
    " int total) -> int32[total] idx",
    types=POINTS,
    onnx=_onnx.stack_samples,
    replay=True,
    pure=True,
    capturable=True,
)
def _sample(xyz: Tensor, xyz_batch_cnt: Tensor, npoint: Tensor, total: int) -> Tensor:
    idx = npoint.new_empty(total)
    sample_into(stacked(xyz, xyz_batch_cnt, "xyz_batch_cnt"), idx, OPENPCDET_STACK, quotas=npoint)
    return idx


@ow.op(
    "pointnet2_stack::ball_query(float radius, int nsample, U[N, 3] xyz, int32[B] xyz_batch_cnt,"
    " V[M, 3] new_xyz, int32[B] new_xyz_batch_cnt) -> int32[M, nsample] idx",
    types=POINTS_AND_QUERIES,
    requires="nsample > 0",
    onnx=_onnx.stack_balls,
    replay=True,
    pure=True,
    capturable=True,
)
def _search_balls(
    radius: float, nsample: int, xyz: Tensor, xyz_batch_cnt: Tensor, new_xyz: Tensor, new_xyz_batch_cnt: Tensor
) -> Tensor:
    """An empty ball is all -1. Grouping then gives it zeros, as the original does in a later step."""
    idx = xyz_batch_cnt.new_empty(new_xyz.shape[0], nsample)
    points, centres = (
        stacked(xyz, xyz_batch_cnt, "xyz_batch_cnt"),
        stacked(new_xyz, new_xyz_batch_cnt, "new_xyz_batch_cnt"),
    )
    ball_query_into(idx, points, centres, radius, nsample, marks=nsample)
    return idx


def _balls(radius: float, nsample: int, xyz: Tensor, counts: Tensor, new_xyz: Tensor, new_counts: Tensor) -> Tensor:
    points, centres = tensor_coordinates(xyz, "ball_query", "xyz"), tensor_coordinates(new_xyz, "ball_query", "new_xyz")
    return _search_balls(radius, nsample, points, counts, centres, new_counts)


def ball_query(
    radius: float, nsample: int, xyz: Tensor, xyz_batch_cnt: Tensor, new_xyz: Tensor, new_xyz_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    """int32 ``[M, nsample]`` local indices, and which balls are empty; their rows are all 0."""
    idx = _balls(radius, nsample, xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
    return idx.clamp_min(0), idx[:, 0] < 0


def three_nn(
    unknown: Tensor, unknown_batch_cnt: Tensor, known: Tensor, known_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    """The distances, not squared, and the global indices of each unknown point's three nearest known ones."""
    unknown, known = tensor_coordinates(unknown, "three_nn", "unknown"), tensor_coordinates(known, "three_nn", "known")
    dist2, idx = _nearest(unknown, unknown_batch_cnt, known, known_batch_cnt)
    return dist2.sqrt(), idx


@ow.op(
    "pointnet2_stack::three_nn(V[N, 3] unknown, int32[B] unknown_batch_cnt, U[M, 3] known, int32[B] known_batch_cnt)"
    " -> (float32[N, 3] dist2, int32[N, 3] idx)",
    types=POINTS_AND_QUERIES,
    onnx=_onnx.stack_nearest,
    replay=True,
    pure=True,
    capturable=True,
)
def _nearest(
    unknown: Tensor, unknown_batch_cnt: Tensor, known: Tensor, known_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    dist2, idx = results_for(unknown)
    queries = stacked(unknown, unknown_batch_cnt, "unknown_batch_cnt")
    three_nn_into(
        dist2, idx, stacked(known, known_batch_cnt, "known_batch_cnt"), queries, missing=0, global_indices=True
    )
    return dist2, idx


def grouping_operation(features: Tensor, features_batch_cnt: Tensor, idx: Tensor, idx_batch_cnt: Tensor) -> Tensor:
    """``[M, C, nsample]``, from ``[M, nsample]`` local indices."""
    require_tensor(features_batch_cnt, "grouping_operation", "features_batch_cnt")
    if features_batch_cnt.dtype != torch.int32:  # the op would read int64 as offsets
        raise TypeError(f"grouping_operation: features_batch_cnt must be int32, got {features_batch_cnt.dtype}")
    return group_rows(features, features_batch_cnt, idx, idx_batch_cnt)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """``[Q, C]``, from ``[Q, 3]`` global indices and weights. As in the original, the weights get no gradient."""
    require_tensor(weight, "three_interpolate", "weight")
    return interpolate_rows(features, idx, weights_for(features, weight.detach()))


class QueryAndGroup(nn.Module):
    """Each centre's neighbours as ``[M, 3 + C, nsample]``, zeros for an empty ball; and ``ball_query``'s indices."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius = radius
        self.nsample = nsample
        self.use_xyz = use_xyz

    def forward(
        self,
        xyz: Tensor,
        xyz_batch_cnt: Tensor,
        new_xyz: Tensor,
        new_xyz_batch_cnt: Tensor,
        features: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        idx = _balls(self.radius, self.nsample, xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
        if self.use_xyz:
            features = xyz.new_empty(xyz.shape[0], 0) if features is None else features
            grouped = group_around_stacked(
                widened(xyz), xyz_batch_cnt, widened(new_xyz), new_xyz_batch_cnt, features, idx
            )
        elif features is not None:
            grouped = grouping_operation(features, xyz_batch_cnt, idx, new_xyz_batch_cnt)
        else:
            raise ValueError("QueryAndGroup has nothing to group: features is None and use_xyz is False")
        return grouped, idx.clamp_min(0)


StackFarthestPointSampling = function_class("StackFarthestPointSampling", stack_farthest_point_sample)
BallQuery = function_class("BallQuery", ball_query)
ThreeNN = function_class("ThreeNN", three_nn)
GroupingOperation = function_class("GroupingOperation", grouping_operation)
ThreeInterpolate = function_class("ThreeInterpolate", three_interpolate)
ThreeNNForVectorPoolByTwoStep = function_class("ThreeNNForVectorPoolByTwoStep", three_nn_for_vector_pool_by_two_step)
