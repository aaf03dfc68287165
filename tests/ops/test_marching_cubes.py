"""Marching cubes against scikit-image, exact volumes and its own definition."""

import importlib
import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import opweld as ow
from opweld.ops import marching_cubes, metaballs

INF, NAN = math.inf, math.nan
module = importlib.import_module("opweld.ops.fields.marching_cubes")


def walled(field):
    """With a layer of outside all round, so that no surface leaves the grid."""
    return torch.nn.functional.pad(field, (1,) * 6, value=-1)


def sprinkled(field, *values):
    for value in values:
        field = field.masked_fill(torch.rand(field.shape) < 0.05, value)
    return field


def hills(*shape):
    return torch.nn.functional.interpolate(torch.randn(1, 1, 5, 5, 5), shape, mode="trilinear")[0, 0]


def distances(shape, centre):
    z, y, x = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    return (torch.stack([x, y, z], -1) - torch.tensor(centre)).norm(dim=-1)


def crossings(field, level):
    """The vertices by their definition, in their order."""
    values = field.double().nan_to_num(-1e200, 1e200, -1e200)
    low = torch.ones(*field.shape, 3).nonzero()
    high = low[:, :3] + torch.eye(3, dtype=torch.int64).flip(1)[low[:, 3]]
    exists = (high < torch.tensor(field.shape)).all(1)
    low, high = low[exists, :3], high[exists]
    a, b = values[low.unbind(1)], values[high.unbind(1)]
    return (low + (high - low) * ((level - a) / (b - a))[:, None])[(a >= level) != (b >= level)].flip(1)


def volume(vertices, faces):
    return float(torch.linalg.det(vertices.double()[faces.long()]).sum() / 6)


def area(vertices, faces):
    a, b, c = vertices[faces.long()].unbind(1)
    return torch.linalg.cross(b - a, c - a).norm(dim=1).sum() / 2


def unpaired_edges(vertices, faces):
    """Asserts that every vertex is used, and that no two faces run along an edge in the same direction."""
    assert faces.unique().tolist() == list(range(len(vertices)))
    a, b = faces.long().flatten(), faces.long().roll(-1, 1).flatten()
    assert (a != b).all() and len((a << 32 | b).unique()) == len(a)
    return vertices[torch.stack([a, b], 1)[~torch.isin(a << 32 | b, b << 32 | a)]]


def assert_closed_manifold(vertices, faces):
    """The faces round each vertex must also make a single fan."""
    assert len(unpaired_edges(vertices, faces)) == 0
    a, b, c = (faces.long().roll(-i, 1).flatten() for i in range(3))
    keys, order = (a << 32 | b).sort()
    following, fan = order[torch.searchsorted(keys, a << 32 | c)], torch.arange(len(a))
    for _ in range(6):
        fan, following = fan.minimum(fan[following]), following[following]
    assert len(fan.unique()) == len(vertices)


def winding_numbers(vertices, faces, points):
    """1 inside a closed mesh whose normals point out, and 0 outside: the sum of its faces' solid angles."""
    corners = vertices.double()[faces.long()] - points[:, None, None]
    a, b, c = torch.nn.functional.normalize(corners, dim=-1).unbind(2)
    angles = torch.atan2((a * torch.linalg.cross(b, c)).sum(2), 1 + (a * b + b * c + c * a).sum(2))
    return angles.sum(1) / (2 * math.pi)


def mesh_of(field, where, level=0.0):
    return tuple(part.cpu() for part in marching_cubes(field.to(where), level))


FIELDS = {
    "noise": lambda: torch.randn(11, 14, 37),
    "narrow": lambda: torch.randn(90, 3, 1),
    "hills": lambda: hills(30, 33, 67),
    "plateaus": lambda: torch.randint(-1, 2, (9, 10, 11)).float(),
    "holes": lambda: sprinkled(torch.randn(9, 10, 62), NAN, INF, -INF, 0),
}


