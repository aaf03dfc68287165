"""The vector pooling of ``pointnet2_utils``.

Both functions list neighbours in a buffer that is sized by the caller's guess of the mean number of neighbours. If it
was too small, they run again with a larger one. They return the true mean, rounded up, as the caller's next guess, so
they wait for the device. An export cannot trace that retry, so under export each function is a single op.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld.compat import pointnet2_stack_cuda
from opweld.compat._stacked import stacked
from opweld.compat.pointnet2_stack import _onnx_pooling
from opweld.ops._clouds import POINTS_AND_QUERIES, require_tensor, tensor_coordinates
from opweld.ops._origins import in_float32

_BATCHES = "U[N, 3] points, int32[B] counts, V[M, 3] centres, int32[B] new_counts"
_GUESS = 100  # of a centre's mean number of neighbours


def _is_exporting() -> bool:
    return torch.compiler.is_exporting() or (torch.jit.is_tracing() and torch.onnx.is_in_onnx_export())


def _mean_length(total: int, centres: int) -> int:
    return -(-total // max(centres, 1))


def _rounded(points: Tensor, counts: Tensor, new_counts: Tensor, *places: Tensor) -> list[Tensor]:
    """Converts the points, and ``places`` (coordinates with a row for each centre), to the extension's float32.

    float64 and integer clouds are first moved to an origin of their own.
    """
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
    points, centres = tensor_coordinates(support_xyz, name, "support_xyz"), tensor_coordinates(new_xyz, name, "new_xyz")
    cells = tensor_coordinates(new_xyz_grid_centers, name, "new_xyz_grid_centers")
    require_tensor(xyz_batch_cnt, name, "xyz_batch_cnt")
    batches = (points, xyz_batch_cnt, centres, new_xyz_batch_cnt)
    region = (max_neighbour_distance * neighbor_distance_multiplier, nsample, neighbor_type)
    if _is_exporting():
        dist2, idx, mean = _nearest_op(*batches, cells, *region)
    else:
        dist2, idx, length = _nearest(*batches, cells, region, avg_length_of_neighbor_idxs, num_total_grids)
        mean = torch.tensor(length)
    return dist2.sqrt(), idx, mean


def _nearest(
    points: Tensor,
    counts: Tensor,
    centres: Tensor,
    new_counts: Tensor,
    cells: Tensor,
    region: tuple[float, int, int],
    guess: int,
    num_total_grids: int,
) -> tuple[Tensor, Tensor, int]:
    points, centres, cells = _rounded(points, counts, new_counts, centres, cells)
    batches = (points, counts, centres, new_counts)
    spans = counts.new_empty((len(centres), 2))

    def search(room: int) -> tuple[Tensor, int]:
        lists, used = spans.new_empty(room * len(centres)), spans.new_zeros(1)
        pointnet2_stack_cuda.query_stacked_local_neighbor_idxs_wrapper_stack(
            *batches, lists, spans, used, room, *region
        )
        return lists, _mean_length(int(used), len(centres))

    lists, mean = search(guess)
    if mean > guess:
        lists, mean = search(mean)
    dist2, idx = cells.new_empty(cells.shape), spans.new_empty(cells.shape)
    pointnet2_stack_cuda.query_three_nn_by_stacked_local_idxs_wrapper_stack(
        points, centres, cells, idx, dist2, lists, spans, len(centres), num_total_grids
    )
    return dist2, idx, mean


@ow.op(
    f"pointnet2_stack::nearest_in_cells({_BATCHES}, W[M, G, 3] cells, float reach, int nsample, int neighbor_type)"
    " -> (float32[M, G, 3] dist2, int32[M, G, 3] idx, int64[] mean)",
    types={**POINTS_AND_QUERIES, "W": POINTS_AND_QUERIES["U"]},
    requires="reach > 0",
    onnx=_onnx_pooling.nearest_in_cells,
    pure=True,
)
def _nearest_op(
    points: Tensor,
    counts: Tensor,
    centres: Tensor,
    new_counts: Tensor,
    cells: Tensor,
    reach: float,
    nsample: int,
    neighbor_type: int,
    G: int,
) -> tuple[Tensor, Tensor, Tensor]:
    dist2, idx, mean = _nearest(points, counts, centres, new_counts, cells, (reach, nsample, neighbor_type), _GUESS, G)
    return dist2, idx, torch.tensor(mean, device=idx.device)


@ow.op(
    f"pointnet2_stack::vector_pool({_BATCHES}, T[N, C] features, int cells_x, int cells_y, int cells_z, float reach,"
    " int width, bool use_xyz, int nsample, int neighbor_type, bool first_only)"
    " -> (T[M, cells_x * cells_y * cells_z * width] pooled, float32[M, cells_x * cells_y * cells_z * 3] places,"
    " int32[1] mean, int32[M, cells_x * cells_y * cells_z] populations)",
    types=POINTS_AND_QUERIES,
    requires="reach > 0 and min(cells_x, cells_y, cells_z, width) > 0",
    onnx=_onnx_pooling.pool,
    pure=True,
)
def _pool_op(
    points: Tensor,
    counts: Tensor,
    centres: Tensor,
    new_counts: Tensor,
    features: Tensor,
    cells_x: int,
    cells_y: int,
    cells_z: int,
    reach: float,
    width: int,
    use_xyz: bool,
    nsample: int,
    neighbor_type: int,
    first_only: bool,
) -> list[Tensor]:
    grid = (cells_x, cells_y, cells_z, reach, width, use_xyz, _GUESS, nsample, neighbor_type, int(first_only))
    results = VectorPoolWithVoxelQuery.apply(points, counts, features, centres, new_counts, *grid)
    return [result.to(points.device) for result in results]


class VectorPoolWithVoxelQuery(torch.autograd.Function):
    """Cuts each centre's neighbourhood into cells, and pools the features in each.

    Returns the cells' features, ``[M, cells * num_c_out_each_grid]``; their points' mean relative positions, ``[M,
    cells * 3]``; the mean number of points taken for a centre; and each cell's number, ``[M, cells]``.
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
        require_tensor(support_xyz, "vector pooling", "support_xyz")
        require_tensor(xyz_batch_cnt, "vector pooling", "xyz_batch_cnt")
        require_tensor(support_features, "vector pooling", "support_features")
        require_tensor(new_xyz, "vector pooling", "new_xyz")
        if num_c_out_each_grid < 1 or support_features.shape[-1] % num_c_out_each_grid:
            raise ValueError(
                f"num_c_out_each_grid must divide the {support_features.shape[-1]} channels of support_features, "
                f"got {num_c_out_each_grid}"
            )
        if _is_exporting() and pooling_type in (0, 1):
            points, centres = (tensor_coordinates(xyz, "vector pooling", "xyz") for xyz in (support_xyz, new_xyz))
            shape = (num_grid_x, num_grid_y, num_grid_z, max_neighbour_distance, num_c_out_each_grid, bool(use_xyz))
            given = (points, xyz_batch_cnt, centres, new_xyz_batch_cnt, support_features)
            return _pool_op(*given, *shape, nsample, neighbor_type, pooling_type == 1)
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
