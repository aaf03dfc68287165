"""Sampling and ball query in any dimension, and their further arguments, against brute force."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.ops import ball_query, farthest_point_sample, gather_points, query_and_group
from opweld.ops._clouds import Clouds
from opweld.ops.neighbours import ball_query as balls
from opweld.ops.sampling import sampling

from .neighbour_cases import TARGETS, device_of, replayed, running_on


def squared_distances(points, centre):
    """The second axis, then the first, then the rest: each a fused multiply-add, done in float64 and rounded."""
    with np.errstate(all="ignore"):
        differences, total = (points - centre).astype(np.float64).T, np.zeros(len(points), np.float32)
        for axis in [1, 0, *range(2, len(centre))] if len(centre) > 1 else [0]:
            total = (differences[axis] ** 2 + total).astype(np.float32)
        return total


def samples(cloud, m, start=0):
    points, picks = cloud.numpy(), []
    nearest = np.where(np.isfinite(points).all(1), np.inf, -1).astype(np.float32)
    while len(picks) < m and (nearest >= 0).any():
        picks.append(start if not picks and nearest[start] >= 0 else int(nearest.argmax()))
        nearest = np.fmin(nearest, squared_distances(points, points[picks[-1]]))
        nearest[picks[-1]] = -1
    return picks + [-1] * (m - len(picks))


def hits(cloud, centres, radius, k, pad):
    limit = np.float32(radius) ** 2
    rows = [np.flatnonzero(squared_distances(cloud.numpy(), c) < limit)[:k].tolist() for c in centres.numpy()]
    return [(row + (row[:1] if row and pad == "first" else [-1]) * k)[:k] for row in rows]


def spoiled(cloud):
    cloud[::7, -1], cloud[3::11, 0], cloud[5::13, cloud.shape[1] // 2] = math.nan, math.inf, 3e38
    return cloud


KINDS = {
    "cube": lambda n, dims: torch.rand(n, dims),
    "lattice": lambda n, dims: torch.randint(3, (n, dims)) / 2,
    "duplicates": lambda n, dims: torch.rand(n, dims)[torch.arange(n) % (n // 9 + 1)],
    "last axis alone": lambda n, dims: torch.nn.functional.pad(torch.rand(n, 1) * 9, (dims - 1, 0)),
    "not finite": lambda n, dims: spoiled(torch.rand(n, dims)),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_target = pytest.mark.parametrize("target", TARGETS)


@pytest.fixture
def where(request, target, dims):
    """A device, with each implementation in turn. Each emulated kernel is a build, so most are for long runs."""
    if target == "emulated" and dims not in (5, 19) and not request.config.getoption("--long"):
        pytest.skip("long: run with --long")
    with running_on(target):
        yield device_of(target)


def radius_for(dims):
    """Some balls are full and some are not. It is the distance between some points of the lattice."""
    return {1: 0.5, 2: 0.5, 3: 0.5, 4: 0.5, 6: 0.5, 19: 1.5}.get(dims, math.sqrt(dims / 8))


@each_kind
@pytest.mark.parametrize(("dims", "n", "m"), [(1, 90, 99), (2, 300, 60), (4, 40, 45), (5, 2300, 150), (18, 700, 60)])
@each_target
def test_sampling_in_any_dimension(where, kind, dims, n, m):
    cloud = KINDS[kind](n, dims)
    assert farthest_point_sample(cloud[None].to(where), m).tolist() == [samples(cloud, m)]


@pytest.mark.parametrize("dims", [3, 6])
@pytest.mark.parametrize(("n", "m"), [(200, 210), (700, 150), (2500, 150)])
@each_target
def test_a_first_index_for_each_cloud(where, dims, n, m):
    batch, start = torch.stack([KINDS[kind](n, dims) for kind in ("lattice", "not finite")]), [n - 1, 14]
    expected = [samples(cloud, m, first) for cloud, first in zip(batch, start, strict=True)]
    assert farthest_point_sample(batch.to(where), m, start).tolist() == expected


@pytest.mark.parametrize("spell", [list, tuple, np.array, torch.tensor, lambda each: torch.tensor(each).int()])
def test_the_ways_to_give_numbers(device, spell):
    batch = torch.rand(3, 20, 3)
    got = farthest_point_sample(batch.to(device), spell([2, 0, 22]), start=spell([5, 6, 7]))
    assert got.dtype == torch.int32 and got.tolist() == [samples(batch[0], 2, 5), [], samples(batch[2], 22, 7)]
    for one in (4, np.int64(4), torch.tensor(4)):
        assert farthest_point_sample(batch.to(device), 3, one).tolist() == [samples(cloud, 3, 4) for cloud in batch]


@pytest.mark.parametrize("target", ["cpu", pytest.param("emulated", marks=pytest.mark.long), TARGETS[2]])
@settings(max_examples=25)
@given(
    dims=st.sampled_from([1, 2, 3, 4, 9]),
    clouds=st.lists(
        st.tuples(st.sampled_from(list(KINDS)), st.integers(0, 3) | st.integers(0, 900), st.integers(0, 90)), max_size=3
    ),
    pad=st.sampled_from(["first", "none"]),
)
def test_any_ragged_batch(target, dims, clouds, pad):
    counts, clouds = [m for _, _, m in clouds], [KINDS[kind](n, dims) for kind, n, _ in clouds]
    start = [m * 7 % max(len(cloud), 1) for cloud, m in zip(clouds, counts, strict=True)]
    centres = [torch.cat([cloud[:m:2], torch.rand(m // 8, dims)]) for cloud, m in zip(clouds, counts, strict=True)]
    expected = list(map(samples, clouds, counts, start))
    rows = [hits(*pair, radius_for(dims), 9, pad) for pair in zip(clouds, centres, strict=True)]
    points, queries = (
        ow.Ragged.from_counts(torch.cat([torch.empty(0, dims), *side]), list(map(len, side))).to(device_of(target))
        for side in (clouds, centres)
    )
    with running_on(target):
        assert farthest_point_sample(points, counts, start).tolist() == expected
        assert ball_query(points, queries, radius_for(dims), 9, pad).tolist() == rows


@each_kind
@pytest.mark.parametrize(("dims", "n"), [(1, 70), (2, 2500), (3, 2500), (4, 300), (6, 2500), (19, 600)])
@each_target
def test_ball_query_in_any_dimension(where, kind, dims, n):
    cloud = KINDS[kind](n, dims)
    centres, radius = torch.cat([cloud[:30], torch.rand(7, dims) * 1.5]), radius_for(dims)
    for pad in ("first", "none"):
        got = ball_query(cloud[None].to(where), centres[None].to(where), radius, 40, pad=pad)
        assert got.tolist() == [hits(cloud, centres, radius, 40, pad)]


@pytest.mark.parametrize("dims", [2, 5])
def test_float64_far_from_the_origin(device, dims):
    near = torch.randint(64, (200, dims)) / 64
    far = (near.double() + 5e9 * torch.arange(1, dims + 1))[None].to(device)
    assert farthest_point_sample(far, 30, 3).tolist() == [samples(near, 30, 3)]
    assert ball_query(far, far, 0.5, 8).tolist() == [hits(near, near, 0.5, 8, "first")]


@pytest.mark.long
@pytest.mark.parametrize("lengths", [(2100, 0), (300, 0, 1, 45, 9000)])
def test_checked_mode_finds_nothing(lengths):
    clouds = [KINDS["not finite"](n, 7) for n in lengths]
    points, centres = ow.Ragged.from_list(clouds), ow.Ragged.from_list([cloud[:9] for cloud in clouds])
    with ow.checked():
        idx, rows = farthest_point_sample(points, [20] * len(clouds), 0), ball_query(points, centres, 0.7, 5, "none")
    assert idx.tolist() == [samples(cloud, 20) for cloud in clouds]
    assert rows.tolist() == [hits(cloud, cloud[:9], 0.7, 5, "none") for cloud in clouds]


@pytest.mark.long
def test_checked_mode_finds_nothing_in_the_grids():
    clouds = [KINDS["not finite"](n, 5) for n in (3000, 0, 4000)]
    points, centres = ow.Ragged.from_list(clouds), ow.Ragged.from_list([cloud[:9] for cloud in clouds])
    with ow.checked():
        rows = ball_query(points, centres, 0.3, 5)
    assert rows.tolist() == [hits(cloud, cloud[:9], 0.3, 5, "first") for cloud in clouds]


@each_target
@pytest.mark.parametrize("dims", [2000])
def test_points_too_long_for_shared_memory(where, dims):
    cloud = torch.rand(40, dims)
    assert farthest_point_sample(cloud[None].to(where), 9).tolist() == [samples(cloud, 9)]


@pytest.mark.long
def test_a_wide_team(monkeypatch):
    """An emulated GPU is too small for it."""
    gpu = dataclasses.replace(ow.device_info(torch.empty(0)), multiprocessors=70)
    monkeypatch.setattr(ow, "device_info", lambda tensor: gpu)
    cloud = torch.rand(40_000, 8)
    with ow.emulate():  # not through the op, whose record would outlive the patch
        sampling.sample_into(Clouds.of(cloud[None]), idx := torch.empty(1, 100, dtype=torch.int32))
    assert idx.tolist() == [samples(cloud, 100)]


def test_ragged_points_are_gathered_by_dense_samples(device):
    clouds = [torch.rand(n, 4) for n in (9, 0, 2)]
    points = ow.Ragged.from_list(clouds).to(device)
    points.values.requires_grad_()
    picked = gather_points(points, farthest_point_sample(points, 3))
    assert picked.tolist() == [torch.cat([cloud, torch.zeros(1, 4)])[samples(cloud, 3)].tolist() for cloud in clouds]
    picked.values.sum().backward()
    assert points.values.grad.sum() == 5 * 4


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"start": 4}, IndexError, "start 4 is out of range"),
        ({"start": [0, -1]}, IndexError, "start -1 is out of range"),
        ({"start": torch.tensor([0, 2**32])}, IndexError, "start 4294967296 is out of range for cloud 1"),
        ({"start": [0]}, ValueError, "start must have a number for each of 2 clouds"),
        ({"start": 0.5}, TypeError, "start must hold integers"),
        ({"start": torch.zeros(2)}, TypeError, "start must hold integers"),
        ({"m": [1, -2]}, ValueError, "zero or more, got -2"),
        ({"m": [1, 2, 3]}, ValueError, "m must have a number for each of 2 clouds"),
        ({"m": torch.ones(2)}, TypeError, "m must hold integers"),
        ({"m": [2**31, 1]}, ValueError, "may add up to"),
        ({"m": [1, 1], "points": torch.zeros(2, 3)}, ValueError, "points must be"),
    ],
)
def test_bad_arguments_are_named(change, error, words):
    with pytest.raises(error, match=f"farthest_point_sample.*{words}"):
        farthest_point_sample(**{"points": torch.zeros(2, 4, 3), "m": 2} | change)


@pytest.mark.long
def test_the_cuda_source_asserts_that_a_start_is_in_range():
    with ow.emulate(), pytest.raises(ow.KernelError, match="start is out of range"):
        farthest_point_sample(torch.zeros(2, 4, 3), 2, torch.tensor([0, 4]))


def test_query_and_group_keeps_to_three_dimensions():
    with pytest.raises(ValueError, match="points"):
        query_and_group(torch.zeros(1, 4, 5), torch.zeros(1, 2, 5), 1.0, 2)


def sample_and_query(points, m, start):
    idx = farthest_point_sample(points, m, start)
    return idx, ball_query(points, gather_points(points, idx), 0.6, 4, pad="none")


@pytest.mark.parametrize("m", [3, [4, 2], torch.tensor([4, 2])], ids=["one", "list", "tensor"])
def test_torch_compile(device, m):
    points = ow.Ragged.from_list([torch.rand(30, 5), torch.rand(9, 5)]).to(device)
    given = (points, m.to(device) if torch.is_tensor(m) else m, torch.tensor([3, 8], device=device))
    got = torch.compile(sample_and_query, fullgraph=True, backend="aot_eager")(*given)
    assert [each.tolist() for each in got] == [each.tolist() for each in sample_and_query(*given)]


class SamplesBySize(torch.nn.Module):
    def forward(self, points):
        n = points.shape[1]
        counted = farthest_point_sample(points, [n // 4, 3], [0, n // 2])
        return farthest_point_sample(points, n // 4, n - 1), counted.values, counted.offsets


def test_numbers_computed_from_a_size_stay_symbolic():
    model, example, other = SamplesBySize(), torch.rand(2, 50, 3), torch.rand(2, 9, 3)
    exported = torch.export.export(model, (example,), dynamic_shapes=({1: torch.export.Dim.DYNAMIC},))
    for traced in (exported.module(), torch.compile(model, fullgraph=True, dynamic=True, backend="eager")):
        torch.testing.assert_close(traced(other), model(other))


@pytest.mark.gpu
@pytest.mark.parametrize("dims", [2, 3, 5, 19])
@pytest.mark.parametrize(("m", "start"), [(50, 7), ([40, 9], [3, 8])])
def test_cuda_graph(dims, m, start):
    static, batch = torch.zeros(9000, dims, device="cuda"), (torch.arange(9000, device="cuda") >= 6000).long()
    later = torch.rand(9000, dims)
    got = replayed(lambda: sample_and_query(ow.Ragged.from_batch(static, batch, 2), m, start), static, later)
    expected = sample_and_query(ow.Ragged.from_counts(later, [6000, 3000]), m, start)
    assert [each.tolist() for each in got] == [each.tolist() for each in expected]


@pytest.mark.gpu
@each_kind
@pytest.mark.parametrize(
    ("clouds", "n", "dims", "m"),
    [(1, 150_000, 4, 900), (1, 200_000, 40, 50), (3, 9000, 6, 2000), (32, 1024, 64, 300), (300, 600, 9, 99)],
)
def test_the_gpu_equals_the_cpu_at_size(kind, clouds, n, dims, m):
    batch = torch.stack([KINDS[kind](n, dims) for _ in range(clouds)])
    ragged = ow.Ragged.from_list([cloud[: n // (1 + i % 5)] for i, cloud in enumerate(batch)])
    for points in (batch, ragged):
        assert torch.equal(farthest_point_sample(points.cuda(), m, 5).cpu(), farthest_point_sample(points, m, 5))
    rest = (radius_for(dims) * 0.7, 24)
    got = ball_query(batch.cuda(), batch[:, :m].cuda(), *rest)
    assert torch.equal(got.cpu(), ball_query(batch, batch[:, :m], *rest))


@pytest.mark.long
def test_kernels_compile():
    sampling._wide_kernels.compile("sample_wide", True, True, arch="sm_80")
    balls._kernels.compile("scan_wide", torch.int64, 4, arch="sm_80")
    balls._kernels.compile("search_grids", torch.int64, False, True, arch="sm_90")
