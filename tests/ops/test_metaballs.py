"""The metaball field against its formula in float64."""

import contextlib
import math
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.ops import metaballs
from opweld.ops.fields.metaballs import _backward, _backward_3d, _metaballs_3d


def formula(balls, *sides):
    points = torch.ones(sides).nonzero().flip(1)
    centres, r = balls.cpu().double()[..., None, :-1], balls.cpu().double()[..., -1:]
    return (r**2 / ((points - centres).square().sum(-1) + 0.1)).sum(-2).view(*balls.shape[:-2], *sides) - 1


def scattered(*shape, axes=2):
    unit = torch.rand(*shape, axes + 1)
    return unit * torch.tensor([*[60, 50, 15][:axes], 4]) - torch.tensor([5] * axes + [0])


def compare(balls, *sides, tolerance=1e-5):
    balls = balls.requires_grad_()
    got, expected = metaballs(balls, *sides), formula(balls, *sides)
    assert (got.dtype, got.device) == (balls.dtype, balls.device)
    torch.testing.assert_close(got.cpu().double(), expected, rtol=tolerance, atol=tolerance)
    incoming = torch.randn(got.shape).to(got)
    (grad,) = torch.autograd.grad(got, balls, incoming)
    (wanted,) = torch.autograd.grad(expected, balls, incoming.cpu().double())
    torch.testing.assert_close(grad, wanted, rtol=10 * tolerance, atol=100 * tolerance)


@pytest.mark.parametrize("shape, height, width", [((7,), 45, 70), ((2, 131), 33, 9), ((3,), 2, 1100)])
def test_field_and_gradient(where, shape, height, width):
    compare(scattered(*shape).to(where), height, width)


def test_halves(where):
    compare(scattered(5).to(where, torch.bfloat16), 20, 37, tolerance=1e-2)


@pytest.mark.parametrize(
    "shape, sides", [((7,), (5, 35, 41)), ((2, 131), (3, 9, 4)), ((1,), (2, 1, 1100)), ((3000,), (7, 10, 2))], ids=str
)
def test_in_space(where, shape, sides):
    """With thousands of balls, each sum of the gradient runs over several images."""
    compare(scattered(*shape, axes=3).to(where), *sides)


def test_sides_may_be_named():
    flat, solid = scattered(3), scattered(3, axes=3)
    for field in (metaballs(flat, 4, width=5), metaballs(width=5, balls=flat, height=4)):
        assert torch.equal(field, torch.ops.opweld.metaballs(flat, 4, 5))
    for field in (metaballs(solid, 3, 4, width=5), metaballs(width=5, balls=solid, depth=3, height=4)):
        assert torch.equal(field, metaballs(solid, 3, 4, 5))
    assert torch.equal(pickle.loads(pickle.dumps(metaballs))(solid, 3, 4, 5), field)


@pytest.mark.long
def test_torch_compile_with_changing_sizes(device):
    compiled = torch.compile(lambda b, *s: metaballs(b, *s).square(), fullgraph=True, dynamic=True, backend="aot_eager")
    for count, sides in ((5, (3, 9, 6)), (7, (4, 20, 5))):
        balls = scattered(count, axes=3).to(device).requires_grad_()
        got, expected = compiled(balls, *sides), metaballs(balls, *sides).square()
        torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), balls)) for y in (got, expected)))


@settings(max_examples=20)
@given(st.integers(0, 9), st.integers(0, 3), st.integers(0, 40), st.integers(0, 70), st.booleans())
def test_any_size(count, depth, height, width, emulated):
    with ow.emulate() if emulated else contextlib.nullcontext():
        compare(scattered(count), height, width)
        compare(scattered(count, axes=3), depth, height, width)


def test_far_and_broken_balls(where):
    far = torch.tensor([[3, 2, 1.5], [1e18, 0, 1e18], [math.inf, 0, 1], [0, -1e12, 2]], device=where)
    torch.testing.assert_close(metaballs(far, 5, 6).cpu(), formula(far, 5, 6).float())
    far[0, 1] = math.nan
    assert metaballs(far, 5, 6).isnan().all()
    far = torch.tensor([[3, 2, 1, 1.5], [0, 0, 1e18, 1e7], [0, 0, -1e18, 1e7], [0, 0, math.inf, 1]], device=where)
    torch.testing.assert_close(metaballs(far, 2, 5, 6).cpu(), formula(far, 2, 5, 6).float())


def test_gradcheck(device):
    balls = (scattered(2, 3).double() / 8).to(device).requires_grad_()
    assert torch.autograd.gradcheck(lambda b: metaballs(b, 5, 6), balls)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="balls"):
        metaballs(torch.ones(4, 2), 5, 5)
    with pytest.raises(ValueError, match="height"):
        metaballs(torch.ones(4, 3), -1, 5)
    with pytest.raises(ValueError, match="width"):
        metaballs(torch.ones(4, 3), 1, 2**24 + 1)
    for balls, sides in ((torch.ones(4, 4), (5, 5)), (torch.ones(4, 3), (5, 5, 5))):
        with pytest.raises(ValueError, match="balls"):
            metaballs(balls, *sides)
    with pytest.raises(ValueError, match="depth"):
        metaballs(torch.ones(4, 4), -1, 5, 5)
    with pytest.raises(TypeError, match="width"):
        metaballs(torch.ones(4, 4), depth=5, height=5)


def test_checked_mode_finds_nothing():
    with ow.checked():
        compare(scattered(130), 17, 3)
        compare(scattered(5, axes=3), 2, 9, 3)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_builds_for_gpus(arch):
    metaballs.compile(arch, T=torch.float32)
    _backward.compile(arch, T=torch.float16)
    if arch == "sm_90":
        _metaballs_3d.compile(arch, T=torch.float16)
        _backward_3d.compile(arch, T=torch.float32)
