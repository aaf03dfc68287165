"""One small model, under what else a user may choose: the example, the dtype and the exporter's options."""

import pytest
import torch

import opweld as ow
from opweld import ops

from .exporting import EXPORTERS, MOSTLY_TORCHSCRIPT, Exported, Model, lattice, on

AXES = ["BN.", "B.N"]
long = pytest.mark.long


def layer(points, features):
    picks = ops.farthest_point_sample(points, 8)
    centres = ops.gather_points(points.transpose(1, 2), picks).transpose(1, 2)
    pooled = ops.query_and_group(points, centres, 0.75, 4, features).amax(3)
    dist2, idx = ops.three_nn(centres, points)
    closeness = 1 / (dist2.to(points.dtype).sqrt() + 1e-8)
    spread = ops.three_interpolate(pooled, idx, closeness / closeness.sum(2, keepdim=True))
    return picks, spread, points[0][picks[0]]


def inputs(B, N, dtype=torch.float32):
    return lattice(B, N, 3).to(dtype), torch.randn(B, 2, N).to(dtype)


@long
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("example", [(1, 1), (1, 8), (3, 3), (2, 40_000)], ids=str)
def test_the_examples_sizes_decide_nothing(exporter, example):
    model = Exported(layer, inputs(*example), ["BN.", "B.N"], exporter, dimension=torch.export.Dim)
    for sizes in [(1, 9), (4, 300), (2, 40_001)]:
        model.check(*inputs(*sizes))


@pytest.mark.parametrize(
    ("exporter", "options"),
    [
        ("torchscript", {"opset_version": 12}),
        pytest.param("torchscript", {"opset_version": 11}, marks=long),
        pytest.param("torchscript", {"opset_version": 17, "do_constant_folding": False}, marks=long),
        pytest.param("dynamo", {"opset_version": 18, "optimize": False}, marks=long),
        pytest.param("dynamo", {"opset_version": 23}, marks=long),
    ],
    ids=str,
)
def test_options(exporter, options):
    Exported(layer, inputs(2, 20), AXES, exporter, **options).check(*inputs(3, 50))


@long
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_float64_at_map_coordinates(exporter):
    points, features = inputs(3, 50, torch.float64)
    model = Exported(layer, inputs(2, 20, torch.float64), AXES, exporter)
    model.check(points + 2.0**30, features, rtol=1e-5, atol=1e-5)


@long
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_float16(exporter):
    def model(points, features):
        dist2, idx = ops.three_nn(points, points)
        return ops.query_and_group(points, points, 0.75, 4, features), ops.three_interpolate(features, idx, dist2)

    Exported(model, inputs(2, 20, torch.float16), AXES, exporter).check(*inputs(3, 50, torch.float16))


@pytest.mark.parametrize("exporter", MOSTLY_TORCHSCRIPT)
def test_a_pooling_window_may_be_a_results_size(exporter):
    def model(points, features):
        grouped = ops.query_and_group(points, points, 0.75, 4, features)
        return torch.nn.functional.max_pool2d(grouped, [1, grouped.size(3)])

    Exported(model, inputs(2, 20), exporter=exporter).check(*inputs(2, 20))


def test_the_repairs_of_the_default_exporter():
    def model(points):
        picks = ops.farthest_point_sample(points, 3)[0]
        return 1 / (points[0][picks] * 0 + 1e-8), 1 / (points.double() * 0 + 1e-12)

    Exported(model, [lattice(1, 9, 3)]).check(lattice(1, 9, 3))


@pytest.mark.parametrize("exporter", MOSTLY_TORCHSCRIPT)
def test_a_number_of_samples_that_follows_the_cloud(exporter, device):
    model = Exported(
        lambda x: ops.farthest_point_sample(x, x.shape[1] // 4), on(device, [lattice(2, 40, 3)]), ["BN."], exporter
    )
    for points in (2, 7, 400):
        model.check(lattice(3, points, 3))
    assert [node.op_type for node in model.nodes()].count("ArgMax") == 2  # before the loop, and within it


@pytest.mark.parametrize("wrong", [-2, 5])
def test_an_index_out_of_range_is_an_error(wrong):
    features, idx = torch.randn(2, 1, 5), torch.zeros(2, 1, dtype=torch.int32)
    model = Exported(ops.gather_points, [features, idx], exporter="torchscript")
    with pytest.raises(Exception, match="out of data bounds"):
        model(features, torch.tensor([[wrong], [0]], dtype=torch.int32))


@long
def test_a_ragged_input():
    def ragged(*counts):
        return ow.Ragged.from_counts(lattice(sum(counts), 3), counts)

    model, varies = Model(lambda x: ops.farthest_point_sample(x, 5)), {0: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(model, (ragged(9, 4),), dynamic_shapes=(([varies, varies],),), verbose=False)
    other = ragged(2, 0, 30)
    assert torch.equal(program(other)[0], model(other))


@long
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_scan(exporter, shared):
    scan = torch.from_file(str(shared / "data" / "kitti_000000.bin"), size=4 * 100_000).view(-1, 4)
    points = scan[torch.randperm(len(scan))[:16384], :3][None]

    def searches(points, centres):
        return (
            ops.farthest_point_sample(points, 4096),
            ops.ball_query(points, centres, 0.8, 32),
            ops.three_nn(centres, points)[1],
        )

    given = points, points[:, :4096]
    model = Exported(searches, [lattice(2, 20, 3), lattice(2, 9, 3)], ["BN.", "BM."], exporter)
    for got, expected in zip(model(*given), searches(*given), strict=True):
        assert (got != expected).float().mean() < 0.002  # near ties, which rounding decides
