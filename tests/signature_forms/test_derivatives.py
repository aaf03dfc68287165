"""A backward for an op that writes in place, and `jvp=`."""

import re

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

import opweld as ow

grow = ow.op(
    "forms::grow(float64[N]! x, float64[N] w, int32[1]!? count = None) -> float64[N] before",
    r"""
    __global__ void grow(double* x, const double* w, int* count, double* before, int N) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < N) before[i] = x[i] * x[i], x[i] *= exp(w[i]);
        if (i == 0 && count) ++*count;
    }""",
    backward=lambda grad_x, grad_before, x, w: {"x": grad_x * w.exp() + 2 * grad_before * x / w.exp(), "w": grad_x * x},
    jvp=lambda tangent_x, tangent_w, x, w: {
        "x": tangent_x * w.exp() + tangent_w * x,
        "before": 2 * tangent_x * x / w.exp(),
    },
)


def grow_by_torch(x, w, count=None):
    before = x.clone()
    x.copy_(before * w.exp())
    if count is not None:
        count += 1
    return before * before


def on_a_copy(op, part=slice(None)):
    def function(x, w):
        x = x * 1
        before = op(x if part == slice(None) else x[part], w[part])
        return x, before

    return function


@pytest.fixture
def given(device):
    return tuple(torch.randn(4, dtype=torch.float64, device=device, requires_grad=True) for _ in range(2))


@pytest.mark.parametrize("part", [slice(None), slice(1, 3)], ids=["whole", "a view"])
def test_both_modes_against_finite_differences(part, given):
    assert gradcheck(on_a_copy(grow, part), given, check_forward_ad=True)
    assert gradgradcheck(on_a_copy(grow, part), given, check_fwd_over_rev=True)
    assert gradcheck(lambda w: on_a_copy(grow, part)(given[0].detach(), w), given[1], check_forward_ad=True)


def test_transforms_and_compilation(given, compiled):
    def loss(op):
        return lambda x, w: sum(result.sin().sum() for result in on_a_copy(op)(x, w))

    def tangent(op):
        return lambda x, w: torch.func.jvp(on_a_copy(op), (x, w), (w, x))

    expected = torch.autograd.grad(loss(grow_by_torch)(*given), given)
    assert_close(torch.func.grad(loss(grow), (0, 1))(*given), expected)
    assert_close(torch.autograd.grad(compiled(loss(grow))(*given), given), expected)
    for transform in (tangent, lambda op: torch.func.hessian(loss(op), (0, 1))):
        assert_close(transform(grow)(*given), transform(grow_by_torch)(*given))


sine = ow.op("forms::sine(T[N] x) -> T[N] out", jvp=lambda tangent_x, x: {"out": tangent_x * x.cos()})(
    lambda x: x.sin()
)


def test_forward_mode_over_forward_mode(given):
    x, w = (each.detach() for each in given)
    jacfwd = torch.func.jacfwd
    assert_close(jacfwd(jacfwd(jacfwd(sine)))(x), jacfwd(jacfwd(jacfwd(torch.sin)))(x))

    def curvature(op):
        return jacfwd(jacfwd(lambda x, w: (op(y := x * w.sin(), w), y), (0, 1)), (0, 1))(x, w)

    assert_close(curvature(grow), curvature(grow_by_torch))


def by_jvp(op):
    return lambda x: torch.func.jvp(lambda x: op(x) + x, (x,), (x,))[1]


def by_duals(op):
    def tangent(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.clone())
            return forward_ad.unpack_dual(op(dual) + dual).tangent

    return tangent


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("tangent_of", [by_jvp, by_duals])
def test_forward_mode_inside_a_compiled_graph(tangent_of, backend):
    torch.compiler.reset()
    x = torch.randn(3)
    assert_close(torch.compile(tangent_of(sine), backend=backend, fullgraph=True)(x), x * x.cos() + x)


