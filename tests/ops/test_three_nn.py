import functools
import math

import pytest
import torch
from hypothesis import given, settings

from opweld.ops import three_nn
from opweld.ops._clouds import Clouds
from opweld.ops.neighbours import three_nn as module

from .neighbour_cases import (
    CLOUDS,
    ROUTES,
    SCANS,
    TARGETS,
    as_ragged,
    cloud_and_queries,
    device_of,
    nearest_by_sorting,
    on_x_axis,
    ragged_batches,
    replayed,
    run,
    run_by,
    shared_reference,
)


def search(target, route, *args, op=three_nn):
    return run_by(target, route, op, *args)


def expected(batch):
    return nearest_by_sorting(batch, 3)


def assert_same(results, want):
    for result, wanted in zip(results, want, strict=True):
        values = result if isinstance(result, torch.Tensor) else result.values
        torch.testing.assert_close(values.reshape(-1, 3).cpu(), wanted, rtol=0, atol=0)


@functools.cache
def scan_case(shared, name):
    reference = shared_reference(shared)
    cloud = reference.load_cloud(shared / "data" / name)
    points, queries = cloud[:: len(cloud) // 4096].copy(), cloud[3 :: len(cloud) // 500].copy()
    return [torch.from_numpy(array) for array in (points, queries, *reference.three_nn(points, queries))]


@pytest.mark.parametrize(("target", "route"), ROUTES)
@pytest.mark.parametrize("name", SCANS)
def test_real_scans_match_the_reference(shared, target, route, name):
    points, queries, *want = scan_case(shared, name)
    assert_same(search(target, route, points[None], queries[None]), want)


@functools.cache
def hard_case(kind):
    batch = [cloud_and_queries(kind, 4500, 90, seed) for seed in range(2)]
    return [torch.stack(side) for side in zip(*batch, strict=True)], expected(batch)


@pytest.mark.parametrize(("target", "route"), ROUTES)
@pytest.mark.parametrize("kind", CLOUDS)
def test_hard_clouds(target, route, kind):
    given, want = hard_case(kind)
    assert_same(search(target, route, *given), want)


@pytest.mark.parametrize(("target", "route"), ROUTES)
@settings(max_examples=20, deadline=None)
@given(batch=ragged_batches(1200, 70))
def test_ragged_batches(target, route, batch):
    results = search(target, route, *as_ragged(batch))
    assert all(result.offsets.diff().tolist() == [len(queries) for _, queries in batch] for result in results)
    assert_same(results, expected(batch))


@pytest.mark.parametrize("target", TARGETS)
def test_a_cloud_that_takes_several_passes_to_cut(target):
    batch = [
        cloud_and_queries(*member) for member in [("room", 66_000, 70), ("lattice", 600, 9), ("outliers", 4097, 70)]
    ]
    assert_same(search(target, "tree", *as_ragged(batch)), expected(batch))


@pytest.mark.parametrize("target", TARGETS[1:])
def test_large_clouds_among_many_small_ones(target):
    batch = [cloud_and_queries("cube", 5000 if i % 31 == 2 else i, 3, seed=i) for i in range(40)]
    assert_same(search(target, "tree", *as_ragged(batch)), expected(batch))


def test_more_queries_than_the_cpu_takes_at_once():
    batch = [cloud_and_queries("not finite", 50, 70_000)]
    assert_same(three_nn(*as_ragged(batch)), expected(batch))


@pytest.mark.parametrize(("route", "n"), [("chosen", 300), ("tree", 16_500)])
def test_checked_mode_finds_nothing(route, n):
    batch = [
        cloud_and_queries("not finite", n, 21),
        cloud_and_queries("cube", 0, 2),
        cloud_and_queries("flat", 33, 20),
    ]
    assert_same(search("checked", route, *as_ragged(batch)), expected(batch))


@pytest.mark.parametrize(("target", "route"), ROUTES)
def test_ties_and_missing_neighbours(target, route):
    dist2, idx = search(target, route, on_x_axis(2.0, 1.0, -1.0, 1.0, -1.0), on_x_axis(0.0, math.nan))
    assert dist2.tolist() == [[[1, 1, 1], [math.inf] * 3]]
    assert idx.tolist() == [[[1, 2, 3], [-1] * 3]]
    dist2, idx = search(target, route, on_x_axis(math.inf, 3.0), on_x_axis(1.0))
    assert dist2.tolist() == [[[4, math.inf, math.inf]]]
    assert idx.tolist() == [[[1, -1, -1]]]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("b", "n", "q"), [(2, 0, 1), (0, 5, 5), (2, 5, 0)])
def test_empty_inputs(target, b, n, q):
    dist2, idx = run(target, three_nn, torch.zeros(b, n, 3), torch.zeros(b, q, 3))
    assert torch.equal(dist2, torch.full((b, q, 3), math.inf))
    assert torch.equal(idx, torch.full((b, q, 3), -1, dtype=torch.int32))


@pytest.mark.parametrize(("target", "route"), [ROUTES[0], ROUTES[1], *ROUTES[3:]])
def test_stacked_batches_with_global_indices(target, route):
    batch = [
        cloud_and_queries("street", 700, 70),
        cloud_and_queries("cube", 2, 3),
        cloud_and_queries("room", 90, 20),
    ]

    def into(*sides):
        dist2, idx = (torch.empty(93, 3, dtype=t, device=device_of(target)) for t in (torch.float32, torch.int32))
        stacks = (Clouds.stacked(side.values, side.offsets.diff().int()) for side in sides)
        module.three_nn_into(dist2, idx, *stacks, missing=0, global_indices=True)
        return dist2, idx

    dist2, idx = expected(batch)
    first_rows = torch.tensor([0] * 70 + [700] * 3 + [702] * 20, dtype=torch.int32)
    assert_same(search(target, route, *as_ragged(batch), op=into), (dist2, idx.clamp(min=0) + first_rows[:, None]))


def test_other_dtypes_are_computed_in_float32(device):
    points, queries = cloud_and_queries("cube", 500, 30)
    results = three_nn(points[None].to(device, torch.float64).requires_grad_(), queries[None].to(device, torch.float16))
    assert_same(results, expected([(points, queries.half().float())]))


def test_batches_of_different_lengths_are_refused():
    with pytest.raises((ValueError, RuntimeError), match="queries"):
        three_nn(torch.zeros(1, 4, 3), torch.zeros(2, 4, 3))


def test_torch_compile(device):
    points, queries = cloud_and_queries("cube", 300, 30)
    compiled = torch.compile(three_nn, fullgraph=True, backend="aot_eager")
    assert_same(compiled(points[None].to(device), queries[None].to(device)), expected([(points, queries)]))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [500, 20_000])
def test_cuda_graph(n):
    points, queries = cloud_and_queries("room", n, 100)
    buffer, on_gpu = torch.zeros(1, n, 3, device="cuda"), queries[None].cuda()
    assert_same(replayed(lambda: three_nn(buffer, on_gpu), buffer, points), expected([(points, queries)]))
