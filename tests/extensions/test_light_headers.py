import gc
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import opweld as ow


@pytest.fixture(scope="module")
def toolbox():
    return ow.load_extension("toolbox", Path(__file__).with_name("toolbox") / "toolbox.cpp", ["-O0"])


def test_maths_is_torchs_and_autograd_sees_it(toolbox, device):
    x = torch.rand(3, 4, device=device, requires_grad=True)
    largest, where = x.max(1, keepdim=True)
    written = x.clone()
    written[0] = 7
    written[1:, 0] = x[0, :2]
    expected = [
        0.5 * x.sum(1) + 2 * x @ x.t(),
        1 - 2 / x.exp() * x.sigmoid(),
        torch.cat([largest, where.float()], 1),
        x[:, 1:].flatten().clamp(0.25, 0.75),
        written + 1,
        x.double().mean().view(1, 1),
        (x > 0.5).cumsum(1),
        x.argsort(0, descending=True),
        torch.stack(x.chunk(2, 1)).permute(2, 0, 1),
        (x.min().item() + 3 * x[0, 0]).expand(2),
        x[None, :, 1],
        torch.nn.functional.elu(x - 0.5, 2),
    ]
    got = toolbox.maths(x)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(torch.autograd.grad(got[0].sum(), x), torch.autograd.grad(expected[0].sum(), x))


def test_it_follows_torchs_cxx_and_not_its_python(toolbox):
    x, whole = torch.rand(5, 40), torch.arange(3)
    expected = [torch.full_like(x, 3) / x, 1 - whole, x.argsort(dim=1, stable=True), x.argmax().view(1, 1)]
    torch.testing.assert_close(toolbox.subtleties(x, whole), expected, rtol=0, atol=0)


def test_a_write_through_data_is_hidden_from_autograd(toolbox):
    x = torch.ones(2, requires_grad=True)
    loss = (x * x).sum()
    toolbox.zero_unseen(x)
    assert torch.autograd.grad(loss, x)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("x", "dense", "layout"),
    [
        (torch.ones(2, 3), True, torch.contiguous_format),
        (torch.ones(2, 3).t(), True, torch.contiguous_format),
        (torch.ones(2, 6)[:, ::2], False, torch.contiguous_format),
        (torch.ones(1).expand(3), False, torch.contiguous_format),
        (torch.ones(3, 0).t(), True, torch.contiguous_format),
        (torch.ones(()), True, torch.contiguous_format),
        (torch.ones(2, 3, 4, 5), True, torch.contiguous_format),
        (torch.ones(2, 4, 5, 3).permute(0, 3, 1, 2), True, torch.channels_last),
        (torch.ones(2, 4, 5, 3).permute(0, 3, 1, 2)[:, :2], False, torch.channels_last),
    ],
)
def test_a_tensors_layout(toolbox, x, dense, layout):
    sizes, strides, contiguous, is_dense, like, *rest = toolbox.describe(x)
    assert (sizes, strides, contiguous, is_dense) == (list(x.shape), list(x.stride()), x.is_contiguous(), dense)
    assert like.stride() == torch.empty(x.shape, memory_format=layout).stride()
    assert rest == [torch.float32, False, f"cpu Float {list(x.shape)}"]


@pytest.mark.parametrize("size", [(), (2, 0, 3), (2, 3), (1,) * 9])
def test_new_tensors_are_as_torch_makes_them(toolbox, device, size):
    for x in (torch.ones(2, 3, dtype=torch.float64, device=device), torch.ones(2, 3, device=device).t()):
        like = [torch.zeros_like(x), torch.zeros_like(x, dtype=torch.bool)]
        expected = [x.new_zeros(size), *like, x.new_ones(size), torch.zeros(size), x.new_zeros(size)]
        got = toolbox.make(x, size)
        torch.testing.assert_close(got, expected, check_stride=True)
        assert [tensor.requires_grad for tensor in got] == [False] * 5 + [True]


@pytest.mark.parametrize(("size", "message"), [((-1,), "negative"), ((2**40, 2**40), "overflow"), ((2**50,), "alloc")])
def test_a_size_that_cannot_be_made(toolbox, size, message):
    with pytest.raises(RuntimeError, match=message):
        toolbox.make(torch.ones(1), size)