@pytest.mark.parametrize("name", FIELDS)
def test_a_closed_manifold_through_the_crossings(where, name):
    field = walled(FIELDS[name]())
    vertices, faces = marching_cubes(field.to(where))
    assert (vertices.dtype, faces.dtype, faces.device.type) == (torch.float32, torch.int32, where)
    vertices, faces = vertices.cpu(), faces.cpu()
    torch.testing.assert_close(vertices, crossings(field, 0).float())
    assert_closed_manifold(vertices, faces)
    cells = sum((field >= 0).roll(shift, (0, 1, 2)).int() for shift in itertools.product((0, 1), repeat=3))
    assert (cells == 8).sum() < volume(vertices, faces) < (cells > 0).sum()


def test_every_case_encloses_its_inside_corners_and_no_others(where):
    inside = (torch.arange(256)[:, None] >> torch.arange(8) & 1).view(256, 2, 2, 2)
    fields = walled((2 * inside - 1) * (0.1 + torch.rand(inside.shape)))
    corners = torch.ones(2, 2, 2).nonzero().flip(1) + 1
    for vertices, faces, expected in zip(*mesh_of(fields, where), inside, strict=True):
        torch.testing.assert_close(winding_numbers(vertices, faces, corners), expected.flatten().double())


@pytest.mark.parametrize("shape", [(2, 2, 3), (2, 3, 2), (3, 2, 2)])
def test_every_pair_of_cells_joins_into_a_manifold(shape):
    inside = (torch.arange(4096)[:, None] >> torch.arange(12) & 1).view(-1, *shape)
    assert_closed_manifold(*marching_cubes(walled(2.0 * inside - 1).flatten(0, 1)))


def test_the_surface_is_open_only_at_the_border(where):
    ends = unpaired_edges(*mesh_of(torch.randn(7, 9, 70), where, 0.25))
    assert len(ends) and ((ends == 0).all(1) | (ends == torch.tensor([69, 8, 6])).all(1)).any(1).all()


def test_a_sphere(where):
    centre = [21.3, 17.1, 15.6]
    vertices, faces = mesh_of(-distances((33, 36, 45), centre), where, -14)
    assert len(vertices) - len(faces) / 2 == 2
    assert volume(vertices, faces) == pytest.approx(4 / 3 * math.pi * 14**3, rel=0.005)
    assert float(area(vertices, faces)) == pytest.approx(4 * math.pi * 14**2, rel=0.005)
    assert (torch.linalg.det((vertices.double() - torch.tensor(centre))[faces.long()]) > 0).all()


@pytest.mark.parametrize("name, tolerance", [("hills", 0.002), ("noise", 0.25)])
def test_against_scikit_image(name, tolerance):
    """Its table differs in ambiguous cells, of which noise has many."""
    field = walled(FIELDS[name]())
    measure, spatial = pytest.importorskip("skimage.measure"), pytest.importorskip("scipy.spatial")
    points, triangles, *_ = measure.marching_cubes(field.numpy(), 0.125, method="lorensen")
    theirs = torch.from_numpy(points[:, ::-1].copy()), torch.from_numpy(triangles.copy())
    ours = marching_cubes(field, 0.125)
    assert len(ours[0]) == len(points) and spatial.KDTree(ours[0]).query(theirs[0])[0].max() < 1e-4
    assert volume(*ours) == pytest.approx(volume(*theirs), rel=tolerance)
    assert float(area(*ours) / area(*theirs)) == pytest.approx(1, abs=tolerance)


@pytest.mark.parametrize("within, around", [(0, -1), (1, NAN), (1, -INF)])
def test_a_box_whose_surface_lies_on_its_points(where, within, around):
    field = torch.full((6, 7, 8), float(around))
    field[1:5, 1:6, 2:6] = within
    vertices, faces = mesh_of(field, where)
    assert_closed_manifold(vertices, faces)
    assert (volume(vertices, faces), float(area(vertices, faces))) == pytest.approx((36, 66))


@pytest.mark.parametrize("left, right, x", [(INF, -1, 1), (INF, -INF, 0.5), (INF, NAN, 0.5), (3e38, -3e38, 0.5)])
def test_huge_values_give_finite_vertices(where, left, right, x):
    vertices, _ = mesh_of(torch.tensor([left, right]).expand(2, 2, 2), where)
    assert vertices.tolist() == [[x, 0, 0], [x, 1, 0], [x, 0, 1], [x, 1, 1]]


def everything(field):
    field = field.clone().requires_grad_()
    mesh = marching_cubes(field)
    parts = mesh if field.dim() == 3 else [part for rows in mesh for part in (rows.values, rows.offsets)]
    return [*parts, *torch.autograd.grad(parts[0], field, parts[0].detach())]


