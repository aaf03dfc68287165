"""Marching squares and contours against contourpy, scikit-image and their own definition."""

import importlib
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import opweld as ow
from opweld.ops import contours, marching_squares, metaballs

INF, NAN = math.inf, math.nan


def elevations():
    cbook = pytest.importorskip("matplotlib.cbook")
    return torch.from_numpy(cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"])


def with_holes(field):
    return field.masked_fill(torch.rand(field.shape) < 0.03, NAN)


FIELDS = {
    "noise": lambda: (torch.randn(70, 131), 0.25),
    "narrow": lambda: (torch.randn(300, 3), 0.0),
    "holes": lambda: (with_holes(torch.randn(64, 64)), 0.0),
    "elevations": lambda: (elevations(), 600.5),
}


def pieces(lines):
    return np.concatenate([np.stack([line[:-1], line[1:]], 1) for line in lines])


def sorted_pieces(lines):
    return sorted([a, b] for line in lines.tolist() for a, b in pairwise(line))


def cells_of(segments):
    return np.floor(segments.astype(np.float64).mean(1)).astype(int)


def assert_same_segments(got, expected):
    assert got.shape == expected.shape
    distance, nearest = pytest.importorskip("scipy.spatial").KDTree(got.reshape(-1, 4)).query(expected.reshape(-1, 4))
    assert distance.max() < 1e-4
    assert len(set(nearest)) == len(got)


@pytest.mark.parametrize("name", FIELDS)
def test_against_contourpy(where, name):
    field, level = FIELDS[name]()
    generator = pytest.importorskip("contourpy").contour_generator(z=field.numpy(), corner_mask=False)
    expected = generator.lines(level)
    got = marching_squares(field.to(where), level)
    assert (got.dtype, got.device.type) == (torch.float32, where)
    assert_same_segments(got.cpu().numpy(), pieces(expected))
    x, y = cells_of(got.cpu().numpy()).T
    assert (np.diff(y * field.shape[1] + x) >= 0).all()

    lines = [line.numpy() for line in contours(field.to(where), level).cpu()]
    assert_same_segments(pieces(lines), pieces(expected))
    ours, theirs = (Counter((len(a), (a[0] == a[-1]).all()) for a in each) for each in (lines, expected))
    assert ours == theirs


@pytest.mark.parametrize("name", FIELDS)
def test_against_scikit_image(name):
    """It joins all saddles one way, so each of ours is compared with the setting that the cell's mean picks."""
    field, level = FIELDS[name]()
    find_contours = pytest.importorskip("skimage.measure").find_contours
    z = field.double().numpy()
    high = (z[:-1, :-1] + z[:-1, 1:] + z[1:, :-1] + z[1:, 1:]) / 4 >= level
    expected = []
    for joined in ("low", "high"):
        segments = pieces(find_contours(z, level, joined, positive_orientation="low"))[..., ::-1]
        x, y = cells_of(segments).T
        expected.append(segments[high[y, x] == (joined == "high")])
    assert_same_segments(marching_squares(field, level).numpy(), np.concatenate(expected))


def test_a_cell_with_a_nan_gives_nothing(where):
    """scikit-image 4830."""
    field = torch.tensor([[1, NAN], [0, 1]], device=where)
    assert marching_squares(field, 0.5).shape == (0, 2, 2)
    assert len(contours(field, 0.5)) == 0


def test_a_plateau_at_the_level_is_one_square(where):
    """contourpy 240."""
    field = torch.zeros(4, 4, device=where)
    field[1:3, 1:3] = 1
    assert len(marching_squares(field, 1)) == 4
    assert contours(field, 1).tolist() == [[[1, 1], [2, 1], [2, 2], [1, 2], [1, 1]]]


def test_a_saddle_is_decided_by_its_mean(where):
    field = torch.tensor([[1.0, -1], [-1, 1]], device=where)
    assert marching_squares(field, 0).tolist() == [[[0.5, 0], [1, 0.5]], [[0.5, 1], [0, 0.5]]]
    assert marching_squares(field, 0.5).tolist() == [[[0.25, 0], [0, 0.25]], [[0.75, 1], [1, 0.75]]]


@pytest.mark.parametrize("left, right, x", [(INF, -1, 1), (1, -INF, 0), (INF, -INF, 0.5), (3e38, -3e38, 0.5)])
def test_huge_values_give_finite_points(where, left, right, x):
    field = torch.tensor([[left, right]] * 2, dtype=torch.float32, device=where)
    assert marching_squares(field).tolist() == [[[x, 0], [x, 1]]]


def test_a_segment_that_rounds_to_a_point_is_dropped(where):
    field = torch.full((3, 5000), -1.0, device=where)
    field[1, 2] = field[1, 4900] = 1e-5
    segments = marching_squares(field)
    assert (segments[:, 0] != segments[:, 1]).any(1).all()
    assert Counter(segments[:, 0, 0].round().tolist()) == {2: 4, 4900: 4}
    field[1, 4900] = 1e-9
    assert len(marching_squares(field)) == 4


@pytest.mark.parametrize("width", [99, 4097, 70001])
def test_exactly_the_segments_with_a_length_are_kept(where, width):
    """Lone peaks barely above the level, or pits barely below, on both sides of where a crossing rounds away."""
    x = torch.arange(1, width - 1, 2.0)
    peaks = 2 ** torch.empty(len(x)).uniform_(-28, math.log2(width) - 21)
    field = torch.full((3, width), -1.0)
    field[1, 1:-1:2] = peaks
    before, after = 1 / (peaks + 1), peaks / (peaks + 1)
    across = torch.stack([x - 1 + before != x, x + after != x])
    down = torch.stack([before != 1, 1 + after != 1])
    expected = int((across[:, None] | down).sum())
    assert len(marching_squares(field.to(where))) == len(marching_squares(-field.to(where))) == expected


AWKWARD = st.sampled_from([0, 0, 1, -1, 1, -1, 2.5, -3, 2**-30, -(2**-30), INF, -INF, NAN])


@settings(max_examples=60)
@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=14), elements=AWKWARD, fill=st.nothing()))
def test_awkward_fields(field):
    field = torch.from_numpy(field)
    segments, lines = marching_squares(field), contours(field)
    assert segments.isfinite().all()
    assert (segments[:, 0] != segments[:, 1]).any(1).all()
    assert sorted_pieces(lines) == sorted(segments.tolist())
    if not field.isnan().any():
        for line in lines.tolist():
            at_edge = [x in (0, field.shape[1] - 1) or y in (0, field.shape[0] - 1) for x, y in (line[0], line[-1])]
            assert line[0] == line[-1] or all(at_edge)
    with ow.emulate():
        assert torch.equal(marching_squares(field), segments)
        assert contours(field).tolist() == lines.tolist()


