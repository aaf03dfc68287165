"""The vector pooling of ``pointnet2_utils``.

Both functions list neighbours in a buffer sized by the caller's guess of a centre's mean, and again in a larger one if
that was too small. They return the true mean, rounded up, for the caller's next guess; so they wait for the device.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld.compat import pointnet2_stack_cuda
from opweld.compat._stacked import stacked
from opweld.ops._clouds import coordinates
from opweld.ops._origins import in_float32


def _mean_length(total: int, centres: int) -> int:
    return -(-total // max(centres, 1))


def _rounded(points: Tensor, counts: Tensor, new_counts: Tensor, *places: Tensor) -> list[Tensor]:
    """The points, and ``places`` that have a row for each centre, in the float32 that the extension takes."""
    if all(given.is_floating_point() and given.dtype != torch.float64 for given in (points, *places)):
        return [given.float() for given in (points, *places)]
    pairs = [_move(points.double(), counts, given.double(), new_counts) for given in places]
    return [pairs[0][0], *(moved for _, moved in pairs)]


@ow.op(
    "pointnet2_stack::move_to_origins(float64[N, 3] support_xyz, int32[B] xyz_batch_cnt, float64[M, ..., 3] new_xyz,"
    " int32[B] new_xyz_batch_cnt) -> (float32[N, 3] points, float32[M, ..., 3] places)",
    replay=True,
    pure=True,
    capturable=True,
)
def _move(
    support_xyz: Tensor, xyz_batch_cnt: Tensor, new_xyz: Tensor, new_xyz_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    queries = stacked(new_xyz, new_xyz_batch_cnt, "new_xyz_batch_cnt")
    points, places = in_float32(stacked(support_xyz, xyz_batch_cnt, "xyz_batch_cnt"), queries)
    return points.values, places.values


def three_nn_for_vector_pool_by_two_step(
    support_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz: Tensor,
    new_xyz_grid_centers: Tensor,
    new_xyz_batch_cnt: Tensor,
    max_neighbour_distance: float,
    nsample: int,
    neighbor_type: int,
    avg_length_of_neighbor_idxs: int,
    num_total_grids: int,
    neighbor_distance_multiplier: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """For each of a centre's cells, its three nearest among the centre's neighbours.

    Returns ``[M, cells, 3]`` distances, not squared, and global indices; and the mean number of neighbours.
    """
    name = "three_nn_for_vector_pool_by_two_step"
    points, centres = coordinates(support_xyz, name, "support_xyz"), coordinates(new_xyz, name, "new_xyz")
    cells = coordinates(new_xyz_grid_centers, name, "new_xyz_grid_centers")
    points, centres, cells = _rounded(points, xyz_batch_cnt, new_xyz_batch_cnt, centres, cells)
    batches = (points, xyz_batch_cnt, centres, new_xyz_batch_cnt)
    region = (max_neighbour_distance * neighbor_distance_multiplier, nsample, neighbor_type)
    spans = xyz_batch_cnt.new_empty((len(centres), 2))

    def search(room: int) -> tuple[Tensor, int]:
        lists, used = spans.new_empty(room * len(centres)), spans.new_zeros(1)
        pointnet2_stack_cuda.query_stacked_local_neighbor_idxs_wrapper_stack(
            *batches, lists, spans, used, room, *region
        )
        return lists, _mean_length(int(used), len(centres))

    lists, mean = search(avg_length_of_neighbor_idxs)
    if mean > avg_length_of_neighbor_idxs:
        lists, mean = search(mean)
    dist2, idx = cells.new_empty(cells.shape), spans.new_empty(cells.shape)
    pointnet2_stack_cuda.query_three_nn_by_stacked_local_idxs_wrapper_stack(
        points, centres, cells, idx, dist2, lists, spans, len(centres), num_total_grids
    )
    return dist2.sqrt(), idx, torch.tensor(mean)


class VectorPoolWithVoxelQuery(torch.autograd.Function):
    """Cuts each centre's neighbourhood into cells, and pools the features in each.

    Returns the cells' features, ``[M, cells * num_c_out_each_grid]``; their points' mean places, ``[M, cells * 3]``;
    the mean number of points taken for a centre; and each cell's number, ``[M, cells]``.
    """

    @staticmethod
    def forward(
        ctx: Any,
        support_xyz: Tensor,
        xyz_batch_cnt: Tensor,
        support_features: Tensor,
        new_xyz: Tensor,
        new_xyz_batch_cnt: Tensor,
        num_grid_x: int,
        num_grid_y: int,
        num_grid_z: int,
        max_neighbour_distance: float,
        num_c_out_each_grid: int,
        use_xyz: bool,
        num_mean_points_per_grid: int = 100,
        nsample: int = -1,
        neighbor_type: int = 0,
        pooling_type: int = 0,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if num_c_out_each_grid < 1 or support_features.shape[-1] % num_c_out_each_grid:
            raise ValueError(
                f"num_c_out_each_grid must divide the {support_features.shape[-1]} channels of support_features, "
                f"got {num_c_out_each_grid}"
            )
        features, M, cells = support_features.float(), len(new_xyz), num_grid_x * num_grid_y * num_grid_z
        points, centres = _rounded(support_xyz, xyz_batch_cnt, new_xyz_batch_cnt, new_xyz)
        batches = (points, xyz_batch_cnt, features, centres, new_xyz_batch_cnt)
        grid = (num_grid_x, num_grid_y, num_grid_z, max_neighbour_distance, int(use_xyz))

        def pool(room: int) -> tuple[int, Tensor, Tensor, Tensor, Tensor]:
            sums, places = features.new_zeros((M, cells * num_c_out_each_grid)), features.new_zeros((M, cells * 3))
            counts, members = xyz_batch_cnt.new_zeros((M, cells)), xyz_batch_cnt.new_empty((room * M, 3))
            results = (sums, places, counts, members)
            total = pointnet2_stack_cuda.vector_pool_wrapper(
                *batches, *results, *grid, room * M, nsample, neighbor_type, pooling_type
            )
            return _mean_length(total, M), sums, places, counts, members[:total]

        mean, sums, places, counts, members = pool(num_mean_points_per_grid)
        if mean > num_mean_points_per_grid:
            mean, sums, places, counts, members = pool(mean)
        divisor = counts.clamp_min(1)[..., None]
        for pooled in (sums, places):
            pooled.unflatten(1, (cells, -1)).div_(divisor)
        next_guess = torch.tensor([mean], dtype=torch.int32)
        ctx.save_for_backward(counts, members)
        ctx.features_shape = features.shape
        ctx.mark_non_differentiable(places, next_guess, counts)
        return sums.to(support_features.dtype), places, next_guess, counts

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        sums = grad.new_zeros(ctx.features_shape, dtype=torch.float32)
        pointnet2_stack_cuda.vector_pool_grad_wrapper(grad.float(), *ctx.saved_tensors, sums)
        return (None, None, sums.to(grad.dtype)) + (None,) * 12


vector_pool_with_voxel_query_op = VectorPoolWithVoxelQuery.apply