def assert_same(got, expected):
    assert all(torch.equal(a.cpu(), b) for a, b in zip(got, expected, strict=True))


AWKWARD = st.sampled_from([0, 0, 1, -1, 1, -1, 2.5, -3, 2**-30, -(2**-30), INF, -INF, NAN])


@settings(max_examples=40)
@given(arrays(np.float32, array_shapes(min_dims=3, max_dims=3, max_side=6), elements=AWKWARD, fill=st.nothing()))
def test_awkward_fields(field):
    field = torch.from_numpy(field)
    assert_closed_manifold(*marching_cubes(walled(field)))
    expected = everything(field)
    torch.testing.assert_close(expected[0], crossings(field, 0).float()[: None if min(field.shape) > 1 else 0])
    assert expected[2].isfinite().all() and not expected[2][~field.isfinite()].any()
    with ow.emulate():
        assert_same(everything(field), expected)


@pytest.mark.parametrize("where", ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_device_gives_the_same_bits(where):
    field = hills(301, 260, 515) if where == "cuda" else hills(70, 129, 131)
    field[20:22] = sprinkled(torch.randn(field[20:22].shape).round(decimals=1), NAN, INF)
    field[30:40] = 1
    for each in (field, field.double().view(7, -1, *field.shape[1:])) if where == "cuda" else [field]:
        expected = everything(each)
        with ow.emulate():
            assert_same(everything(each.cuda() if where == "cuda" else each), expected)


@pytest.mark.parametrize("where", ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_small_field_with_the_launches_of_a_large_one(where, monkeypatch):
    """A warp then owns many words, and a block counts several books."""
    field = hills(40, 45, 67)
    field[7:9] = torch.randn(2, 45, 67)
    expected, plan = everything(field), module._plan
    monkeypatch.setattr(module, "_plan", lambda *given: plan(*given[:3], *module.Fitted(warps=1, counters=3)))
    with ow.emulate():
        assert_same(everything(field.cuda() if where == "cuda" else field), expected)


@pytest.mark.parametrize(
    "shape",
    [(3, 9, 20, 33), (70, 2, 2, 2), (4, 32, 32, 32), (2, 2, 2, 511), (2, 1, 9, 9), (2, 4, 0, 4), (0, 4, 4, 4)],
    ids=str,
)
def test_a_batch_has_a_row_for_each_field(where, shape):
    fields = torch.randn(shape).cumsum(1).cumsum(2)
    fields[1::3] = 1
    for *row, field in zip(*mesh_of(fields, where), fields, strict=True):
        assert_same(row, marching_cubes(field))


@pytest.mark.parametrize("shape", [(0, 3, 3), (3, 3, 0), (1, 5, 5), (5, 1, 5), (5, 5, 1)], ids=str)
def test_a_field_with_no_cell_has_no_mesh(where, shape):
    vertices, faces, grad = everything(torch.randn(shape, device=where))
    assert vertices.shape == faces.shape == (0, 3) and grad.shape == shape and not grad.any()


def test_the_gradient_is_that_of_the_definition(where):
    fields = torch.randn(2, 5, 6, 23, requires_grad=True)
    expected = torch.cat([crossings(field, 0.25) for field in fields])
    incoming = torch.randn(expected.shape)
    got = marching_cubes(fields.to(where), 0.25)[0].values.cpu()
    grads = (torch.autograd.grad(vertices, fields, incoming.to(vertices)) for vertices in (got, expected))
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)


def test_layouts_and_dtypes():
    field = torch.randint(-9, 9, (6, 5, 7))
    expected = marching_cubes(field.float(), 0.5)
    strided = field.float().repeat_interleave(2, 2)[..., 1::2]
    for other in (
        field.half(),
        field.bfloat16(),
        field.to(torch.int8),
        field,
        strided,
        field.float().mT.contiguous().mT,
    ):
        torch.testing.assert_close(marching_cubes(other, 0.5), expected)
    assert_same(marching_cubes(field > 0, 0.5), marching_cubes((field > 0).float(), 0.5))
    assert len(marching_cubes(torch.tensor([2**24, 2**24 + 1]).expand(2, 2, 2), 2**24 + 0.5)[1]) == 2


def test_bad_arguments_are_named(monkeypatch):
    for level in (NAN, INF, 1e39):
        with pytest.raises(ValueError, match="level"):
            marching_cubes(torch.ones(2, 2, 2), level)
    with pytest.raises(ValueError, match=r"\[D, H, W\] or \[B, D, H, W\], got \[4, 4\]"):
        marching_cubes(torch.ones(4, 4))
    with pytest.raises(ValueError, match="sides of at most"):
        marching_cubes(torch.ones(0, 2, 2**24 + 1))
    with pytest.raises(ValueError, match="values a slice"):
        module._plan(torch.Size([2, 2**16, 2**15]), torch.float32, False, *module.Fitted())
    with pytest.raises(TypeError, match="must be a tensor"):
        marching_cubes(np.ones((2, 2, 2)))
    with pytest.raises(TypeError, match="complex"):
        marching_cubes(torch.ones(2, 2, 2, dtype=torch.complex64))
    monkeypatch.setattr(module, "_MOST_VERTICES", 3)
    with pytest.raises(ValueError, match="has 4 vertices, but int32"):
        marching_cubes(torch.tensor([1.0, -1]).expand(2, 2, 2))


def test_checked_mode_finds_nothing():
    fields = torch.ones(3, 10, 35, 33)
    fields[0, :2, :9], fields[2, -1, -3:] = sprinkled(torch.randn(2, 9, 33), NAN), -1
    expected = everything(fields)
    with ow.checked():
        assert_same(everything(fields), expected)


@pytest.mark.parametrize("batch", [(), (2,)], ids=["single", "batch"])
def test_torch_compile(device, batch):
    def loss(balls):
        vertices, faces = marching_cubes(metaballs(balls, 12, 14, 20))
        return vertices.values.square().sum() + faces.offsets.sum() if batch else area(vertices, faces)

    balls = torch.tensor([[6.2, 7.1, 5.5, 3], [12.3, 6.4, 6.2, 2]], device=device).repeat(*batch, 1, 1).requires_grad_()
    got, expected = torch.compile(loss, fullgraph=True, backend="aot_eager")(balls), loss(balls)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, balls) for y in (got, expected)))


