"""float64 clouds far from the origin, against brute force in float64.

Coordinates are multiples of 1/64, so every distance is exact in float32 once the cloud has been moved.
"""

import math

import pytest
import torch

import opweld as ow
from opweld import ops
from opweld.ops import _origins

from .neighbour_cases import replayed, run

PLACES = torch.tensor([[456000, 5428000, 310], [-3e9, 0, 7e8], [0, 0, 0]], dtype=torch.float64)
RADIUS, K = 1.25, 4


def cloud(n, place):
    return torch.randint(-256, 256, (n, 3)) / 64 + place


def squared(points, queries):
    return (queries[:, None] - points).square().sum(2).nan_to_num(math.inf, math.inf)


def balls(points, centres):
    hits = [row.nonzero()[:K, 0].tolist() for row in squared(points, centres) < RADIUS**2]
    return [(row + (row[:1] or [-1]) * K)[:K] for row in hits]


def nearest(points, queries):
    dist2, idx = torch.nn.functional.pad(squared(points, queries), (0, 3), value=math.inf).sort(stable=True)
    return dist2[:, :3].tolist(), idx.where(dist2 < math.inf, -1)[:, :3].tolist()


def samples(points, m):
    left, picks = torch.where(points.isfinite().all(1), math.inf, -1.0).double(), []
    while len(picks) < m and (left >= 0).any():
        picks.append(int(left.argmax()))
        left = left.minimum(squared(points, points[picks[-1:]])[0])
        left[picks[-1]] = -1
    return picks + [-1] * (m - len(picks))


def batches(layout):
    sizes = [300, 2, 40] if layout == "ragged" else [100] * 3
    clouds = [cloud(n, place) for n, place in zip(sizes, PLACES, strict=True)]
    clouds[0][:60:2, 1], clouds[0][1:60:2, 0] = math.nan, math.inf
    clouds += [clouds[0][:0], clouds[0][:9]] if layout == "ragged" else []
    queries = [cloud(20, PLACES[i % 3]) for i in range(len(clouds))]
    join = ow.Ragged.from_list if layout == "ragged" else torch.stack
    return join(clouds).to(torch.float64), join(queries)


@pytest.mark.parametrize("layout", ["dense", "ragged"])
def test_searches(where, layout):
    points, queries = batches(layout)
    there, pairs = (points.to(where), queries.to(where)), list(zip(points, queries, strict=True))
    assert ops.farthest_point_sample(there[0], 12).tolist() == [samples(each, 12) for each in points]
    assert ops.ball_query(*there, RADIUS, K).tolist() == [balls(*pair) for pair in pairs]
    dist2, idx = ops.three_nn(*there)
    assert dist2.dtype == torch.float32
    assert list(zip(dist2.tolist(), idx.tolist(), strict=True)) == [nearest(*pair) for pair in pairs]


def test_checked_mode_finds_nothing():
    points, queries = batches("ragged")
    assert run("checked", ops.ball_query, points, queries, RADIUS, K).tolist() == list(map(balls, points, queries))


@pytest.mark.parametrize(
    "rows, stray", [(slice(1), 1e12), (slice(-1, None), -1e300), (slice(900), 0), (slice(990), math.nan)]
)
def test_outliers_and_padding_do_not_move_the_origin(device, rows, stray):
    points, centres = cloud(1000, PLACES[0]), cloud(50, PLACES[0])
    points[rows] = stray
    assert ops.ball_query(points[None].to(device), centres[None].to(device), RADIUS, K).tolist() == [
        balls(points, centres)
    ]


def test_a_tiny_cloud_near_the_origin_is_moved_too(device):
    degrees = cloud(200, 0).double() * 2.0**-24 + torch.tensor([8.5, 49.0, 0.0])
    assert ops.farthest_point_sample(degrees[None].to(device), 30).tolist() == [samples(degrees, 30)]


def test_float64_beside_float32(device):
    coarse, fine = cloud(200, PLACES[0]).float(), cloud(200, PLACES[0])
    for points, centres in ((coarse, fine), (fine, coarse)):
        got = ops.ball_query(points[None].to(device), centres[None].to(device), RADIUS, K)
        assert got.tolist() == [balls(points.double(), centres.double())]


def test_a_cloud_around_the_origin_gives_what_float32_gives(device):
    points = torch.randn(2, 500, 3, device=device) + torch.tensor([3, -1, 0.5], device=device)
    assert all(map(torch.equal, ops.three_nn(points.double(), points.double()), ops.three_nn(points, points)))


def test_voxel_query(where):
    points = torch.cat([cloud(30, place) for place in PLACES])
    voxels = torch.tensor([[i // 30, 0, 0, 0] for i in range(90)])
    given = (points, points, voxels, torch.arange(90).view(3, 1, 1, 30))
    got = ops.voxel_query(*(tensor.to(where) for tensor in given), 30, RADIUS - 2**-20, K)
    assert got.tolist() == balls(points, points)


@pytest.mark.parametrize("layout", ["dense", "ragged"])
def test_relative_coordinates_and_their_gradients(device, layout):
    def grouped(points, centres):
        if layout == "dense":
            return ops.query_and_group(points, centres, 3.0, K).transpose(1, 2).flatten(0, 1)
        return ops.query_and_group(ow.Ragged.from_list(points), ow.Ragged.from_list(centres), 3.0, K).values

    leaves = [(torch.rand(3, n, 3, dtype=torch.float64) + PLACES[:, None]).to(device).requires_grad_() for n in (K, 2)]
    got, expected = grouped(*leaves), (leaves[0].mT[:, None] - leaves[1][..., None]).flatten(0, 1)
    assert torch.equal(got, expected)
    incoming = torch.randn_like(got)
    gradients = (torch.autograd.grad(out, leaves, incoming) for out in (got, expected))
    torch.testing.assert_close(*gradients, rtol=1e-12, atol=1e-12)


@pytest.mark.gpu
def test_a_graph_finds_the_origin_at_each_replay():
    static, later = cloud(500, PLACES[0])[None].cuda(), cloud(500, PLACES[1])
    got = replayed(lambda: ops.ball_query(static, static, RADIUS, K), static, later[None])
    assert got.tolist() == [balls(later, later)]


def test_kernels_compile():
    _origins._kernels.compile("find_origins", torch.float32, torch.int32, arch="sm_80")
    _origins._kernels.compile("move_points", torch.float64, torch.int64, arch="sm_90")
