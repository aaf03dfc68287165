import functools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.ops import ball_query
from opweld.ops._clouds import Clouds
from opweld.ops.neighbours import ball_query as module

from .neighbour_cases import (
    CLOUDS,
    SCANS,
    TARGETS,
    as_ragged,
    cloud_and_queries,
    device_of,
    on_x_axis,
    ragged_batches,
    replayed,
    run,
    running_on,
    shared_reference,
    squared_distances,
)


def expected(points, centres, radius, k):
    rows = torch.full((len(centres), k), -1, dtype=torch.int32)
    for row, inside in zip(rows, squared_distances(points, centres) < torch.tensor(radius).square(), strict=True):
        hits = inside.nonzero().flatten()[:k]
        if len(hits):
            row[:] = hits[0]
            row[: len(hits)] = hits
    return rows


@functools.cache
def scan_case(shared, name, radius, k):
    reference = shared_reference(shared)
    points = reference.load_cloud(shared / "data" / name)
    centres = points[:: len(points) // 100].copy()
    centres[::4, 2] += 0.5
    rows = reference.ball_query(points, centres, radius, k, empty=-1)
    rows[rows[:, 0] < 0] = -1
    return torch.from_numpy(points), torch.from_numpy(centres), torch.from_numpy(rows)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SCANS)
@pytest.mark.parametrize(("radius", "k"), [(0.4, 16), (0.8, 32)])
def test_real_scans_match_the_reference(shared, target, name, radius, k):
    points, centres, rows = scan_case(shared, name, radius, k)
    assert torch.equal(run(target, ball_query, points[None], centres[None], radius, k)[0], rows)


@functools.cache
def hard_case(kind, n, radius, k):
    batch = [cloud_and_queries(kind, n, 37, seed) for seed in range(2)]
    points, centres = (torch.stack(side) for side in zip(*batch, strict=True))
    return points, centres, torch.stack([expected(*member, radius, k) for member in batch])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize("n", [1000, 1500, 9000])
def test_hard_clouds(target, kind, n):
    for radius, k in [(5e-22 if kind == "tiny" else 0.5, 16), (1.0, 70)]:
        points, centres, want = hard_case(kind, n, radius, k)
        assert torch.equal(run(target, ball_query, points, centres, radius, k), want)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=20, deadline=None)
@given(
    batch=ragged_batches(5000, 40),
    radius=st.sampled_from([0.0, 1e-30, 0.1, 0.6, 1.0, 2.0, 1e25, math.inf]),
    k=st.sampled_from([1, 5, 32, 33, 100]),
)
def test_ragged_batches(target, batch, radius, k):
    rows = run(target, ball_query, *as_ragged(batch), radius, k)
    assert [len(centres) for _, centres in batch] == rows.offsets.diff().tolist()
    assert torch.equal(rows.values, torch.cat([expected(*member, radius, k) for member in batch]))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("k", [3, 500])
def test_dense_rings_in_scan_order(target, k):
    turns = torch.linspace(0, 12 * math.pi, 20_000)
    points = torch.stack([turns.cos(), turns.sin(), turns / 30], 1)
    centres = points[::333] + torch.tensor([0.3, 0.0, 0.1])
    assert torch.equal(
        run(target, ball_query, points[None], centres[None], 0.4, k)[0], expected(points, centres, 0.4, k)
    )


@pytest.mark.parametrize("n", [1300, 7000])
def test_checked_mode_finds_nothing(n):
    batch = [
        cloud_and_queries("not finite", n, 21),
        cloud_and_queries("cube", 0, 2),
        cloud_and_queries("flat", n, 20),
    ]
    rows = run("checked", ball_query, *as_ragged(batch), 1.5, 40)
    assert torch.equal(rows.values, torch.cat([expected(*member, 1.5, 40) for member in batch]))


@pytest.fixture
def boxed(monkeypatch):
    """Buckets get boxes, as they do in clouds too large for the reference."""
    monkeypatch.setattr(module, "_plan_grids", module._plan_grids.__wrapped__)

    def query(points, centres, radius, k):
        """Not the op, which could replay a record from before a test's patches."""
        idx = centres.new_empty(*centres.shape[:2], k, dtype=torch.int32)
        module.ball_query_into(
            idx, Clouds.of(points), Clouds.of(centres), radius, k, marks=k, fitted=module.Fitted(longest_unboxed=0)
        )
        return idx

    return query


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("kind", CLOUDS)
def test_boxes_around_buckets_hide_no_hit(target, kind, boxed):
    points, centres = cloud_and_queries(kind, 5000, 100)
    for radius in (5e-22 if kind == "tiny" else 0.4, 1.01):
        assert torch.equal(
            run(target, boxed, points[None], centres[None], radius, 40)[0], expected(points, centres, radius, 40)
        )


