import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from opweld.ops import voxel_query
from opweld.ops.neighbours import voxel_query as module

from .neighbour_cases import TARGETS, device_of, on_x_axis, replayed, run, running_on, squared_distances


def voxel_scene(shape, occupancy, seed=0, m=30):
    """A point somewhere in each occupied unit voxel, a few not finite; centres in and around the grids."""
    generator = torch.Generator().manual_seed(seed)
    voxels = (torch.rand(shape, generator=generator) < occupancy).nonzero()
    voxels = voxels[torch.randperm(len(voxels), generator=generator)]
    point_indices = torch.full(shape, -1, dtype=torch.int32)
    point_indices[tuple(voxels.T)] = torch.arange(len(voxels), dtype=torch.int32)
    points = voxels[:, 1:].flip(1) + torch.randint(2, (len(voxels), 3), generator=generator) / 2
    points[3::17, 0], points[5::19, 1] = math.nan, math.inf
    columns = [torch.randint(-2, extent + 2, (m,), generator=generator) for extent in shape[1:]]
    centre_voxels = torch.stack([torch.randint(shape[0], (m,), generator=generator), *columns], 1).int()
    return points, centre_voxels[:, 1:].flip(1).float(), centre_voxels, point_indices


def expected(points, centres, centre_voxels, point_indices, reach, radius, k):
    rows = torch.full((len(centres), k), -1, dtype=torch.int32)
    for row, distances, (b, *zyx) in zip(rows, squared_distances(points, centres), centre_voxels.tolist(), strict=True):
        window = point_indices[(b, *(slice(max(c - r, 0), max(c + r + 1, 0)) for c, r in zip(zyx, reach, strict=True)))]
        listed = window[window >= 0]
        hits = listed[(distances[listed] <= torch.tensor(radius).square()) & distances[listed].isfinite()][:k]
        if len(hits):
            row[:] = hits[0]
            row[: len(hits)] = hits
    return rows


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=30, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 12), st.integers(1, 45)),
    occupancy=st.sampled_from([0.05, 0.3, 1.0, 0.0]),
    reach=st.tuples(*[st.sampled_from([4, 1, 0, 20, 2**31 - 1])] * 3),
    radius=st.sampled_from([3.0, 1.0, 0.0, math.inf]),
    k=st.sampled_from([16, 1, 50]),
)
def test_random_grids(target, shape, occupancy, reach, radius, k):
    arguments = (*voxel_scene(shape, occupancy), reach, radius, k)
    assert torch.equal(run(target, voxel_query, *arguments), expected(*arguments))


def test_checked_mode_finds_nothing():
    arguments = (*voxel_scene((2, 6, 9, 11), 0.2), (4, 4, 4), 3.0, 16)
    assert torch.equal(run("checked", voxel_query, *arguments), expected(*arguments))


@pytest.mark.parametrize("target", TARGETS)
def test_voxel_order_and_an_inclusive_radius_with_int64_indices(target):
    points, centres = on_x_axis(3.0, 2.0, 1.0, 0.0)[0].double(), on_x_axis(1.0, 9.0)[0]
    centre_voxels, point_indices = (
        torch.tensor([[0, 0, 0, 1], [0, 0, 0, 2**32]]),
        torch.tensor([[[[3, -5, 1, 0]]]]),
    )
    rows = run(target, voxel_query, points, centres, centre_voxels, point_indices, 2, 1.0, 3)
    assert rows.tolist() == [[3, 1, 3], [-1, -1, -1]]


@pytest.mark.parametrize("target", TARGETS)
def test_one_mark_leaves_the_rest_of_an_empty_row_alone(target):
    scene = voxel_scene((2, 6, 9, 11), 0.1)
    rows = torch.full((30, 4), 77, dtype=torch.int32, device=device_of(target))
    with running_on(target):
        module.voxel_query_into(rows, *(t.to(rows.device) for t in scene), (1, 2, 2), 2.0, marks=1)
    want = expected(*scene, (1, 2, 2), 2.0, 4)
    assert 0 < (want[:, 0] < 0).sum() < 30
    want[want[:, 0] < 0, 1:] = 77
    assert torch.equal(rows.cpu(), want)


@pytest.mark.parametrize("target", ["cpu", "emulated"])
@pytest.mark.parametrize(
    ("batch", "entry", "name"), [(1, 0, "centre_voxels"), (-1, 0, "centre_voxels"), (0, 1, "point_indices")]
)
def test_an_index_out_of_range_raises(target, batch, entry, name):
    origin = torch.zeros(1, 3)
    with pytest.raises((IndexError, ValueError, RuntimeError), match=f"{name}.* out of range"):
        run(
            target,
            voxel_query,
            origin,
            origin,
            torch.tensor([[batch, 0, 0, 0]]),
            torch.full((1, 1, 1, 1), entry),
            1,
            1.0,
            2,
        )


@pytest.mark.parametrize(
    ("reach", "radius", "message"),
    [((1, 1), 1.0, "reach"), (-1, 1.0, "reach"), (2**31, 1.0, "reach"), (1, -1.0, "radius")],
)
def test_bad_arguments_are_named(reach, radius, message):
    with pytest.raises(ValueError, match=f"{message} must be"):
        voxel_query(*voxel_scene((1, 2, 2, 2), 0.5), reach, radius, 4)


def test_torch_compile(device):
    scene = voxel_scene((2, 6, 9, 11), 0.2)
    compiled = torch.compile(voxel_query, fullgraph=True, backend="aot_eager")
    assert torch.equal(
        compiled(*(t.to(device) for t in scene), (2, 3, 4), 3.0, 8).cpu(), expected(*scene, (2, 3, 4), 3.0, 8)
    )


@pytest.mark.gpu
def test_cuda_graph():
    points, *rest = voxel_scene((2, 6, 9, 11), 0.2)
    buffer, on_gpu = torch.zeros_like(points, device="cuda"), [t.cuda() for t in rest]
    rows = replayed(lambda: voxel_query(buffer, *on_gpu, 4, 3.0, 16), buffer, points)
    assert torch.equal(rows.cpu(), expected(points, *rest, (4, 4, 4), 3.0, 16))


@pytest.mark.parametrize("arch", [pytest.param("sm_80", marks=pytest.mark.long), "sm_90"])
def test_the_kernel_compiles(arch):
    module._kernels.compile("search_voxels", torch.float64, torch.float32, 4, arch=arch)
