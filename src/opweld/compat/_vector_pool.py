"""The four functions of ``pointnet2_stack_cuda`` that PV-RCNN++ needs."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

import opweld as ow
from opweld.compat._calling import stack_function
from opweld.compat._stacked import stacked

_kernels = ow.Module(Path("_vector_pool.cu"))

_TEAMS = 4
_BLOCK = 256
_BALL = 1  # any other neighbor_type is a cube
_POINTS = "float32[N, 3] support_xyz, int32[B] xyz_batch_cnt"
_CENTRES = "float32[M, 3] new_xyz, int32[B] new_xyz_batch_cnt"


def _search(name: str, xyz: Tensor, counts: Tensor, new_xyz: Tensor, new_counts: Tensor, *rest: object) -> None:
    """Launches a kernel that gives each centre a team."""
    points, centres = stacked(xyz, counts, "xyz_batch_cnt"), stacked(new_xyz, new_counts, "new_xyz_batch_cnt")
    lanes = 32 if ow.uses_cuda_source(xyz) else 1
    if centres.size:
        _kernels[name, lanes][-(-centres.size // _TEAMS), _TEAMS * lanes](*points[:3], *centres, *rest)


def _check_distance(distance: float) -> None:
    if not 0 < distance < 1e18:
        raise ValueError(f"max_neighbour_distance must be positive, with a finite float32 square; got {distance}")


@stack_function(
    f"{_POINTS}, {_CENTRES}, int32[L]! stack_neighbor_idxs, int32[M, 2]! start_len, int32[1]! cumsum,"
    " int avg_length_of_neighbor_idxs, float max_neighbour_distance, int nsample, int neighbor_type",
    returns=0,
    requires="avg_length_of_neighbor_idxs >= 0 and L >= avg_length_of_neighbor_idxs * M",
)
def query_stacked_local_neighbor_idxs_wrapper_stack(
    support_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    stack_neighbor_idxs: Tensor,
    start_len: Tensor,
    cumsum: Tensor,
    avg_length_of_neighbor_idxs: int,
    max_neighbour_distance: float,
    nsample: int,
    neighbor_type: int,
) -> None:
    """Lists each centre's first neighbours, at most 1,000, by global index.

    The lists lie in any order. Their total length is added to ``cumsum``, even if they did not all fit.
    """
    _check_distance(max_neighbour_distance)
    batches = (support_xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
    region = (max_neighbour_distance, neighbor_type == _BALL, nsample)
    lists = (stack_neighbor_idxs, avg_length_of_neighbor_idxs * len(new_xyz), start_len, cumsum)
    _search("list_neighbours", *batches, *region, *lists)


@stack_function(
    "float32[N, 3] support_xyz, float32[M, 3] new_xyz, float32[M, num_total_grids, 3] new_xyz_grid_centers,"
    " int32[M, num_total_grids, 3]! new_xyz_grid_idxs, float32[M, num_total_grids, 3]! new_xyz_grid_dist2,"
    " int32[L] stack_neighbor_idxs, int32[M, 2] start_len, int M, int num_total_grids",
    returns=0,
)
def query_three_nn_by_stacked_local_idxs_wrapper_stack(
    support_xyz: Tensor,
    new_xyz_grid_centers: Tensor,
    new_xyz_grid_idxs: Tensor,
    new_xyz_grid_dist2: Tensor,
    stack_neighbor_idxs: Tensor,
    start_len: Tensor,
    M: int,
    num_total_grids: int,
) -> None:
    """Finds the three listed points nearest each cell. The nearest stands in for a missing one; none gives -1."""
    if count := M * num_total_grids:
        points, lists = (support_xyz, len(support_xyz)), (stack_neighbor_idxs, len(stack_neighbor_idxs), start_len)
        _kernels.nearest_in_lists[-(-count // _BLOCK), _BLOCK](
            *points, new_xyz_grid_centers, *lists, num_total_grids, count, new_xyz_grid_idxs, new_xyz_grid_dist2
        )


@stack_function(
    f"{_POINTS}, float32[N, C] support_features, {_CENTRES},"
    " float32[M, W]! new_features, float32[M, 3 * G]! new_local_xyz, int32[M, G]! point_cnt_of_grid,"
    " int32[L, 3]! grouped_idxs, int num_grid_x, int num_grid_y, int num_grid_z, float max_neighbour_distance,"
    " int use_xyz, int num_max_sum_points, int nsample, int neighbor_type, int pooling_type",
    returns="int32[1] used",
    requires="min(num_grid_x, num_grid_y, num_grid_z) > 0 and G == num_grid_x * num_grid_y * num_grid_z"
    " and W > 0 and W % G == 0 and num_max_sum_points >= 0 and L >= num_max_sum_points"
    " and (pooling_type == 0 or pooling_type == 1)",
)
def vector_pool_wrapper(
    support_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    support_features: Tensor,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    new_features: Tensor,
    new_local_xyz: Tensor,
    point_cnt_of_grid: Tensor,
    grouped_idxs: Tensor,
    num_grid_x: int,
    num_grid_y: int,
    num_grid_z: int,
    max_neighbour_distance: float,
    use_xyz: int,
    num_max_sum_points: int,
    nsample: int,
    neighbor_type: int,
    pooling_type: int,
    C: int,
    W: int,
    G: int,
) -> Tensor:
    """Adds each centre's neighbours into its cells (``pooling_type`` 0), or keeps each cell's first (1).

    It waits for the device, and returns how many rows of ``grouped_idxs`` it needed; their order is arbitrary.
    """
    _check_distance(max_neighbour_distance)
    used = point_cnt_of_grid.new_zeros(1)
    batches = (support_xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
    region = (max_neighbour_distance, neighbor_type == _BALL, nsample)
    pooling = (support_features, C, W // G, num_grid_x, num_grid_y, num_grid_z, pooling_type == 1)
    cells = (new_features, new_local_xyz if use_xyz else None, point_cnt_of_grid)
    _search("pool_cells", *batches, *region, *pooling, *cells, grouped_idxs, num_max_sum_points, used)
    return used


@stack_function(
    "float32[M, W] grad_new_features, int32[M, G] point_cnt_of_grid, int32[L, 3] grouped_idxs,"
    " float32[N, C]! grad_support_features",
    returns=1,
    requires="G > 0 and W > 0 and W % G == 0",
)
def vector_pool_grad_wrapper(
    grad_new_features: Tensor, point_cnt_of_grid: Tensor, grouped_idxs: Tensor, grad_support_features: Tensor
) -> None:
    """Adds the gradient of the cells' means to ``grad_support_features``."""
    (M, cells), (N, C) = point_cnt_of_grid.shape, grad_support_features.shape
    width, count = grad_new_features.shape[1] // cells, len(grouped_idxs) * C
    if count and torch.are_deterministic_algorithms_enabled():
        ow.skip_replay()
        point, query, cell = grouped_idxs.long().unbind(1)
        order = (query * N + point).argsort()
        shares = grad_new_features.view(M, cells, width) * (1 / point_cnt_of_grid.clamp_min(1))[..., None]
        unfolded = shares[query[order], cell[order]][:, torch.arange(C, device=shares.device) % width]
        grad_support_features.index_add_(0, point[order], unfolded)
    elif count:
        _kernels.unpool_cells[-(-count // _BLOCK), _BLOCK](
            grad_new_features, point_cnt_of_grid, grouped_idxs, N, M, cells, C, width, count, grad_support_features
        )