def test_threads_may_use_tensors(toolbox):
    x = torch.rand(50, 3)
    assert toolbox.total(x) == pytest.approx((x.sum() + x[:, 0].sum()).item())


def test_attributes_globals_and_none(toolbox):
    assert (toolbox.__name__, toolbox.__doc__, toolbox.WIDTH) == ("toolbox", "a toolbox", 64)
    assert toolbox.kept().tolist() == [0, 1, 2]
    assert toolbox.nothing() is None


def test_a_resized_argument_is_seen_at_once(toolbox):
    x = torch.zeros(2)
    toolbox.grow(x)
    assert (len(x), x[-1]) == (102, 5)


def test_an_overload_that_needs_no_conversion_wins(toolbox):
    given = [1.0, 1, np.int64(1), 1000, "é", [torch.ones(1)] * 2]
    assert [toolbox.which(value) for value in given] == ["real", "small", "small", "real", "é!", 2]


def test_keywords_and_defaults(toolbox):
    x = torch.nn.Parameter(torch.ones(2, 2))
    assert toolbox.shift(x).tolist() == [1] * 4
    assert toolbox.shift(x, flip=np.True_, shape=torch.Size([1, 4]), by=x).tolist() == [[-2] * 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.fail(x), "fail: expected 2 arguments, got 1"),
        (lambda m, x: m.fail(x, 1, 2), "expected 2 arguments, got 3"),
        (lambda m, x: m.fail(None, 1), "expected torch.Tensor for argument 1, got NoneType"),
        (lambda m, x: m.fail(x, 1.0), r"expected int \(int32\) for argument 2, got float"),
        (lambda m, x: m.fail(x, 2**31), "got the int 2147483648"),
        (lambda m, x: m.fail(x, way=1), "no parameter named 'way'"),
        (lambda m, x: m.shift(x, x=x), "got 'x' twice"),
        (lambda m, x: m.shift(by=x), "'x' is missing"),
        (lambda m, x: m.shift(x, shape=["a"]), "expected a list for argument 'shape'"),
        (lambda m, x: m.which(None), "expected float .*; or expected int"),
    ],
)
def test_wrong_arguments(toolbox, call, message):
    with pytest.raises(TypeError, match=message):
        call(toolbox, torch.ones(2))


@pytest.mark.parametrize(
    ("way", "kind", "message"),
    [
        (0, RuntimeError, r"^bad shape \[2\] for 1.5$"),
        (1, ValueError, "Expected way != 1 to be true"),
        (2, IndexError, "Dimension out of range"),
        (3, RuntimeError, "expected scalar type Int but found Float"),
        (4, RuntimeError, "invalid for input of size 2"),
        (5, RuntimeError, "plain"),
        (6, IndexError, "fail"),
        (7, ow.KernelError, r"exit\(4\)"),
        (8, RuntimeError, "undefined"),
        (9, NotImplementedError, "\"fail\" not implemented for 'Float'"),
        (10, ow.KernelError, "illegal memory access"),
    ],
)
def test_failures_become_python_errors(toolbox, way, kind, message):
    with pytest.raises(kind, match=message):
        toolbox.fail(torch.ones(2), way)
    assert toolbox.which("alive") == "alive!"


def test_tensors_with_no_plain_memory_are_refused(toolbox):
    with pytest.raises(ValueError, match="on the CPU or a CUDA device"):
        toolbox.total(torch.ones(2, 2, device="meta"))
    with pytest.raises(ValueError, match="sparse"):
        toolbox.total(torch.ones(2, 2).to_sparse())


def test_no_reference_is_kept(toolbox):
    x, shape = torch.rand(3, 4), [2, 6]
    before = sys.getrefcount(shape)
    made = [weakref.ref(tensor) for tensor in (x, *toolbox.maths(x), toolbox.shift(x, x, shape))]
    del x
    gc.collect()
    assert [alive() for alive in made] == [None] * 14
    assert sys.getrefcount(shape) == before
