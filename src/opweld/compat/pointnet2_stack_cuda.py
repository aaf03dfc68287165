"""OpenPCDet's ``pointnet2_stack_cuda``: clouds end to end with a count each, channels last, on any device."""

from __future__ import annotations

from torch import Tensor

from opweld.compat import _onnx
from opweld.compat._calling import stack_function
from opweld.compat._stacked import stacked
from opweld.compat._vector_pool import (
    query_stacked_local_neighbor_idxs_wrapper_stack,
    query_three_nn_by_stacked_local_idxs_wrapper_stack,
    vector_pool_grad_wrapper,
    vector_pool_wrapper,
)
from opweld.compat.pointnet2_batch_cuda import farthest_point_sampling_wrapper, furthest_point_sampling_wrapper
from opweld.ops.grouping import rows
from opweld.ops.neighbours.ball_query import ball_query_into
from opweld.ops.neighbours.three_nn import three_nn_into
from opweld.ops.neighbours.voxel_query import voxel_query_into
from opweld.ops.sampling.sampling import OPENPCDET_STACK, sample_into

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "stack_farthest_point_sampling_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
    "voxel_query_wrapper",
]


@stack_function(
    "float32[N, 3] points, float32[N]! temp, int32[B] xyz_batch_cnt, int32[M]! idx, int32[B] num_sampled_points",
    returns=1,
    onnx=_onnx.stack_sampling,
)
def stack_farthest_point_sampling_wrapper(
    points: Tensor, temp: Tensor, xyz_batch_cnt: Tensor, idx: Tensor, num_sampled_points: Tensor
) -> None:
    """Samples each cloud, starting from the squared distances in ``temp``, and updates them. Indices are global."""
    stacked(idx, num_sampled_points, "num_sampled_points")
    clouds = stacked(points, xyz_batch_cnt, "xyz_batch_cnt")
    sample_into(clouds, idx, OPENPCDET_STACK, quotas=num_sampled_points, nearest=temp)


@stack_function(
    "int B, int M, float radius, int nsample, float32[M, 3] new_xyz, int32[B] new_xyz_batch_cnt, float32[N, 3] xyz,"
    " int32[B] xyz_batch_cnt, int32[M, nsample]! idx",
    returns=1,
    onnx=_onnx.stack_balls,
)
def ball_query_wrapper(
    radius: float,
    nsample: int,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    idx: Tensor,
) -> None:
    """Finds each centre's first points, by local index. An empty ball gets -1 in its first slot only."""
    points = stacked(xyz, xyz_batch_cnt, "xyz_batch_cnt")
    ball_query_into(idx, points, stacked(new_xyz, new_xyz_batch_cnt, "new_xyz_batch_cnt"), radius, nsample, marks=1)


@stack_function(
    "int M, int R1, int R2, int R3, int nsample, float radius, int z_range, int y_range, int x_range,"
    " float32[M, 3] new_xyz, float32[N, 3] xyz, int32[M, 4] new_coords, int32[B, R1, R2, R3] point_indices,"
    " int32[M, nsample]! idx",
    returns=1,
    onnx=_onnx.voxels,
)
def voxel_query_wrapper(
    radius: float,
    z_range: int,
    y_range: int,
    x_range: int,
    new_xyz: Tensor,
    xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    idx: Tensor,
) -> None:
    """Finds the first points in the voxels around each centre, by global index. An empty row gets -1 in slot 0."""
    voxel_query_into(idx, xyz, new_xyz, new_coords, point_indices, (z_range, y_range, x_range), radius, marks=1)


@stack_function(
    "float32[N, 3] unknown, int32[B] unknown_batch_cnt, float32[M, 3] known, int32[B] known_batch_cnt,"
    " float32[N, 3]! dist2, int32[N, 3]! idx",
    onnx=_onnx.stack_nearest,
)
def three_nn_wrapper(
    unknown: Tensor, unknown_batch_cnt: Tensor, known: Tensor, known_batch_cnt: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    """Finds the three nearest known points, by global index. A missing one is infinitely far, at its cloud's first."""
    points = stacked(known, known_batch_cnt, "known_batch_cnt")
    queries = stacked(unknown, unknown_batch_cnt, "unknown_batch_cnt")
    three_nn_into(dist2, idx, points, queries, missing=0, global_indices=True)


@stack_function(
    "int B, int M, int C, int nsample, float32[N, C] features, int32[B] features_batch_cnt, int32[M, nsample] idx,"
    " int32[B] idx_batch_cnt, float32[M, C, nsample]! out",
    returns=1,
    onnx=_onnx.stack_groups,
)
def group_points_wrapper(
    features: Tensor, features_batch_cnt: Tensor, idx: Tensor, idx_batch_cnt: Tensor, out: Tensor
) -> None:
    """Copies the features at local indices."""
    points = stacked(features, features_batch_cnt, "features_batch_cnt")
    rows.gather_into("group_points_wrapper", out, points, stacked(idx, idx_batch_cnt, "idx_batch_cnt"))


@stack_function(
    "int B, int M, int C, int N, int nsample, float32[M, C, nsample] grad_out, int32[M, nsample] idx,"
    " int32[B] idx_batch_cnt, int32[B] features_batch_cnt, float32[N, C]! grad_features",
    returns=1,
)
def group_points_grad_wrapper(
    grad_out: Tensor, idx: Tensor, idx_batch_cnt: Tensor, features_batch_cnt: Tensor, grad_features: Tensor
) -> None:
    """Adds the gradient to ``grad_features``."""
    points = stacked(grad_features, features_batch_cnt, "features_batch_cnt")
    rows.scatter_into("group_points_grad_wrapper", points, grad_out, stacked(idx, idx_batch_cnt, "idx_batch_cnt"))


@stack_function(
    "float32[M, C] features, int32[N, 3] idx, float32[N, 3] weight, float32[N, C]! out", onnx=_onnx.stack_interpolation
)
def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    """Sums three weighted points for each query, by global index."""
    points, queries = rows.clouds_of(features, None), rows.clouds_of(idx, None)
    rows.gather_into("three_interpolate_wrapper", out, points, queries, weight)


@stack_function("float32[N, C] grad_out, int32[N, 3] idx, float32[N, 3] weight, float32[M, C]! grad_features")
def three_interpolate_grad_wrapper(grad_out: Tensor, idx: Tensor, weight: Tensor, grad_features: Tensor) -> None:
    """Adds the gradient to ``grad_features``."""
    points, queries = rows.clouds_of(grad_features, None), rows.clouds_of(idx, None)
    rows.scatter_into("three_interpolate_grad_wrapper", points, grad_out, queries, weight)