@pytest.mark.parametrize("target", ["checked", TARGETS[2]])
def test_chunks_too_large_for_shared_memory(target, monkeypatch, boxed):
    monkeypatch.setattr(module, "_LEAST_CHUNK_BITS", 17)
    points, centres = cloud_and_queries("room", 5000, 20)
    assert torch.equal(run(target, boxed, points[None], centres[None], 0.7, 16)[0], expected(points, centres, 0.7, 16))


@pytest.mark.parametrize("target", TARGETS)
def test_the_lowest_indices_win_and_the_boundary_is_outside(target):
    points = on_x_axis(1.0, 0.9, 0.5, -0.3, 0.1, 0.0)
    rows = run(target, ball_query, points, on_x_axis(0.0, 1.6, 9.0, math.nan), 1.0, 3)
    assert rows.dtype == torch.int32
    assert rows.tolist() == [[[1, 2, 3], [0, 1, 0], [-1, -1, -1], [-1, -1, -1]]]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("b", "n", "m", "k"), [(1, 0, 1, 2), (0, 5, 5, 2), (2, 5, 0, 2), (2, 5, 3, 0)])
def test_empty_inputs(target, b, n, m, k):
    rows = run(target, ball_query, torch.zeros(b, n, 3), torch.zeros(b, m, 3), 1.0, k)
    assert torch.equal(rows, torch.full((b, m, k), -1, dtype=torch.int32))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("n", "marks"), [(300, 0), (300, 1), (7000, 1)])
def test_stacked_batches_leave_the_rest_of_an_empty_row_alone(target, n, marks):
    batch = [
        cloud_and_queries("street", n, 40),
        cloud_and_queries("cube", 0, 3),
        cloud_and_queries("room", n, 20),
    ]
    device = device_of(target)
    points, centres = (Clouds.stacked(r.values.to(device), r.offsets.diff().int().to(device)) for r in as_ragged(batch))
    rows = torch.full((63, 8), 77, dtype=torch.int32, device=device)
    with running_on(target):
        module.ball_query_into(rows, points, centres, 0.3, 8, marks=marks)
    want = torch.cat([expected(*member, 0.3, 8) for member in batch])
    want[want[:, 0] < 0, marks:] = 77
    assert torch.equal(rows.cpu(), want)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_floating_dtype_and_layout_is_computed_in_float32(device, dtype):
    points, centres = (side.to(dtype) for side in cloud_and_queries("cube", 500, 30))
    transposed = points.T.contiguous().to(device).requires_grad_().T
    rows = ball_query(transposed[None], centres[None].to(device), radius=1.0, k=8)
    assert torch.equal(rows[0].cpu(), expected(points.float(), centres.float(), 1.0, 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"radius": -1.0}, "radius must be zero or more"),
        ({"radius": math.nan}, "radius must be zero or more"),
        ({"k": -1}, r"\bk\b"),
        ({"points": torch.zeros(1, 4, 2)}, "points"),
        ({"pad": "last"}, 'pad must be "first" or "none"'),
        ({"points": torch.zeros(1, 4, 3, dtype=torch.int64)}, "floating dtype"),
        ({"points": [[0.0, 0.0, 0.0]]}, "must be a tensor"),
        ({"centres": torch.zeros(2, 4, 3)}, "centres"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"points": torch.zeros(1, 4, 3), "centres": torch.zeros(1, 2, 3), "radius": 1.0, "k": 2}
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        ball_query(**good | change)


def test_dense_and_ragged_do_not_mix():
    with pytest.raises(TypeError, match="points is ragged but centres is not"):
        ball_query(ow.Ragged.from_list([torch.zeros(4, 3)]), torch.zeros(1, 2, 3), 1.0, 2)


def test_torch_compile(device):
    points, centres = cloud_and_queries("cube", 3000, 30)
    compiled = torch.compile(lambda p, c: ball_query(p, c, 1.0, 8) + 1, fullgraph=True, backend="aot_eager")
    assert torch.equal(
        compiled(points[None].to(device), centres[None].to(device))[0].cpu(),
        expected(points, centres, 1.0, 8) + 1,
    )


@pytest.mark.gpu
@pytest.mark.parametrize("n", [500, 20_000])
def test_cuda_graph(n):
    points, centres = cloud_and_queries("room", n, 100)
    buffer, on_gpu = torch.zeros(1, n, 3, device="cuda"), centres[None].cuda()
    rows = replayed(lambda: ball_query(buffer, on_gpu, 0.5, 16), buffer, points)
    assert torch.equal(rows[0].cpu(), expected(points, centres, 0.5, 16))


@pytest.mark.parametrize("arch", [pytest.param("sm_80", marks=pytest.mark.long), "sm_90"])
def test_kernels_compile(arch):
    for kernel in [("scan_clouds", torch.int64), ("build_grids", True, True), ("search_grids", torch.int32, True)]:
        module._kernels.compile(*kernel, arch=arch)
