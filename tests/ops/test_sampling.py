import dataclasses
import hashlib
import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.cli import scenes
from opweld.cli.bench.harness import cpu_threads
from opweld.ops import farthest_point_sample
from opweld.ops._clouds import Clouds
from opweld.ops.sampling import plan, sampling
from opweld.ops.sampling.sampling import OPENPCDET_BATCH, OPENPCDET_STACK, POINTNET2_OPS, sample_into

# Clouds, points and samples: on a GPU of 132 multiprocessors, one case for each shape of each kernel.
GPU_SIZES = [
    *[(1, 210_000, 3000), (1, 40_000, 40_000), (5, 9000, 3000), (20, 3000, 700)],
    *[(70, 8200, 500), (70, 3000, 700), (140, 700, 300)],
    *[(300, 200, 64), (9, 500, 500), (300, 600, 200), (3, 1000, 99), (3, 2000, 99), (3, 4000, 99)],
]
SCANS = ["kitti_000000.bin", "kitti_000001.bin", "kitti_000008_fov.bin", "nuscenes_sweep.pcd.bin"]


def squared_distance(points, centre):
    """Two fused multiply-adds in float32, each done in float64 and rounded."""
    with np.errstate(all="ignore"):
        dx, dy, dz = (points - centre).astype(np.float64).T
        return (dz * dz + (dx * dx + (dy * dy).astype(np.float32)).astype(np.float32)).astype(np.float32)


def reference(cloud, m):
    points = cloud.numpy()
    nearest = np.where(np.isfinite(points).all(1), np.inf, -1).astype(np.float32)
    picks = []
    while len(picks) < m and (nearest >= 0).any():
        picks.append(int(nearest.argmax()))
        nearest = np.fmin(nearest, squared_distance(points, points[picks[-1]]))
        nearest[picks[-1]] = -1
    return picks + [-1] * (m - len(picks))


def original(cloud, m, lanes, nearest, skip_origin=False):
    """The indices and final distances of a block of `lanes` threads that reduces by halves."""
    points, nearest = cloud.numpy(), nearest.numpy().copy()
    bits = lanes.bit_length() - 1
    order = np.array(sorted(range(len(points)), key=lambda k: (f"{k % lanes:0{bits}b}"[::-1], k)), int)
    if skip_origin:
        order = order[squared_distance(points[order], np.zeros(3, np.float32)).astype(np.float64) > 1e-3]
    picks = [0][:m]
    while len(picks) < m and len(order):
        nearest[order] = np.minimum(nearest[order], squared_distance(points[order], points[picks[-1]]))
        picks.append(int(order[nearest[order].argmax()]))
    return picks + [0] * (m - len(picks)), nearest.tolist()


def on_axis(xs):
    return torch.nn.functional.pad(torch.as_tensor(xs, dtype=torch.float32)[:, None], (0, 2))


def spoiled(cloud):
    cloud[::7, 1], cloud[3::11, 0], cloud[5::13, 2] = math.nan, math.inf, -math.inf
    return cloud


def with_outliers(cloud):
    cloud[2::50] *= 10.0 ** (torch.arange(len(cloud[2::50]))[:, None] * 9 % 39)
    return cloud