def everything(field):
    field = field.clone().requires_grad_()
    segments, lines = marching_squares(field), contours(field)
    return [segments, lines.values, lines.offsets, *torch.autograd.grad(segments, field, segments.detach())]


@pytest.mark.parametrize("where", ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_device_gives_the_same_bits(where):
    height, width = (1500, 2047) if where == "cuda" else (150, 1023)
    field = metaballs(torch.rand(30, 3) * torch.tensor([width, height, height / 10]), height, width)
    field[40:50] = with_holes(torch.randn(10, width).round(decimals=1))
    expected = everything(field)
    with ow.emulate():
        got = everything(field.cuda() if where == "cuda" else field)
    assert all(torch.equal(a.cpu(), b) for a, b in zip(got, expected, strict=True))


@pytest.mark.parametrize("shape", [(3, 40, 90), (50, 2, 3), (2, 1, 9), (2, 0, 4), (0, 4, 4), (3, 300, 300)])
def test_a_batch_has_a_row_for_each_field(where, shape):
    fields = torch.randn(shape).cumsum(1).cumsum(2)
    fields[1::3] = 1
    batch = marching_squares(fields.to(where)).cpu()
    assert len(batch) == len(fields)
    assert all(torch.equal(row, marching_squares(field)) for row, field in zip(batch, fields, strict=True))


@pytest.mark.parametrize(
    "points",
    [marching_squares, lambda field: marching_squares(field.expand(2, 5, 6)).values, lambda f: contours(f).values],
)
def test_gradcheck(device, points):
    """The points are float32, so the steps are long; no value is within one of the level."""
    field = (torch.rand(5, 6, dtype=torch.float64) + 0.5) * torch.randn(5, 6).sign()
    field = field.to(device).requires_grad_()
    assert torch.autograd.gradcheck(lambda f: points(f).double(), field, eps=1e-3, atol=1e-3)


def test_a_result_does_not_depend_on_the_call_before(where):
    """A GPU starts to write before it knows the count, with room for a little more than last time."""
    noise = torch.randn(2, 60, 70)
    for rows in (40, 40, 42, 39, 60, 3, 0, 40):
        fields = noise.masked_fill(torch.arange(60)[:, None] >= rows, NAN)
        batch = marching_squares(fields.to(where)).cpu()
        for row, field in zip(batch, fields, strict=True):
            got = marching_squares(field.to(where))
            assert torch.equal(got.cpu(), row)
            assert got.untyped_storage().nbytes() <= got.nbytes * 4 / 3
        assert sorted(batch[0].tolist()) == sorted_pieces(contours(fields[0].to(where)))


def test_layouts_and_dtypes():
    field = torch.randint(-9, 9, (12, 7))
    expected = marching_squares(field.float(), 0.5)
    for other in (field.half(), field.to(torch.int8), field, field.float().T.contiguous().T):
        torch.testing.assert_close(marching_squares(other, 0.5), expected)
    assert len(marching_squares(torch.tensor([[2**24, 2**24 + 1]] * 2), 2**24 + 0.5)) == 1


def test_bad_arguments_are_named():
    for level in (NAN, INF, 1e39):
        with pytest.raises(ValueError, match="level"):
            marching_squares(torch.ones(2, 2), level)
    with pytest.raises(ValueError, match=r"\[H, W\] or \[B, H, W\], got \[4\]"):
        marching_squares(torch.ones(4))
    with pytest.raises(ValueError, match=r"contours: .* \[H, W\], got \[2, 2, 2\]"):
        contours(torch.ones(2, 2, 2))
    with pytest.raises(TypeError, match="must be a tensor"):
        contours(np.ones((2, 2)))
    with pytest.raises(TypeError, match="complex"):
        marching_squares(torch.ones(2, 2, dtype=torch.complex64))


def test_checked_mode_finds_nothing():
    field = with_holes(torch.randn(17, 67))
    expected = everything(field)
    with ow.checked():
        assert all(map(torch.equal, everything(field), expected))
        assert torch.equal(marching_squares(field.expand(2, 17, 67))[1], expected[0])


def test_torch_compile(device):
    def perimeter(balls):
        field = metaballs(balls, 30, 40)
        return marching_squares(field).diff(dim=1).norm(dim=2).sum() + contours(field, 0.5).values.sum()

    balls = torch.tensor([[12.2, 14.1, 5], [25.3, 15.4, 4]], device=device, requires_grad=True)
    got, expected = torch.compile(perimeter, fullgraph=True, backend="aot_eager")(balls), perimeter(balls)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, balls) for y in (got, expected)))


