"""Arguments written in place, with the rest of torch."""

import ctypes

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import opweld as ow


def test_compile_may_drop_a_clone(add_into, device):
    def shifted(x):
        y = x * 2
        add_into(y[1:], y[:-1].clone())
        add_into(y, y.clone())
        return y

    x = torch.arange(600.0, device=device)
    expected = 2 * (2 * x + torch.cat([x[:1], 2 * x[:-1]]))
    torch.compiler.reset()
    assert_close(torch.compile(shifted, fullgraph=True)(x), expected)


def test_through_torch_ops_an_input_keeps_its_value_from_before_the_call(add_into, device):
    y = torch.arange(600.0, device=device)
    expected = torch.cat([y[:1], y[1:] + y[:-1]])
    with pytest.raises(ValueError, match="'acc' is written in place, but overlaps 'x'"):
        add_into(y[1:], y[:-1])
    add_into.torch_op(y[1:], y[:-1])
    assert_close(y, expected)


def test_an_expanded_argument_is_refused_under_vmap(add_into, route):
    memory = torch.zeros(4)
    for depth, acc in [(1, memory.expand(3, 4)), (2, memory.expand(3, 2, 4)), (1, memory.as_strided((3, 2), (1, 1)))]:
        function = lambda acc, x: route(add_into)(acc, x) or x  # noqa: E731
        for _ in range(depth):
            function = torch.vmap(function)
        with pytest.raises(ValueError, match="overlaps itself"):
            function(acc, torch.ones(acc.shape))
    assert not memory.any()


def test_an_inference_tensor_is_read_only_outside_inference_mode(add_into, device, route):
    with torch.inference_mode():
        acc = torch.zeros(3, device=device)
    with pytest.raises(ow.Error, match="'acc' is written in place, but is an inference tensor"):
        route(add_into)(acc, torch.ones(3, device=device))
    assert not acc.any()
    route(add_into)(normal := torch.ones(3, device=device), acc)
    assert normal.tolist() == [1] * 3


def test_lazy_views_are_written_as_they_read(add_into, device, route):
    turn = ow.op(
        "writes::turn(complex64[N]! z, complex64[N] w) -> ()",
        "__global__ void turn(float2* z, const float2* w, int N) { if (threadIdx.x < N) z[threadIdx.x].y += w->y; }",
    )
    z, w = torch.zeros(3, dtype=torch.cfloat, device=device), torch.full((3,), 2j, device=device)
    route(turn)(z.conj(), w)
    assert z.tolist() == [-2j] * 3
    route(turn)(z, w.conj())
    assert z.tolist() == [-4j] * 3
    route(add_into)(z.conj().imag, torch.ones(3, device=device))  # a lazy negative
    assert z.tolist() == [-5j] * 3


def test_functionalize(add_into, route):
    def step(x, y):
        doubled = 2 * x
        route(add_into)(doubled[1:3], y[1:3])
        route(add_into)(x, y)
        return doubled

    x, y = torch.ones(3), torch.arange(3.0)
    assert torch.func.functionalize(step)(x, y).tolist() == [2, 3, 4]
    assert x.tolist() == [1, 2, 3]
    assert make_fx(torch.func.functionalize(step))(x.clone(), y)(x, y).tolist() == [2, 5, 8]
    rows = torch.ones(2, 3)
    assert torch.vmap(torch.func.functionalize(step), (0, None))(rows, y).tolist() == [[2, 3, 4]] * 2
    assert rows.tolist() == [[1, 2, 3]] * 2


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs a NumPy that exports the flag")
def test_any_read_only_array_is_only_read(source):
    kernels, text = ow.Module(source), ctypes.string_at(np.ones(4, np.float32).ctypes.data, 16)
    frozen, acc = np.frombuffer(text, np.float32), np.zeros(4, np.float32)
    before = frozen.copy()
    with pytest.raises(ValueError, match="'acc' is not const, and the array is read-only"):
        kernels.add_into[1, 4](Producer(frozen), acc, 4)
    kernels.add_into[1, 4](Producer(acc), Producer(frozen), 4)
    assert acc.tobytes() == frozen.tobytes() == before.tobytes()
    with pytest.raises(ValueError, match="argument 2 has a negative stride"):
        kernels.add_into[1, 4](acc, Producer(before[::-1]), 4)


def test_freed_memory_is_refused(product, route):
    whole = torch.ones(64)
    parts = whole[:4], whole[32:36]
    whole.untyped_storage().resize_(0)  # as FSDP leaves a parameter
    for part in parts:
        with pytest.raises(ValueError, match="freed"):
            route(product)(part, part)
