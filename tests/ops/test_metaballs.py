"""The metaball field against its formula in float64."""

import contextlib
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.ops import metaballs
from opweld.ops.fields.metaballs import _backward


def formula(balls, height, width):
    x, y, r = balls.cpu().double()[..., None, None].unbind(-3)
    return (r**2 / ((torch.arange(width) - x) ** 2 + (torch.arange(height)[:, None] - y) ** 2 + 0.1)).sum(-3) - 1


def scattered(*shape):
    return torch.rand(*shape, 3) * torch.tensor([60, 50, 4]) - torch.tensor([5, 5, 0])


def compare(balls, height, width, tolerance=1e-5):
    balls = balls.requires_grad_()
    got, expected = metaballs(balls, height, width), formula(balls, height, width)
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
    compare(scattered(5).to(where, torch.bfloat16), 20, 37, 1e-2)


@settings(max_examples=20)
@given(count=st.integers(0, 9), height=st.integers(0, 40), width=st.integers(0, 70), emulated=st.booleans())
def test_any_size(count, height, width, emulated):
    with ow.emulate() if emulated else contextlib.nullcontext():
        compare(scattered(count), height, width)


def test_far_and_broken_balls(where):
    far = torch.tensor([[3, 2, 1.5], [1e18, 0, 1e18], [math.inf, 0, 1], [0, -1e12, 2]], device=where)
    torch.testing.assert_close(metaballs(far, 5, 6).cpu(), formula(far, 5, 6).float())
    far[0, 1] = math.nan
    assert metaballs(far, 5, 6).isnan().all()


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


def test_checked_mode_finds_nothing():
    with ow.checked():
        compare(scattered(130), 17, 3)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_builds_for_gpus(arch):
    metaballs.compile(arch, T=torch.float32)
    _backward.compile(arch, T=torch.float16)
