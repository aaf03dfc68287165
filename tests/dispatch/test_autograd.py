import weakref

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import opweld as ow


def leaves(device="cpu", count=2, shape=(2, 3)):
    return [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for _ in range(count)]


def copy_op(backward):
    signature = "grad::f(float64[B, N] x, float64[B, N] y) -> (float64[B, N] a, float64[B, N] b)"
    return ow.op(signature, backward=backward)(lambda x, y: (x + y, x - y))


def test_first_and_second_derivatives(product, device, route):
    assert torch.autograd.gradcheck(route(product), leaves(device))
    assert torch.autograd.gradgradcheck(route(product), leaves(device))


def test_an_expanded_gradient(scale, device, route):
    (x,) = leaves(device, 1)
    route(scale)(x.t()).sum().backward()
    assert x.grad.eq(2).all()


def test_what_a_backward_can_name(route):
    seen = {}

    def backward(grad_a, b, N, needs):
        seen.update(b=b, N=N, needs=needs)
        return {"x": grad_a, "y": None}

    x, y = leaves()
    a, b = route(copy_op(backward))(x, y.detach())
    assert (a.requires_grad, b.requires_grad) == (True, False)
    a.sum().backward()
    assert (seen["N"], seen["needs"]) == (3, {"x"})
    assert_close(seen["b"], x - y)
    assert not torch.autograd.grad(copy_op(backward)(x, y)[0].sum(), y)[0].any()


def test_only_what_is_named_is_saved():
    x, y = (leaf * 1 for leaf in leaves())
    a, _ = copy_op(lambda grad_a, y: {"x": grad_a * y, "y": None})(x, y)
    alive = weakref.ref(x), weakref.ref(y)
    del x, y
    assert a.requires_grad
    assert [reference() is not None for reference in alive] == [False, True]


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda grad_a: {"x": grad_a}, "left out 'y'"),
        (lambda grad_a: {"x": grad_a, "y": None, "z": None}, "returned 'z'"),
        (lambda grad_a: (grad_a, grad_a), "must return"),
        (lambda grad_a: {"x": grad_a.expand(4, 2, 3), "y": None}, r"must have shape \[2, 3\]"),
        (None, "grad::f has no backward"),
    ],
)
def test_a_wrong_or_missing_backward_is_an_error(route, backward, message):
    a, _ = route(copy_op(backward))(*leaves())
    with pytest.raises(ow.Error, match=message):
        a.sum().backward()


def test_a_missing_backward_fails_only_when_compiled_code_runs_it():
    op = copy_op(None)
    x, y = leaves()
    out = torch.compile(lambda x, y: op(x, y)[0], backend="aot_eager", fullgraph=True)(x, y)
    assert_close(out, x + y)
    with pytest.raises(ow.Error, match="has no backward"):
        out.sum().backward()


def test_a_backward_that_does_not_fit():
    with pytest.raises(ow.SignatureError, match="Did you mean 'grad_a'"):
        copy_op(lambda grad_aa: {})
    with pytest.raises(ow.SignatureError, match="takes no result's gradient"):
        copy_op(lambda x: {})
    with pytest.raises(ow.SignatureError, match="grad_<argument> for one that is written in place"):
        ow.op("grad::g(T[N]! x) -> T[N] y", backward=lambda y: {})


def test_a_raw_launch_in_a_backward_cannot_be_differentiated(source):
    kernel = ow.Module(source)["product", torch.float64]

    def backward(grad_a, y):
        out = torch.empty_like(y)
        kernel[1, 32](grad_a.contiguous(), y, out, out.numel())
        return {"x": out, "y": None}

    x, y = leaves()
    assert_close(torch.autograd.grad(copy_op(backward)(x, y)[0].sum(), x)[0], y)
    with pytest.raises(ow.Error, match="launches a kernel itself"):
        torch.autograd.grad(copy_op(backward)(x, y)[0].sum(), x, create_graph=True)


def test_forward_mode_is_an_error(product, add_into, route):
    x = torch.ones(3)
    with forward_ad.dual_level():
        assert_close(route(product)(x, x), x)
        for op in (product, add_into):
            with pytest.raises(ow.Error, match="forward-mode"):
                route(op)(x.clone(), forward_ad.make_dual(x, x))
    with pytest.raises(ow.Error, match="forward-mode"):
        torch.func.jvp(lambda x: route(product)(x, x), (x,), (x,))


def test_in_place_bumps_the_version(add_into, device, route):
    weight, acc = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
    out = (weight * acc).sum()
    route(add_into)(acc, torch.ones_like(acc))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.backward()


def test_in_place_with_a_gradient_is_an_error(add_into, route):
    tracked, plain = torch.ones(3, requires_grad=True), torch.ones(3)
    for arguments in [(tracked, plain), (tracked * 1, plain), (plain, tracked)]:
        with pytest.raises(ow.Error, match="requires a gradient"):
            route(add_into)(*arguments)
    with torch.no_grad():
        route(add_into)(tracked, plain)
    assert (tracked.tolist(), plain.tolist()) == ([2] * 3, [1] * 3)


def test_a_result_can_be_changed_in_place():
    op = ow.op("grad::viewed(float64[2, 3] x) -> float64[6] out", backward=lambda grad_out: {"x": grad_out.view(2, 3)})(
        lambda x: (x + 0).view(6)
    )
    (x,) = leaves(count=1)
    op(x).mul_(2).sum().backward()
    assert x.grad.eq(2).all()


@pytest.mark.parametrize("bias", [None, torch.ones(7)])
def test_a_backward_gets_each_dimension_wherever_it_stands(bias):
    seen = {}

    def backward(grad_out, A, Z, R, N, C, K):
        seen.update(A=A, Z=Z, R=R, N=N, C=C, K=K)
        return {"x": None}

    signature = "t::dims(float32[A, ..., Z] x, float32[R, *N] rows, float32[C]? bias) -> float32[2, ?K] out"
    op = ow.op(signature, backward=backward)(lambda: torch.zeros(2, 9))
    op(torch.ones(2, 3, 4, 5, requires_grad=True), ow.Ragged.from_list([[1.0] * 5, [], [1.0]]), bias).sum().backward()
    assert seen == {"A": 2, "Z": 5, "R": 3, "N": 6, "C": 0 if bias is None else 7, "K": 9}
