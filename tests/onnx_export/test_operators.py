"""`opweld.ops` in ONNX Runtime, at sizes other than the example's."""

import pytest
import torch

import opweld as ow
from opweld import ops

from .exporting import MOSTLY_TORCHSCRIPT, Exported, lattice, on, spoiled

pytestmark = pytest.mark.parametrize("exporter", MOSTLY_TORCHSCRIPT)


def dense(points, centres, features):
    picks, balls = ops.farthest_point_sample(points, 12), ops.ball_query(points, centres, 0.75, 5)
    dist2, idx = ops.three_nn(points, centres)
    return (
        *(picks, balls, dist2, idx),
        *(ops.gather_points(features, picks), ops.group_points(features, balls.long())),
        ops.three_interpolate(features, idx, dist2 + 1),  # infinite for a missing neighbour
        ops.query_and_group(points, centres, 0.5, 3, features),
        ops.query_and_group(points, centres, 1.0, 2),
        *ops.knn(points, centres, 7),
        *ops.chamfer(points, centres),
    )


def dense_inputs(B, N, M, dtype=torch.float32):
    return lattice(B, N, 3).to(dtype), lattice(B, M, 3).to(dtype), torch.randn(B, 4, N, dtype=dtype)


def test_dense(exporter, device):
    model = Exported(dense, on(device, dense_inputs(2, 30, 9)), ["BN.", "BM.", "B.N"], exporter)
    for sizes in [(2, 30, 9), (1, 1, 1), (3, 2, 5), (1, 700, 900), (5, 64, 3), (2, 0, 4), (2, 6, 0)]:
        points, centres, features = dense_inputs(*sizes)
        model.check(points, centres, features)
        model.check(spoiled(points), spoiled(centres), features)
        model.check(points * 0, centres, features)
        model.check(points * torch.nan, centres, features)
        model.check(points * 2.0**100, centres * 2.0**100, features)  # distances overflow


def ragged(points, offsets, centres, own_offsets, features):
    points, centres = ow.Ragged(points, offsets, check=False), ow.Ragged(centres, own_offsets, check=False)
    features = ow.Ragged(features, offsets, check=False)
    balls, (dist2, idx) = ops.ball_query(points, centres, 0.75, 5), ops.three_nn(points, centres)
    results = (
        *(balls, dist2, idx, ops.group_points(features, balls)),
        ops.gather_points(features, idx.with_values(idx.values[:, 1])),
        ops.three_interpolate(features, idx, dist2),
        ops.query_and_group(points, centres, 0.5, 3, features),
        ops.query_and_group(points, centres, 1.0, 2),
        *ops.knn(points, centres, 4),
        *ops.chamfer(points, centres),
    )
    return ops.farthest_point_sample(points, 12), *(result.values for result in results)


def ragged_inputs(counts, own_counts):
    offsets, own_offsets = (torch.tensor([0, *each]).cumsum(0) for each in (counts, own_counts))
    N, M = sum(counts), sum(own_counts)
    return lattice(N, 3), offsets, lattice(M, 3), own_offsets, torch.randn(N, 4)


@pytest.mark.long
def test_ragged(exporter, device):
    model = Exported(ragged, on(device, ragged_inputs([20, 9], [4, 6])), ["N.", "B", "M.", "B", "N."], exporter)
    for counts in [
        ([1], [1]),
        ([0, 40, 0, 0, 3, 0], [2, 0, 0, 9, 30, 0]),
        ([600, 5], [3, 500]),
        ([0], [2]),
        ([3], [0]),
    ]:
        points, *rest = ragged_inputs(*counts)
        model.check(points, *rest)
        model.check(spoiled(points), *rest)


@pytest.mark.long
@pytest.mark.parametrize("dims", [1, 2, 5, 20])
def test_any_dimension_and_the_other_keywords(exporter, device, dims):
    def model(points, centres, start, counts):
        counted = ops.farthest_point_sample(points, counts, start)
        return (
            *(ops.farthest_point_sample(points, 6, start), ops.farthest_point_sample(points, 3, start=1)),
            *(counted.values, counted.offsets),
            *(ops.ball_query(points, centres, dims**0.5, 4, pad="none"), *ops.knn(points, centres, 4)),
        )

    def inputs(B, N, M):
        return lattice(B, N, dims), lattice(B, M, dims), torch.randint(N, (B,)), torch.randint(9, (B,))

    exported = Exported(model, on(device, inputs(2, 30, 9)), ["BN.", "BM.", "B", "B"], exporter)
    for sizes in [(1, 2, 1), (4, 90, 70)]:
        points, *rest = inputs(*sizes)
        exported.check(points, *rest)
        exported.check(spoiled(points), *rest)


def test_ragged_rows(exporter, device):
    def model(values, offsets):
        x = ow.Ragged(values, offsets, check=False)
        return ops.ragged_sum(x), ops.ragged_mean(x), ops.ragged_max(x), ops.ragged_softmax(x).values

    exported = Exported(model, on(device, [torch.randn(9, 2), torch.tensor([0, 4, 9])]), ["N.", "B"], exporter)
    for offsets in ([0, 1], [0, 0, 50, 53, 53], [0, 2, 4, 6, 8, 10, 12, 14]):
        exported.check(torch.randn(offsets[-1], 2), torch.tensor(offsets))
        exported.check(spoiled(torch.randn(offsets[-1], 2)), torch.tensor(offsets))


def voxel_inputs(N, M, grid):
    voxels = torch.stack([torch.randint(grid[0], (M,)), *(torch.randint(-3, size + 3, (M,)) for size in grid[1:])], 1)
    return lattice(N, 3), lattice(M, 3), voxels.int(), torch.randint(-N, N, grid, dtype=torch.int32)


def test_voxels(exporter, device):
    def search(*given):
        return ops.voxel_query(*given, (1, 0, 2), 1.5, 4), ops.voxel_query(*given, 2**31 - 1, 1.0, 30)

    model = Exported(search, on(device, voxel_inputs(20, 7, (2, 4, 5, 6))), ["N.", "M.", "M.", "BZYX"], exporter)
    for sizes in [(1, 1, (1, 1, 1, 1)), (50, 300, (3, 9, 2, 12)), (9, 40, (1, 2, 7, 3)), (4, 0, (1, 2, 2, 2))]:
        points, centres, *rest = voxel_inputs(*sizes)
        model.check(points, centres, *rest)
        model.check(spoiled(points), spoiled(centres), *rest)