@pytest.mark.parametrize(
    "arch, dtype", [pytest.param("sm_75", torch.float64, marks=pytest.mark.long), ("sm_90", torch.float32)]
)
def test_builds_for_gpus(arch, dtype):
    for name in (
        ("classify", dtype, 128),
        ("count",),
        ("find_offsets",),
        ("emit", dtype, 128),
        ("gradient", dtype, 128),
    ):
        module._kernels.compile(*name, arch=arch)


@pytest.mark.gpu
def test_threads_on_their_own_streams_each_get_their_own_counts():
    def counts(field):
        with torch.cuda.stream(torch.cuda.Stream()):
            return {tuple(map(len, marching_cubes(field))) for _ in range(100)}

    fields = [torch.randn(20 + 30 * i, 50, 50) for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(counts, [field.cuda() for field in fields]))
    assert found == [{tuple(map(len, marching_cubes(field)))} for field in fields]


@pytest.mark.gpu
def test_counts_that_are_long_in_coming():
    field = torch.randn(20, 20, 20)
    on_gpu, busy = field.cuda(), torch.ones(8192, 8192, device="cuda")
    marching_cubes(on_gpu)
    busy @ busy
    assert_same(marching_cubes(on_gpu), marching_cubes(field))


@pytest.mark.gpu
@pytest.mark.long
def test_more_points_than_an_int_counts():
    field = torch.full((2**11 + 4, 2**10, 2**10), -1.0, device="cuda")
    field[-2, 7, 5] = 1
    vertices, faces = marching_cubes(field)
    assert_same((vertices - torch.tensor([0, 0, 2**11], device="cuda"), faces), marching_cubes(field[-4:].cpu()))


@pytest.mark.gpu
@pytest.mark.long
def test_more_vertices_than_an_int_counts():
    signs = 1 - 2.0 * (torch.arange(1200, device="cuda") % 2)
    with pytest.raises(ValueError, match=f"has {3 * 1199 * 1200**2} vertices"):
        marching_cubes(signs[:, None, None] * signs[:, None] * signs)