def lattice(n, seed):
    side, i = math.ceil(n ** (1 / 3)) or 1, torch.arange(n)
    return torch.stack([i % side, i // side % side, i // side**2], 1).float()


KINDS = {
    "cube": scenes.cube,
    "room": scenes.room,
    "lattice": lattice,
    "duplicates": lambda n, seed: scenes.cube(n, seed)[torch.arange(n) % (n // 9 + 1)],
    "one place": lambda n, seed: torch.ones(n, 3),
    "flat": lambda n, seed: scenes.cube(n, seed) * torch.tensor([1.0, 1.0, 0.0]),
    "collinear": lambda n, seed: on_axis(range(n)),
    "not finite": lambda n, seed: spoiled(scenes.cube(n, seed)),
    "outliers": lambda n, seed: with_outliers(scenes.cube(n, seed) - 0.5),
    "near a million": lambda n, seed: scenes.cube(n, seed) * 2 - 1e6,
    "subnormal distances": lambda n, seed: scenes.cube(n, seed) * 1e-21,
}


@pytest.mark.parametrize(
    ("xs", "m", "expected"),
    [
        ([0, 0.01, 0.03], 3, [0, 2, 1]),
        ([0, 1, 1], 3, [0, 1, 2]),
        ([0, 1], 4, [0, 1, -1, -1]),
        ([5], 2, [0, -1]),
        ([], 2, [-1, -1]),
        ([0, 1], 0, []),
        ([math.nan, math.inf, 1, 2, 7], 4, [2, 4, 3, -1]),
        ([math.nan], 1, [-1]),
        ([0, 3e38, -3e38, 1], 4, [0, 1, 2, 3]),
    ],
)
def test_small_cases(where, xs, m, expected):
    idx = farthest_point_sample(on_axis(xs)[None].to(where), m)
    assert idx.dtype == torch.int32
    assert idx.tolist() == [expected]


def test_four_million_points(device):
    points = on_axis(torch.arange(4_000_001))[None].to(device)
    assert farthest_point_sample(points, 3).tolist() == [[0, 4_000_000, 2_000_000]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "m"), [(250, 260), (600, 620), (2500, 900)])
def test_equals_the_reference(where, kind, n, m):
    cloud = KINDS[kind](n, 0)
    assert farthest_point_sample(cloud[None].to(where), m).tolist() == [reference(cloud, m)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_cloud_that_the_cpu_lowers_lazily(kind):
    cloud = KINDS[kind](70_000, 0)
    assert farthest_point_sample(cloud[None], 100).tolist() == [reference(cloud, 100)]


@pytest.mark.parametrize("dims", [3, 40])
@pytest.mark.parametrize("kind", ["room", "duplicates", "one place", "not finite", "outliers"])
def test_threads_that_share_a_cloud_change_nothing(kind, dims):
    cloud = KINDS[kind](200_000 if dims == 3 else 8000, 0)
    cloud = torch.cat([cloud, torch.rand(len(cloud), dims - 3) * (kind != "one place")], 1)
    with cpu_threads(1):
        expected = farthest_point_sample(cloud[None], 60)
    with cpu_threads(3):
        assert torch.equal(farthest_point_sample(cloud[None], 60), expected)


@pytest.mark.parametrize("kind", ["room", "lattice", "duplicates"])
def test_lazy_leaves_end_with_the_right_distances(kind):
    """Against the CUDA source: so many samples would take the reference too long."""
    batch = Clouds.of(KINDS[kind](51_000, 0)[None])

    def results():
        idx, nearest = torch.empty(1, 6000, dtype=torch.int32), torch.full((51_000,), 1e10)
        sample_into(batch, idx, POINTNET2_OPS, nearest=nearest)
        return idx.tolist(), nearest.tolist()

    lazily = results()
    with ow.emulate():
        assert results() == lazily


@pytest.mark.parametrize("kind", ["lattice", "one place", "not finite"])
def test_few_samples(where, kind):
    cloud = KINDS[kind](900, 0)
    cloud[90:] = cloud[7]
    assert farthest_point_sample(cloud[None].to(where), 120).tolist() == [reference(cloud, 120)]


@pytest.mark.parametrize("lengths", [(0, 1, 33, 700, 2), (512, 513, *range(0, 300, 30)), (7000, 0, 1, 2100)])
def test_ragged_batches(where, lengths):
    clouds = [scenes.room(n, seed) for seed, n in enumerate(lengths)]
    idx = farthest_point_sample(ow.Ragged.from_list(clouds).to(where), 200)
    assert idx.tolist() == [reference(cloud, 200) for cloud in clouds]


@settings(max_examples=40)
@given(
    clouds=st.lists(st.tuples(st.sampled_from(list(KINDS)), st.integers(0, 900)), min_size=1, max_size=3),
    m=st.integers(0, 250),
    seed=st.integers(0, 99),
)
def test_any_batch_on_every_implementation(clouds, m, seed):
    clouds = [KINDS[kind](n, seed) for kind, n in clouds]
    batch, expected = ow.Ragged.from_list(clouds), [reference(cloud, m) for cloud in clouds]
    assert farthest_point_sample(batch, m).tolist() == expected
    with ow.emulate():
        assert farthest_point_sample(batch, m).tolist() == expected
    if torch.cuda.is_available():
        assert farthest_point_sample(batch.to("cuda"), m).tolist() == expected


@pytest.mark.parametrize(("lengths", "m"), [((600, 0, 20), 30), ((600, 0, 45), 200), ((3000, 10), 200)])
def test_checked_mode_finds_nothing(lengths, m):
    clouds = [KINDS["not finite"](n, 0) for n in lengths]
    with ow.checked():
        idx = farthest_point_sample(ow.Ragged.from_list(clouds), m)
    assert idx.tolist() == [reference(cloud, m) for cloud in clouds]


def test_a_wide_team(monkeypatch):
    """An emulated GPU is too small for it."""
    gpu = dataclasses.replace(ow.device_info(torch.empty(0)), multiprocessors=41)
    monkeypatch.setattr(ow, "device_info", lambda tensor: gpu)
    cloud = scenes.room(24_000)
    with ow.emulate():  # not through the op, whose record would outlive the patch
        sample_into(Clouds.of(cloud[None]), idx := torch.empty(1, 400, dtype=torch.int32))
    assert idx.tolist() == [reference(cloud, 400)]


def test_a_cloud_too_long_for_shared_memory(where):
    clouds = [scenes.cube(n) for n in (3, 20_000, *[1] * 15)]
    idx = farthest_point_sample(ow.Ragged.from_list(clouds).to(where), 40)
    assert idx.tolist() == [reference(cloud, 40) for cloud in clouds]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_coordinates_are_computed_in_float32(device, dtype):
    cloud = scenes.room(500).to(dtype)
    strided = cloud.T.contiguous().T.to(device).requires_grad_()
    assert farthest_point_sample(strided[None], 60).tolist() == [reference(cloud.float(), 60)]


def test_an_empty_batch(device):
    assert farthest_point_sample(torch.empty(0, 5, 3, device=device), 4).shape == (0, 4)


@pytest.mark.parametrize(
    ("points", "m", "error", "words"),
    [
        (torch.zeros(1, 4, 3, dtype=torch.int32), 1, TypeError, "floating"),
        ([[0.0, 0.0, 0.0]], 1, TypeError, "tensor"),
        (torch.zeros(4, 3), 1, ValueError, "points"),
        (torch.zeros(1, 4, 0), 1, ValueError, "D >= 1"),
        (torch.zeros(1, 4, 3), -1, ValueError, "-1"),
    ],
)
def test_bad_arguments_are_named(points, m, error, words):
    with pytest.raises(error, match=words):
        farthest_point_sample(points, m)


def test_torch_compile(device):
    cloud = scenes.room(300)
    compiled = torch.compile(lambda p, m: farthest_point_sample(p * 2, m), fullgraph=True, backend="aot_eager")
    assert compiled(cloud[None].to(device), 20).tolist() == [reference(cloud, 20)]


def sample_stack(clouds, quotas, nearest, device):
    counts = torch.tensor([len(cloud) for cloud in clouds], dtype=torch.int32, device=device)
    idx = torch.full((sum(quotas),), -7, dtype=torch.int32, device=device)
    stack = Clouds.stacked(torch.cat(clouds).to(device), counts)
    sample_into(stack, idx, OPENPCDET_STACK, quotas=counts.new_tensor(quotas), nearest=nearest)
    return idx


@pytest.mark.parametrize(
    ("lengths", "quotas"), [((700, 0, 3, 1100, 40, 9), (750, 2, 1, 190, 0, 2)), ((5000, 1300), (1300, 30))]
)
def test_the_stack_form_of_openpcdet(where, lengths, quotas):
    clouds = [(scenes.room(n, seed) * 4).floor() for seed, n in enumerate(lengths)]
    start = torch.where(torch.rand(sum(lengths)) < 0.5, 1e10, 50.0)
    nearest = start.to(where, copy=True)
    idx = sample_stack(clouds, quotas, nearest, where)
    first = 0
    for cloud, got in zip(clouds, idx.split(quotas), strict=True):
        rows = slice(first, first + len(cloud))
        picks, distances = original(cloud, len(got), 1024, start[rows])
        assert (got - first).tolist() == picks
        assert nearest[rows].tolist() == distances
        first += len(cloud)


@pytest.mark.parametrize(("rules", "lanes"), [(OPENPCDET_BATCH, 1024), (POINTNET2_OPS, 512)])
@pytest.mark.parametrize(("n", "m"), [(100, 120), (600, 200), (2300, 300)])
def test_the_dense_originals(where, rules, lanes, n, m):
    batch = torch.stack([(scenes.cube(n) * 12).floor() / 64, torch.zeros(n, 3)])
    nearest = torch.full((2, n), 1e10, device=where)
    idx = torch.empty(2, m, dtype=torch.int32, device=where)
    sample_into(Clouds.of(batch.to(where)), idx, rules, nearest=nearest)
    lanes = min(lanes, 1 << n.bit_length() - 1)
    expected = [original(cloud, m, lanes, torch.full((n,), 1e10), rules.skip_origin) for cloud in batch]
    assert list(zip(idx.tolist(), nearest.tolist(), strict=True)) == expected


@pytest.mark.parametrize("n", [100, 600])
def test_the_originals_cannot_tell_far_points_apart(where, n):
    cloud, idx = scenes.cube(n) * 1e6, torch.empty(1, 200, dtype=torch.int32, device=where)
    sample_into(Clouds.of(cloud[None].to(where)), idx, OPENPCDET_BATCH)
    assert idx.tolist() == [original(cloud, 200, 1024, torch.full((n,), 1e10))[0]]


def test_samples_pile_up_behind_a_chain(where):
    """Each of the farthest points blocks the next, while hundreds of nearer ones are accepted and must wait."""
    cloud = on_axis([-10, *(0.9 * i for i in range(36)), *range(100, 2100, 2)])
    start = torch.cat([torch.ones(1), torch.linspace(1.0001, 1, 36), 1 - torch.rand(1000)])
    nearest, idx = start.to(where, copy=True), torch.empty(1, 900, dtype=torch.int32, device=where)
    sample_into(Clouds.of(cloud[None].to(where)), idx, OPENPCDET_BATCH, nearest=nearest)
    assert (idx[0].tolist(), nearest.tolist()) == original(cloud, 900, 1024, start)


def test_checked_mode_finds_nothing_in_the_stack_form():
    cloud, nearest = scenes.room(1100), torch.full((1100,), 1e10)
    expected = original(cloud, 150, 1024, nearest)
    with ow.checked():
        idx = sample_stack([cloud], [150], nearest, "cpu")
    assert (idx.tolist(), nearest.tolist()) == expected


def load_scan(shared, name):
    columns = 4 if name.startswith("kitti") else 5
    return torch.from_numpy(np.fromfile(shared / "data" / name, "<f4").reshape(-1, columns)[:, :3].copy())


@pytest.mark.parametrize("name", SCANS)
def test_real_scans(shared, device, name):
    scan = load_scan(shared, name)
    assert farthest_point_sample(scan[None].to(device), 512).tolist() == [reference(scan, 512)]


@pytest.mark.parametrize("name", SCANS)
def test_the_digests_of_openpcdet(shared, device, name):
    scan = load_scan(shared, name)
    results = {}
    for case, cloud, m in [
        ("2048", scan, 2048),
        *[(f"floored_{n}", scan[:n].floor(), 256) for n in (3, 100, 700, 5000)],
    ]:
        idx = results[f"fps_{case}"] = torch.empty(1, m, dtype=torch.int32, device=device)
        nearest = torch.full((len(cloud),), 1e10, device=device)
        sample_into(Clouds.of(cloud[None].to(device)), idx, OPENPCDET_BATCH, nearest=nearest.clone())
        if case != "2048":
            results[f"stack_fps_{case}"] = sample_stack([cloud], [m], nearest, device)
    golden = json.loads((shared / "data" / "golden.json").read_text())[name]
    digests = {case: hashlib.sha256(idx.cpu().numpy().tobytes()).hexdigest() for case, idx in results.items()}
    assert digests == {case: digest for case, digest in golden.items() if "fps" in case}


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("clouds", "n", "m"), GPU_SIZES)
def test_the_gpu_equals_the_cpu_at_size(kind, clouds, n, m):
    batch = torch.stack([KINDS[kind](n, seed) for seed in range(clouds)])
    assert torch.equal(farthest_point_sample(batch.cuda(), m).cpu(), farthest_point_sample(batch, m))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["room", "lattice", "duplicates", "not finite", "outliers"])
@pytest.mark.parametrize(("clouds", "n", "m"), GPU_SIZES)
def test_the_gpu_leaves_the_distances_that_the_cpu_does(kind, clouds, n, m):
    batch = torch.stack([KINDS[kind](n, seed) for seed in range(clouds)])

    def results(device):
        idx, nearest = (
            torch.empty(clouds, m, dtype=torch.int32, device=device),
            torch.full((clouds, n), 1e10, device=device),
        )
        sample_into(Clouds.of(batch.to(device)), idx, OPENPCDET_BATCH, nearest=nearest)
        return idx.cpu(), nearest.cpu()

    torch.testing.assert_close(results("cuda"), results("cpu"), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("clouds", [30, 400])
def test_the_gpu_equals_the_cpu_on_short_ragged_clouds(clouds):
    batch = ow.Ragged.from_list([scenes.room(seed * 97 % 900, seed) for seed in range(clouds)])
    assert torch.equal(farthest_point_sample(batch.to("cuda"), 150).cpu(), farthest_point_sample(batch, 150))


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCANS)
def test_the_gpu_equals_the_cpu_on_whole_scans(shared, name):
    scan = load_scan(shared, name)[None]
    assert torch.equal(farthest_point_sample(scan.cuda(), 16384).cpu(), farthest_point_sample(scan, 16384))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [500, 20_000])
def test_a_cuda_graph_samples_new_points(n):
    batch = ow.Ragged.from_list([scenes.cube(n), scenes.cube(n // 2)]).to("cuda")
    farthest_point_sample(batch, 100)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        idx = farthest_point_sample(batch, 100)
    for seed in (1, 2):
        clouds = [scenes.room(n, seed), scenes.room(n // 2, seed)]
        batch.values.copy_(torch.cat(clouds))
        graph.replay()
        assert idx.tolist() == [reference(cloud, 100) for cloud in clouds]


@pytest.mark.gpu
def test_scratch_stays_under_64_bytes_a_point():
    points = scenes.cube(2_000_000)[None].cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    idx = farthest_point_sample(points, 1000)
    assert torch.cuda.max_memory_allocated() - before < 64 * 2_000_000
    assert torch.equal(idx.cpu(), farthest_point_sample(points.cpu(), 1000))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_compiles_for_real_gpus(arch):
    sampling._kernels.compile("sample_small", 4, 8, arch=arch)
    sampling._kernels.compile("sample", *plan.MOSTLY_SERIAL, False, arch=arch)
    sampling._kernels.compile("sample", *plan.TEAMS[-1][1], True, arch=arch)