@pytest.mark.parametrize("arch, dtype", [("sm_80", torch.float64), ("sm_90", torch.float32)])
def test_builds_for_gpus(arch, dtype):
    marching, joining = (importlib.import_module(f"opweld.ops.fields.{m}") for m in ("marching_squares", "contours"))
    for name, *threads in (("classify", 128), ("count", 512), ("emit", 128), ("gradient",)):
        marching._kernels.compile(name, dtype, *threads, arch=arch)
    for name in (("link", dtype), ("jump",), ("measure",), ("arrange",)):
        joining._kernels.compile(*name, arch=arch)


@pytest.mark.gpu
@pytest.mark.parametrize("scale", [1, 2.0**-50, 2.0**50, 2.0**-130])
def test_a_gpu_divides_as_the_cpu_does(scale):
    """Next to x = 0 a coordinate shows every bit of its quotient."""
    field = torch.randn(1_000_000, 2) * 2 ** torch.empty(1_000_000, 2).uniform_(-12, 12) * scale
    assert torch.equal(marching_squares(field.cuda()).cpu(), marching_squares(field))


@pytest.mark.gpu
def test_threads_on_their_own_streams_each_get_their_own_count():
    def count(field):
        with torch.cuda.stream(torch.cuda.Stream()):
            return {len(marching_squares(field)) for _ in range(100)}

    fields = [torch.randn(200 + 300 * i, 500) for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(count, [field.cuda() for field in fields]))
    assert counts == [{len(marching_squares(field))} for field in fields]


@pytest.mark.gpu
def test_a_count_that_is_long_in_coming():
    field = torch.randn(50, 50)
    on_gpu, busy = field.cuda(), torch.ones(8192, 8192, device="cuda")
    marching_squares(on_gpu)
    busy @ busy
    assert torch.equal(marching_squares(on_gpu).cpu(), marching_squares(field))


@pytest.mark.gpu
@pytest.mark.long
def test_more_cells_than_an_int_counts():
    field = torch.full((2**16 + 2, 2**15), -1.0, device="cuda")
    field[-2, 5] = 1
    y = 2**16
    assert contours(field).tolist() == [[[4.5, y], [5, y - 0.5], [5.5, y], [5, y + 0.5], [4.5, y]]]