def test_check_holds_a_jvp_against_the_reference():
    ow.testing.check(sine, torch.sin, torch.randn(3))
    swapped = ow.op(
        "forms::swapped(T[N] a, T[N] b) -> T[N] out", jvp=lambda tangent_a, tangent_b: {"out": tangent_b - tangent_a}
    )(lambda a, b: a - b)
    with pytest.raises(AssertionError, match="in forward mode: the tangent of the result differs"):
        ow.testing.check(swapped, torch.sub, torch.randn(3), torch.randn(3))


def test_a_compiled_function_may_write_to_its_own_argument(given, compiled):
    outcomes = []
    for function in (compiled(lambda x, w: grow(x, w)), grow_by_torch):
        before = function(x := given[0] * 1, given[1])
        outcomes.append((x, torch.autograd.grad((x * before).sum(), given)))
    assert_close(*outcomes)


def test_check_follows_the_write():
    x, w = torch.randn(2, 5, dtype=torch.float64)
    ow.testing.check(grow, grow_by_torch, x, w, torch.zeros(1, dtype=torch.int32))
    wrong = ow.op("forms::wrong(T[N]! x) -> ()", backward=lambda grad_x: {"x": grad_x})(lambda x: (x.mul_(2), None)[1])
    with pytest.raises(AssertionError, match="the gradient of 'x' differs"):
        ow.testing.check(wrong, lambda x: x.mul_(2), x)


def test_what_cannot_be_written_is_refused_before_it_is():
    x, w = torch.ones(2, 3, dtype=torch.float64).unbind()
    leaf = x.clone().requires_grad_()
    for target, message in ((leaf, "is a leaf"), (leaf[:], "is a view of a leaf")):
        with pytest.raises(ow.Error, match=f"'x' is written in place, but {message} that requires a gradient"):
            grow(target, w)
    assert leaf.tolist() == [1, 1, 1]
    before = grow(y := leaf * 1, w)
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        before.sum().backward()

    @ow.op("forms::tally(T[N] x, T[]! total) -> T[N] out", backward=lambda grad_out: {"x": grad_out})
    def tally(x, total):
        total += x.sum()
        return x

    assert tally(leaf, total := x[0].clone()).requires_grad and (total.item(), total.requires_grad) == (4, False)
    with pytest.raises(ow.Error, match="the backward does not take grad_total"):
        tally(x, leaf.sum())


def test_a_jvp_alone_with_a_ragged_argument_and_an_integer_result():
    @ow.op(
        "forms::scaled(T[B, *N] x, T[]? w, float a) -> (T[B, *N] out, int64[B] lengths)",
        jvp=lambda tangent_x, tangent_w, a, N: {"out": tangent_w or tangent_x.with_values(tangent_x.values * a * N)},
    )
    def scaled(x, a, N):
        return x.values * a * N, x.lengths

    x = ow.Ragged.from_counts(torch.randn(3), torch.tensor([1, 2]))
    with forward_ad.dual_level():
        out, _ = scaled(x.with_values(forward_ad.make_dual(x.values, torch.ones(3))), None, 2.0)
        assert forward_ad.unpack_dual(out.values).tangent.tolist() == [6, 6, 6]
    with pytest.raises(ow.Error, match="has no backward"):
        scaled(x.with_values(x.values.requires_grad_()), None, 2.0)[0].values.sum().backward()


@pytest.mark.parametrize(
    ("jvp", "error", "message"),
    [
        (lambda x: {}, ow.SignatureError, "takes no input's tangent"),
        (lambda tangent_y: {}, ow.SignatureError, "Did you mean 'tangent_x'?"),
        (lambda tangent_x: tangent_x, ow.Error, "must return {result name: tangent}, got Tensor"),
        (lambda tangent_x: {"x": tangent_x}, ow.Error, "returned 'x'; it gives the tangents of out"),
        (lambda tangent_x: {}, ow.Error, "left out 'out'"),
        (lambda tangent_x: {"out": tangent_x[:1]}, ow.Error, "the tangent of 'out' must have shape [2], got [1]"),
    ],
)
def test_bad_jvps(jvp, error, message):
    with pytest.raises(error, match=re.escape(message)):
        op = ow.op("forms::negated(T[N] x) -> T[N] out", jvp=jvp)(lambda x: -x)
        torch.func.jvp(op, (torch.ones(2),), (torch.ones(2),))
