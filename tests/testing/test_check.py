import functools

import pytest
import torch

import opweld as ow

KERNEL = """
__global__ void f(ow::Tensor<const float, 2> x, float* out, int N, int M) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N * M + OVER) out[i] = VALUE;
}"""
RIGHT = "x(i / M % N, i % M) * 3"


def define(value=RIGHT, over=0, backward=lambda grad_out: {"x": grad_out * 3}, **settings):
    signature = "checking::f(float32[N, M] x) -> float32[N, M] out"
    return ow.op(signature, KERNEL, defines={"VALUE": value, "OVER": over}, backward=backward, **settings)


def test_a_right_op_passes(device):
    ow.testing.check(define(), lambda x: x.double() * 3, torch.randn(3, 5, device=device))


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        (
            {"value": f"{RIGHT} + (i == 7) + (i == 2) * 0.1f"},
            AssertionError,
            r"2 of 15 .* at \[1, 2\]: got 22.0, expected 21",
        ),
        ({"value": f"i == 4 ? NAN : {RIGHT}"}, AssertionError, r"at \[0, 4\]: got nan"),
        ({"over": 1}, ow.KernelError, "'out'"),
        ({"over": -1}, ow.KernelError, "'out'"),
        ({"value": "x.data()[i] * 3"}, (AssertionError, ow.KernelError), "strided"),
        ({"backward": lambda grad_out: {"x": grad_out * 2}}, AssertionError, "the gradient of 'x'"),
        (
            {"cpu": "void f(float* out, int N, int M) { for (int i = 0; i < N * M; ++i) out[i] = 0; }"},
            AssertionError,
            "on cpu",
        ),
    ],
    ids=["value", "nan", "overrun", "unwritten", "layout", "gradient", "cpu"],
)
def test_each_kind_of_fault_fails(settings, error, message):
    with pytest.raises(error, match=message):
        ow.testing.check(define(**settings), lambda x: x * 3, torch.arange(15.0).view(3, 5))


def test_a_reference_must_have_the_gradient():
    with pytest.raises(AssertionError, match="reference has no gradient"):
        ow.testing.check(define(), lambda x: x.detach().numpy() * 3, torch.ones(2, 2))


def test_in_place_ragged_and_keywords():
    @ow.op("checking::g(float32[B, *N] x, float32[B]! acc, float a = 1) -> (float32[B, *N] y, int64[B] n)")
    def g(x, acc, a):
        acc += a
        return x.values * a, x.lengths

    x, acc = ow.Ragged.from_list([[1.0], [2.0, 3.0]]), torch.zeros(2)
    ow.testing.check(
        g, lambda x, acc, a: (x.with_values(x.values * a), x.lengths + 0 * acc.add_(a).long()), x, acc, a=2.0
    )
    assert not acc.any()
    with pytest.raises(AssertionError, match="'acc' after the call"):
        ow.testing.check(g, lambda x, acc: (x, x.lengths), x, acc)


def test_none_leaves_a_result_out():
    @ow.op("checking::pair(T[N] x) -> (T[N] y, T[N] workspace)", backward=lambda grad_y: {"x": 2 * grad_y})
    def pair(x):
        return 2 * x, x.flip(0)

    ow.testing.check(pair, lambda x: (2 * x, None), torch.randn(3))
    with pytest.raises(AssertionError, match="result 'y' differs"):
        ow.testing.check(pair, lambda x: (3 * x, None), torch.randn(3))
    with pytest.raises(AssertionError, match="nothing to compare"):
        ow.testing.check(pair, lambda x: (None, None), torch.randn(3))


def test_long_sums_in_another_order_pass_and_a_missing_term_does_not():
    def product(a, b, terms=2048):
        return functools.reduce(torch.add, map(torch.outer, a.T[:terms], b))

    a, b = torch.randn(48, 2048), torch.randn(2048, 48)
    ow.testing.check(product, torch.matmul, a, b)
    with pytest.raises(AssertionError, match="differs"):
        ow.testing.check(product, torch.matmul, a, b, atol=1e-5)
    with pytest.raises(AssertionError, match="differs"):
        ow.testing.check(functools.partial(product, terms=2047), torch.matmul, a, b)


def test_arguments_in_a_tuple_and_a_reference_in_the_op_s_place():
    op, x = define(), torch.ones(2, 2)
    with pytest.raises(TypeError, match="one by one"):
        ow.testing.check(op, lambda x: x * 3, (x,))
    with pytest.warns(UserWarning, match="the op first and the reference second"):
        ow.testing.check(lambda x: x * 3, op, x)


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the kernel runs there")
def test_with_no_gpu_it_compiles_for_one():
    source = "__global__ void k(float* out, int n) { *out = __builtin_powi(1.0, n); }"
    op = ow.op("check::k(int n) -> float32[1] out", source, grid=1, block=1)
    for _ in range(2):
        with pytest.raises(ow.CompileError, match="NVRTC"):
            ow.testing.check(op, lambda n: torch.ones(1), 1)
