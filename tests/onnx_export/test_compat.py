"""The layers and extensions of `opweld.compat` in ONNX Runtime, with the originals' rules."""

import pytest
import torch

from opweld.compat import pointnet2_batch_cuda, pointnet2_stack_cuda
from opweld.compat.pointnet2_batch import pointnet2_utils as batch
from opweld.compat.pointnet2_ops import pointnet2_utils as erik
from opweld.compat.pointnet2_stack import pointnet2_utils as stack

from ..compat.test_export import Dense, Stacked
from .exporting import EXPORTERS, MOSTLY_TORCHSCRIPT, Exported, lattice, on, spoiled

either = pytest.mark.parametrize("exporter", MOSTLY_TORCHSCRIPT)


@pytest.mark.parametrize("exporter", [*MOSTLY_TORCHSCRIPT, pytest.param("program", marks=pytest.mark.long)])
def test_a_network_of_pointnet2_ops(exporter, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = Exported(Dense().to(device), on(device, Dense.inputs(2, 20)), ["BN.", "B.N"], exporter)
    for sizes in [(1, 3), (5, 133)]:
        model.check(*Dense.inputs(*sizes))


@pytest.mark.long
@pytest.mark.parametrize("exporter", [*EXPORTERS, "program"])
def test_stacked_layers(exporter, device):
    model = Exported(Stacked(), on(device, Stacked.inputs(2, 20)), ["N.", "N.", "B", "N.", "B..X"], exporter)
    for sizes in [(1, 3), (5, 33)]:
        model.check(*Stacked.inputs(*sizes))


@either
def test_batch_rules(exporter, device):
    def layers(xyz, new_xyz):
        (b, n), m = xyz.shape[:2], new_xyz.shape[1]
        temp, picks = xyz[..., 0].abs() + 2, xyz.new_empty(b, 9, dtype=torch.int32)
        pointnet2_batch_cuda.farthest_point_sampling_wrapper(b, n, 9, xyz, temp, picks)
        balls = xyz.new_full((b, m, 4), 7, dtype=torch.int32)
        pointnet2_batch_cuda.ball_query_wrapper(b, n, m, 0.5, 4, new_xyz, xyz, balls)
        dist2, idx = torch.empty_like(new_xyz), torch.empty_like(new_xyz, dtype=torch.int32)
        pointnet2_batch_cuda.three_nn_wrapper(b, m, n, new_xyz, xyz, dist2, idx)
        planes, gathered, grouped = xyz.transpose(1, 2), xyz.new_empty(b, 3, 9), xyz.new_empty(b, 3, m, 3)
        pointnet2_batch_cuda.gather_points_wrapper(b, 3, n, 9, planes, picks, gathered)
        pointnet2_batch_cuda.group_points_wrapper(b, 3, n, m, 3, planes, idx, grouped)
        spread = xyz.new_empty(b, 3, m)
        pointnet2_batch_cuda.three_interpolate_wrapper(b, 3, n, m, planes, idx, new_xyz, spread)
        return (
            *(temp, picks, balls, dist2, idx, gathered, grouped, spread),
            *(batch.farthest_point_sample(xyz, 40), erik.furthest_point_sample(xyz, 40)),
            *(batch.ball_query(0.5, 4, xyz, new_xyz), *batch.three_nn(new_xyz, xyz)),
            batch.QueryAndGroup(0.5, 4)(xyz, new_xyz),
        )

    model = Exported(layers, on(device, [lattice(2, 30, 3), lattice(2, 5, 3)]), ["BN.", "BM."], exporter)
    for B, N, M, side in [(1, 1, 1, 1), (3, 2, 4, 2), (2, 37, 9, 1), (2, 700, 20, 3), (1, 2500, 6, 6)]:
        xyz, new_xyz = lattice(B, N, 3, side=side), lattice(B, M, 3)
        for given in (xyz, spoiled(xyz), xyz * 0, xyz * torch.nan, xyz * 2.0**20):
            model.check(given, new_xyz)


def stacked_inputs(counts, own_counts):
    N, M = sum(counts), sum(own_counts)
    return lattice(N, 3, side=3), torch.tensor(counts).int(), lattice(M, 3), torch.tensor(own_counts).int()


@either
def test_stack_rules(exporter, device):
    def layers(xyz, counts, new_xyz, own):
        B, M = counts.shape[0], new_xyz.shape[0]
        temp, picks = xyz[:, 0].abs() + 2, own.new_empty(M)
        pointnet2_stack_cuda.stack_farthest_point_sampling_wrapper(xyz, temp, counts, picks, own)
        balls = own.new_zeros(M, 4)
        pointnet2_stack_cuda.ball_query_wrapper(B, M, 0.75, 4, new_xyz, own, xyz, counts, balls)
        dist2, idx = torch.empty_like(new_xyz), own.new_empty(M, 3)
        pointnet2_stack_cuda.three_nn_wrapper(new_xyz, own, xyz, counts, dist2, idx)
        grouped, spread = xyz.new_empty(M, 3, 4), torch.empty_like(new_xyz)
        pointnet2_stack_cuda.group_points_wrapper(B, M, 3, 4, xyz, counts, balls, own, grouped)
        pointnet2_stack_cuda.three_interpolate_wrapper(xyz, idx, new_xyz, spread)
        return (
            *(temp, picks, balls, dist2, idx, grouped, spread),
            *(stack.stack_farthest_point_sample(xyz, counts, npoint) for npoint in (11, own)),
            *stack.ball_query(0.5, 4, xyz, counts, new_xyz, own),
            *stack.three_nn(new_xyz, own, xyz, counts),
            stack.QueryAndGroup(0.5, 4)(xyz, counts, new_xyz, own)[0],
        )

    model = Exported(layers, on(device, stacked_inputs([20, 9], [4, 6])), ["N.", "B", "M.", "B"], exporter)
    for counts in [([1], [1]), ([2, 40, 7, 3], [5, 0, 9, 30]), ([1300, 5, 90], [50, 1, 8])]:
        xyz, *rest = stacked_inputs(*counts)
        model.check(xyz, *rest)
        model.check(spoiled(xyz), *rest)


@pytest.mark.long
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(("nsample", "neighbor_type", "pooling_type"), [(-1, 0, 0), (5, 1, 0), (-1, 1, 1), (2, 0, 1)])
def test_vector_pooling(exporter, device, nsample, neighbor_type, pooling_type):
    def layers(xyz, counts, new_xyz, own, features):
        cells = torch.stack([new_xyz, new_xyz + 0.25], 1)
        region, grid = (nsample, neighbor_type), (2, 3, 2, 0.75, 2, True, 3)
        return (
            *stack.three_nn_for_vector_pool_by_two_step(xyz, counts, new_xyz, cells, own, 0.5, *region, 3, 2, 2.0),
            *stack.vector_pool_with_voxel_query_op(xyz, counts, features, new_xyz, own, *grid, *region, pooling_type),
        )

    def inputs(counts, own_counts):
        return *stacked_inputs(counts, own_counts), torch.randn(sum(counts), 6)

    model = Exported(layers, on(device, inputs([20, 9], [4, 6])), ["N.", "B", "M.", "B", "N."], exporter)
    for counts in [([1], [1]), ([2, 40, 0, 3], [5, 0, 9, 30]), ([2500, 5], [150, 8])]:
        xyz, *rest = inputs(*counts)
        model.check(xyz, *rest)
        model.check(spoiled(xyz), *rest)
