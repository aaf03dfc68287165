"""Hard clouds, exact distances and the ways to run an op, for the neighbour searches' tests."""

import contextlib
import functools
import importlib.util
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import opweld as ow
from opweld.cli import scenes
from opweld.ops.neighbours import nearest

SCANS = ["kitti_000008_fov.bin", "kitti_000000.bin", "kitti_000001.bin", "nuscenes_sweep.pcd.bin"]
TARGETS = ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
# For as few queries as a test can afford, the CUDA source chooses brute force: "tree" overrules it.
ROUTES = [
    ("cpu", "chosen"),
    ("emulated", "chosen"),
    ("emulated", "tree"),
    pytest.param("cuda", "chosen", marks=pytest.mark.gpu),
    pytest.param("cuda", "tree", marks=pytest.mark.gpu),
]


def device_of(target):
    return "cuda" if target == "cuda" else "cpu"


def running_on(target):
    return {"emulated": ow.emulate, "checked": ow.checked}.get(target, contextlib.nullcontext)()


def run(target, op, *args):
    """The op's results on the CPU, after running it on the target."""
    moved = [a.to(device_of(target)) if isinstance(a, (torch.Tensor, ow.Ragged)) else a for a in args]
    with running_on(target):
        results = op(*moved)
    return tuple(r.to("cpu") for r in results) if isinstance(results, tuple) else results.to("cpu")


def run_by(target, route, op, *args):
    if route == "chosen":
        return run(target, op, *args)
    # The default dtype is part of a record's key, so the other route's launches are not replayed.
    torch.set_default_dtype(torch.float64)
    try:
        with mock.patch.object(nearest, "_MOST_SCANNED", -1):
            return run(target, op, *args)
    finally:
        torch.set_default_dtype(torch.float32)


@functools.cache
def shared_reference(shared):
    spec = importlib.util.spec_from_file_location("pointnet2_reference", shared / "pointnet2_reference.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def squared_distances(points, queries):
    """[queries, points] in any dimension, rounded as the ops promise to; infinite where it is not a number."""
    steps = torch.nn.functional.pad(points[None] - queries[:, None], (0, 2)).double().unbind(-1)
    total = torch.zeros(len(queries), len(points))
    for step in (steps[1], steps[0], *steps[2:]):
        total = (step * step + total).float()
    return total.nan_to_num(nan=np.inf, posinf=np.inf)


def nearest_by_sorting(batch, k):
    """Both results for a list of (cloud, queries), end to end."""
    padded = [torch.nn.functional.pad(squared_distances(*member), (0, k), value=np.inf) for member in batch]
    in_order = [rows.sort(stable=True) for rows in padded]
    dist2, idx = (torch.cat([rows[side][:, :k] for rows in in_order]) for side in range(2))
    return dist2, torch.where(dist2 < np.inf, idx, -1).int()


def on_x_axis(*xs):
    return torch.tensor([[x, 0.0, 0.0] for x in xs]).reshape(1, -1, 3)


def _spoiled(n, seed):
    cloud = scenes.cube(n, seed) * 8
    cloud[::3, 0], cloud[1::7, 1], cloud[2::11, 2] = np.nan, np.inf, -np.inf
    return cloud


def _with_outliers(n, seed):
    cloud = scenes.cube(n, seed) * 8
    cloud[:1], cloud[n // 2 : n // 2 + 1], cloud[n - 1 :, 0] = 1e9, -3e38, 3e38
    return cloud


# Each makes n points from a seed, on a scale where a radius of about 1 is interesting.
CLOUDS = {
    "cube": lambda n, seed: scenes.cube(n, seed) * 8 - 4,
    "street": lambda n, seed: scenes.street(n, seed),
    "room": lambda n, seed: scenes.room(n, seed),
    "lattice": lambda n, seed: (scenes.cube(n, seed) * 7).floor() - 3,
    "one point repeated": lambda n, seed: torch.full((n, 3), 0.7),
    "flat": lambda n, seed: scenes.cube(n, seed) * torch.tensor([20.0, 0.0, 20.0]),
    "collinear": lambda n, seed: torch.arange(n, 0, -1)[:, None] * torch.tensor([0.01, 0.02, 0.0]),
    "near a million": lambda n, seed: scenes.cube(n, seed) * 8 + torch.tensor([1e6, -1e6, 4e6]),
    "two far clusters": lambda n, seed: scenes.cube(n, seed) * 3 + (torch.arange(n) % 2 * 1e5)[:, None],
    "dense at the end": lambda n, seed: scenes.cube(n, seed) * torch.linspace(6, -2, n).exp()[:, None],
    "tiny": lambda n, seed: scenes.cube(n, seed) * 1e-21,
    "outliers": _with_outliers,
    "not finite": _spoiled,
}


def cloud_and_queries(kind, n, m, seed=0):
    """Queries are by turns the cloud's own points, and others of its kind."""
    cloud, queries = CLOUDS[kind](n, seed), CLOUDS[kind](m, seed + 1)
    if n:
        queries[::2] = cloud[torch.randint(n, (m,), generator=torch.Generator().manual_seed(seed))[::2]]
    return cloud, queries


def ragged_batches(most_points, most_queries):
    """Lists of (cloud, queries), with empty and one-point clouds among them."""
    member = st.builds(
        cloud_and_queries,
        st.sampled_from(sorted(CLOUDS)),
        st.integers(0, 3) | st.integers(0, most_points) | st.integers(most_points // 2, most_points),
        st.integers(0, most_queries) | st.just(most_queries),
        st.integers(0, 99),
    )
    return st.lists(member, min_size=1, max_size=4)


def as_ragged(batch):
    return tuple(ow.Ragged.from_list(list(side)) for side in zip(*batch, strict=True))


def replayed(op, buffer, later):
    """Captures op() in a CUDA graph, and returns what a replay gives once `buffer` holds `later`."""
    op()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = op()
    buffer.copy_(later)
    graph.replay()
    return results
