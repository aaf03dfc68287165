"""knn and chamfer."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import opweld as ow
from opweld.ops import chamfer, knn, three_nn
from opweld.ops.neighbours import box_tree, distances, nearest

from .neighbour_cases import (
    CLOUDS,
    ROUTES,
    TARGETS,
    as_ragged,
    cloud_and_queries,
    nearest_by_sorting,
    ragged_batches,
    replayed,
    run,
    run_by,
)


def expected_both_ways(batch):
    return nearest_by_sorting([(b, a) for a, b in batch], 1)[0][:, 0], nearest_by_sorting(batch, 1)[0][:, 0]


def assert_same(results, want):
    for result, wanted in zip(results, want, strict=True):
        values = result.flatten(0, 1) if isinstance(result, torch.Tensor) else result.values
        torch.testing.assert_close(values.cpu(), wanted, rtol=0, atol=0)


def as_dense(batch):
    return tuple(torch.stack(side) for side in zip(*batch, strict=True))


def features(n, m, dims):
    """Whole numbers, so that ties are common, with some points that are not finite."""
    points, queries = torch.randint(4, (n, dims)).float(), torch.randint(4, (m, dims)).float()
    points[::2] += torch.rand(dims)
    points[1::9, -1], points[2::13, 0], queries[3::7, 0] = math.nan, math.inf, math.inf
    return points, queries


@pytest.mark.parametrize(("target", "route"), ROUTES)
@pytest.mark.parametrize("kind", CLOUDS)
def test_hard_clouds(target, route, kind):
    batch = [cloud_and_queries(kind, 1500, 70, seed) for seed in range(2)]
    assert_same(run_by(target, route, knn, *as_dense(batch), 14), nearest_by_sorting(batch, 14))
    assert_same(run_by(target, route, chamfer, *as_dense(batch)), expected_both_ways(batch))


@pytest.mark.parametrize(("target", "route"), ROUTES)
@settings(max_examples=15, deadline=None)
@given(batch=ragged_batches(700, 70), k=st.sampled_from([1, 2, 3, 13, 16]))
def test_ragged_batches(target, route, batch, k):
    assert_same(run_by(target, route, knn, *as_ragged(batch), k), nearest_by_sorting(batch, k))
    assert_same(run_by(target, route, chamfer, *as_ragged(batch)), expected_both_ways(batch))


@pytest.mark.parametrize(("target", "route"), ROUTES)
@pytest.mark.parametrize(
    "k", [*(pytest.param(k, marks=pytest.mark.long) for k in (4, 32, 33, 64, 65, 128, 200, 256, 257)), 600]
)
def test_any_k(target, route, k):
    batch = [cloud_and_queries("lattice", 1100, 9), cloud_and_queries("not finite", 500, 5)]
    assert_same(run_by(target, route, knn, *as_ragged(batch), k), nearest_by_sorting(batch, k))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dims", "k"), [(1, 14), (2, 1), (4, 14), (5, 1), (9, 300), (33, 14), (70, 14)])
def test_any_dimension(target, dims, k):
    batch = [features(300, 70, dims), features(0, 3, dims), features(7, 0, dims), features(129, 17, dims)]
    assert_same(run(target, knn, *as_ragged(batch), k), nearest_by_sorting(batch, k))
    assert_same(run(target, knn, *as_dense(batch[:1] * 2), k), nearest_by_sorting(batch[:1] * 2, k))
    assert_same(run(target, chamfer, *as_ragged(batch)), expected_both_ways(batch))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("k", [14, 300])
def test_few_queries_in_a_long_cloud(target, k):
    batch = [features(9000, 3, 6)]
    assert_same(run(target, knn, *as_dense(batch), k), nearest_by_sorting(batch, k))


@pytest.mark.parametrize("target", TARGETS)
def test_a_deep_tree_beside_a_shallow_one(target):
    batch = [cloud_and_queries("street", 18_000, 40), cloud_and_queries("lattice", 600, 9)]
    assert_same(run_by(target, "tree", knn, *as_ragged(batch), 14), nearest_by_sorting(batch, 14))
    assert_same(run_by(target, "tree", chamfer, *as_ragged(batch)), expected_both_ways(batch))


@pytest.mark.parametrize(("target", "route"), ROUTES)
@pytest.mark.parametrize("k", [3, 14])
def test_a_cloud_on_itself(target, route, k):
    clouds = [CLOUDS["not finite"](300, 0), CLOUDS["lattice"](0, 0), CLOUDS["lattice"](77, 0)]
    results = run_by(target, route, lambda x: knn(x, x, k), ow.Ragged.from_list(clouds))
    assert_same(results, nearest_by_sorting([(cloud, cloud) for cloud in clouds], k))


@pytest.mark.parametrize("n", [40_000, pytest.param(1_200_000, marks=pytest.mark.long)])
def test_large_clouds_match_scipy(device, n):
    a, b = CLOUDS["street"](n, 0), CLOUDS["room"](n // 2, 1)
    on_device = a[None].to(device)
    results = (knn(on_device, on_device, 14)[0][0], *(r[0] for r in chamfer(on_device, b[None].to(device))))
    wanted = (cKDTree(a).query(a, 14)[0], cKDTree(b).query(a[::50])[0], cKDTree(a).query(b[::50])[0])
    for result, step, want in zip(results, (1, 50, 50), wanted, strict=True):
        torch.testing.assert_close(result[::step].cpu().double(), torch.from_numpy(want) ** 2, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(("route", "dims"), [("chosen", 5), ("tree", 3)])
def test_checked_mode_finds_nothing(route, dims):
    batch = [features(600, 11, dims), features(0, 2, dims), features(33, 20, dims)]
    assert_same(run_by("checked", route, knn, *as_ragged(batch), 14), nearest_by_sorting(batch, 14))
    assert_same(run_by("checked", route, chamfer, *as_ragged(batch)), expected_both_ways(batch))


@pytest.mark.parametrize("dims", [2, 3])
def test_it_has_three_nns_bits_at_map_coordinates(device, dims):
    points, queries = (side[None, :, :dims].to(device).double() + 5e6 for side in cloud_and_queries("cube", 500, 30))
    expected = three_nn(*(torch.nn.functional.pad(side, (0, 3 - dims)) for side in (points, queries)))
    assert_same(knn(points, queries, 3), [result[0].cpu() for result in expected])
    assert torch.equal(chamfer(queries, points)[0], expected[0][..., 0])


@pytest.mark.parametrize(("b", "n", "q", "k"), [(2, 0, 1, 2), (0, 5, 5, 2), (2, 5, 0, 2), (2, 5, 5, 0)])
def test_empty_inputs(where, b, n, q, k):
    points, queries = (torch.zeros(b, rows, 3, device=where, requires_grad=True) for rows in (n, q))
    dist2, idx = knn(points, queries, k)
    assert torch.equal(dist2.cpu(), torch.full((b, q, k), math.inf))
    assert torch.equal(idx.cpu(), torch.full((b, q, k), -1, dtype=torch.int32))
    both = chamfer(points, queries)
    assert [side.shape for side in both] == [(b, n), (b, q)]
    for create_graph in (False, True):
        loss = dist2.sum() + both[0].sum() + both[1].sum()
        grads = torch.autograd.grad(loss, (points, queries), retain_graph=True, create_graph=create_graph)
        assert not grads[0].any() and not grads[1].any()


def losses(points, queries):
    """Ours and torch's, for a list of clouds on each side."""
    ragged = len({len(cloud) for cloud in points}) > 1
    p, q = ((ow.Ragged.from_list if ragged else torch.stack)(side) for side in (points, queries))
    ours = [result.values if ragged else result for result in (knn(p, q, 2)[0], *chamfer(p, q))]
    pairs = [(b[:, None] - a[None]).square().sum(-1) for a, b in zip(points, queries, strict=True)]
    theirs = [part for d in pairs for part in (d.topk(2, largest=False)[0], d.min(0)[0], d.min(1)[0])]
    return [sum(part.float().sin().sum() for part in parts) for parts in (ours, theirs)]


@pytest.mark.parametrize(
    ("lengths", "dims", "dtype"),
    [((30, 30), 3, torch.float32), ((9, 40), 5, torch.float64), ((9, 40), 2, torch.float32)],
)
def test_gradients_of_two_orders(where, lengths, dims, dtype):
    clouds = [torch.rand(n, dims, dtype=dtype, device=where, requires_grad=True) for n in (*lengths, 20, 20)]
    results = []
    for loss in losses(clouds[:2], clouds[2:]):
        first = torch.autograd.grad(loss, clouds, retain_graph=True)
        again = torch.autograd.grad(loss, clouds, create_graph=True)
        results.append((first, again, torch.autograd.grad(sum(grad.square().sum() for grad in again), clouds)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("create_graph", [False, True])
def test_points_that_are_not_finite_get_and_give_no_gradient(where, create_graph):
    points = torch.tensor([[[math.nan, 0, 0], [1, 0, 0]]], device=where, requires_grad=True)
    queries = torch.tensor([[[3, 0, 0], [math.inf, 0, 0]]], device=where, requires_grad=True)
    grads = torch.autograd.grad(knn(points, queries, 2)[0].square().sum(), (points, queries), create_graph=create_graph)
    assert [grad[0, :, 0].tolist() for grad in grads] == [[0, -32], [32, 0]]


def test_halves_are_measured_in_float32(device):
    points, queries = (side.half() for side in cloud_and_queries("cube", 200, 30))
    leaf = points[None].to(device).requires_grad_()
    results = knn(leaf, queries[None].to(device), 3)
    assert_same(results, nearest_by_sorting([(points.float(), queries.float())], 3))
    assert torch.autograd.grad(results[0].sum(), leaf)[0].dtype == torch.float16


CLOUD = torch.zeros(1, 4, 3)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((CLOUD, CLOUD, -1), ValueError, "k must be between"),
        ((CLOUD, CLOUD, 2.0), TypeError, "k must be an int"),
        ((CLOUD, CLOUD.long(), 2), TypeError, "queries must have a floating dtype"),
        ((CLOUD.tolist(), CLOUD, 2), TypeError, "points must be a tensor"),
        ((CLOUD, ow.Ragged.from_list([CLOUD[0]]), 2), TypeError, "queries is ragged"),
        ((CLOUD, CLOUD[..., :2], 2), (ValueError, RuntimeError), "queries"),
        ((CLOUD[0], CLOUD[0], 2), (ValueError, RuntimeError), "points"),
        ((CLOUD[0, :, :2], CLOUD[0, :, :2], 2), ValueError, r"got shape \[4, 2\]"),
        ((CLOUD[..., :2], torch.zeros(2, 4, 2), 2), ValueError, r"got \[2, 4, 2\]"),
        ((CLOUD[..., :0], CLOUD[..., :0], 2), ValueError, "D >= 1"),
        ((CLOUD, CLOUD.expand(2, 4, 3), 2), (ValueError, RuntimeError), "queries"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        knn(*arguments)


@pytest.mark.parametrize("ragged", [False, True])
def test_torch_compile(device, ragged):
    def loss(a, b):
        parts = (knn(a, b, 3)[0], *chamfer(a, b))
        return sum((part.values if ragged else part).sum() for part in parts)

    leaves = [torch.rand((n, 3) if ragged else (2, n, 3), device=device, requires_grad=True) for n in (30, 20)]
    clouds = [ow.Ragged.from_counts(leaf, [10, len(leaf) - 10]) if ragged else leaf for leaf in leaves]
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    grads = [torch.autograd.grad(way(*clouds), leaves) for way in (compiled, loss)]
    torch.testing.assert_close(*grads)


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "dims"), [(500, 3), (20_000, 3), (20_000, 7)])
def test_cuda_graph(n, dims):
    batch = [features(n, 1000, dims)]
    buffer, queries = torch.zeros(1, n, dims, device="cuda"), batch[0][1][None].cuda()
    results = replayed(lambda: (*knn(buffer, queries, 14), *chamfer(buffer, queries)), buffer, batch[0][0])
    assert_same(results, (*nearest_by_sorting(batch, 14), *expected_both_ways(batch)))


@pytest.mark.parametrize("arch", [pytest.param("sm_80", marks=pytest.mark.long), "sm_90"])
def test_kernels_compile(arch):
    for module, *kernel in [
        (nearest._few, "scan_clouds", 3, torch.int64),
        (nearest._few, "search_boxes", 3, torch.int64),
        (nearest._few, "search_both_ways"),
        (nearest._many, "search_by_warps", 1),
        (nearest._tiled, "scan_tiles", 1),
        (nearest._tiled, "merge_parts", 1),
        (box_tree._kernels, "cut_large", torch.int64),
        (box_tree._kernels, "cut_small", torch.int64),
        (distances._kernels, "spread_gradients", torch.float32),
    ]:
        assert not any(build.spill_bytes for build in module.compile(*kernel, arch=arch))
