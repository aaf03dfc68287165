"""fp8, optional scalars, dtype arguments, linear dimensions and launch sizes."""

import re

import pytest
import torch
from torch.testing import assert_close

import opweld as ow
from opweld.signature.launch import Launch
from opweld.signature.parse import parse

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)

narrow = ow.op(
    "forms::narrow(float32[N] x, float? cap = None, int? shift = 0, bool? flip = None, dtype O = float8_e4m3fn)"
    " -> (O[N] out, O[2] filled = -1.75, acc(O)[N] back)",
    r"""
    template <typename O>
    __global__ void narrow(const float* x, ow::Optional<float> cap, ow::Optional<int8_t> shift,
                           ow::Optional<bool> flip, O* out, ow::acc_t<O>* back, int N) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= N) return;
        const float value = (cap ? fminf(x[i], *cap) : x[i]) + shift.value_or(7);
        out[i] = O(flip.has_value() && !flip.value() ? -value : value);
        back[i] = float(out[i]);
    }""",
    types={"O": FP8},
    requires="cap >= 0",
    backward=lambda grad_back, x, cap: {"x": grad_back if cap is None else grad_back * (x < cap)},
)


def narrow_by_torch(x, cap=None, shift=0, flip=None, dtype=FP8[0]):
    value = (x if cap is None else x.clamp(max=cap)) + (7 if shift is None else shift)
    out = (-value if flip is False else value).to(dtype)
    return out, torch.full((2,), -1.75, device=x.device).to(dtype), out.float()


def assert_same(got, expected):
    assert [(t.dtype, t.float().tolist()) for t in got] == [(t.dtype, t.float().tolist()) for t in expected]


@pytest.mark.parametrize("given", [(), (0.0,), (3, None), (None, -2, False), (None, 0, True, FP8[1])])
def test_optional_scalars_and_a_dtype(given, device):
    x = torch.randn(300, device=device) * 20
    for op in (narrow, narrow.torch_op):
        assert_same(op(x, *given), narrow_by_torch(x, *given))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):  # through the dispatcher
        assert_same(narrow(x.as_subclass(type("Sub", (torch.Tensor,), {})), *given), narrow_by_torch(x, *given))


def test_they_compile_and_export(device, compiled):
    def function(x, cap):
        return *narrow(x, cap, O=FP8[1]), *narrow(x, shift=None)

    x = torch.randn(9, device=device, requires_grad=True)
    for cap in (None, 0.5):
        got = compiled(function, dynamic=True)(x, cap)
        assert_same(got, function(x, cap))
    assert torch.equal(torch.autograd.grad(got[2].sum(), x)[0], (x < 0.5).float())
    module = type("Narrow", (torch.nn.Module,), {"forward": staticmethod(function)})()
    assert_same(torch.export.export(module, (x, None)).module()(x, None), function(x, None))


def test_check_takes_fp8_in_and_out():
    def turn(x, w):
        return (-x.float()).to(x.dtype), x.float() * w

    signature = "forms::turn(float8_e5m2[N] x, float32[N] w) -> (float8_e5m2[N] out, float32[N] y)"
    op = ow.op(signature, backward=lambda grad_y, x: {"w": grad_y * x.float()})(turn)
    ow.testing.check(op, turn, torch.randn(5).to(FP8[1]), torch.randn(5))
    for value in (1.0, 0.25, torch.nan):
        with pytest.raises(AssertionError, match="result 'out' differs"):
            ow.testing.check(op, lambda x, w: (x, x.float() * w), torch.full((5,), value).to(FP8[1]), torch.randn(5))


def test_a_record_tells_none_from_zero_and_one_dtype_from_another():
    @ow.op("forms::full(float? value = None, dtype O = float32) -> O[1] out", replay=True)
    def full(value, O):  # noqa: E741
        return torch.full((1,), 5 if value is None else value, dtype=O)

    results = [full(), full(0.0), full(O=torch.float16), full()]
    assert [(r.item(), r.element_size()) for r in results] == [(5, 4), (0, 4), (5, 2), (5, 4)]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"O": torch.float32}, TypeError, "'O' must be one of float8_e4m3fn, float8_e5m2, got float32"),
        ({"O": torch.qint8}, TypeError, "got qint8"),
        ({"O": "float8_e5m2"}, TypeError, "'O' must be a torch.dtype, got str"),
        ({"O": 24}, TypeError, "'O' must be a torch.dtype, got int"),
        ({"cap": "1"}, TypeError, "'cap' must be a float, got str"),
        ({"cap": -1}, ValueError, "requires cap >= 0"),
        ({"shift": 300}, ValueError, "'shift' is ow::Optional<int8_t>, which cannot hold 300"),
    ],
)
def test_bad_scalars(given, error, message):
    with pytest.raises(error, match=re.escape(message)):
        narrow(torch.ones(1), **given)


@pytest.mark.parametrize("dtype", FP8)
def test_a_fill_rounds_to_fp8_as_torch_does(dtype):
    every = torch.arange(256, dtype=torch.uint8).view(dtype).double()
    finite = every[every.isfinite()].sort()[0]
    values = torch.cat([finite[::9], (finite[1:] + finite[:-1])[::7] / 2]).tolist()
    for part in (values[:32], values[32:]):
        results = ", ".join(f"{str(dtype)[6:]}[1] r{i} = {value!r}" for i, value in enumerate(part))
        op = ow.op(f"forms::fills() -> ({results})", cpu="void fills() {}")
        assert_same([torch.cat(op())], [torch.tensor(part).to(dtype)])


sizes = ow.op(
    "forms::sizes(float32[..., 2 * N] x, float32[N * H + 1]? y = None) -> int64[6] out",
    r"""
    __global__ void sizes(int64_t* out, int N, int H, int spare_numel) {
        if (blockIdx.x + blockIdx.y + threadIdx.x) return;
        out[0] = N, out[1] = H, out[2] = blockDim.x, out[3] = gridDim.x, out[4] = gridDim.y, out[5] = spare_numel;
    }""",
    grid=("multiprocessors", "7 if not H else 12 // H if N > 1 and H < 9 else 2"),
    block="min(next_pow2(N), 64)",
    scratch="uint8[2 * multiprocessors] spare",
)


def test_linear_dimensions_and_launch_sizes(device):
    count = ow.device_info(torch.empty(0, device=device)).multiprocessors
    for n, h, block, rows in [
        (1, None, 1, 7),
        (1, 4, 1, 2),
        (5, 3, 8, 4),
        (8, 0, 8, 7),
        (9, 9, 16, 2),
        (99, 1, 64, 12),
    ]:
        y = None if h is None else torch.ones(n * h + 1, device=device)
        assert sizes(torch.ones(3, 2 * n, device=device), y).tolist() == [n, h or 0, block, count, rows, 2 * count]


def test_a_size_that_no_value_gives():
    for device in ("cpu", "meta"):
        with pytest.raises(ValueError, match=re.escape("no N makes 2 * N equal to 5")):
            sizes(torch.ones(5, device=device))
        with pytest.raises(ValueError, match=re.escape("no H makes N * H + 1 equal to 0")):
            sizes(torch.ones(2, device=device), torch.ones(0, device=device))


def test_a_linear_dimension_stays_a_symbol_and_reaches_the_backward():
    @ow.op(
        "forms::fold(T[B, 2 * N] x, T[N]? bias = None) -> T[B, N] out",
        backward=lambda grad_out, N: {"x": grad_out[:, :N].repeat(1, 2)},
    )
    def fold(x, N):
        return x[:, :N] + x[:, N:]

    function = torch.compile(lambda x: fold(x) * 2, backend="aot_eager", fullgraph=True, dynamic=True)
    for width in (6, 10):
        x = torch.randn(3, width, requires_grad=True)
        with torch.compiler.set_stance("default" if width == 6 else "fail_on_recompile"):
            out = function(x)
        assert_close(out, 2 * x.unflatten(1, (2, -1)).sum(1))
        assert torch.autograd.grad(out.sum() + fold(x).sum(), x)[0].tolist() == [[3] * width] * 3


def test_a_signatures_own_names_keep_their_meaning():
    op = ow.op(
        "forms::own(List[N] x, dtype[N] y, int x_stride0, int multiprocessors) -> int64[2] out",
        "__global__ void own(int64_t* out, int x_stride0) { if (!blockIdx.x) out[0] = x_stride0, out[1] = gridDim.x; }",
        grid="multiprocessors",
        block=1,
        types={"List": ["int32"], "dtype": ["float32"]},
    )
    assert op(torch.ones(2, dtype=torch.int32), torch.ones(2), 9, 3).tolist() == [9, 3]
    shadowed = ow.op("forms::shadowed(List[T[...]] xs, int xs_len) -> int64[xs_len] out")(lambda: torch.arange(3))
    assert len(shadowed([torch.ones(1)], 3)) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float x = None) -> ()", "write float? x"),
        ("(int? n) -> float32[n] out", "'n' is not a dimension or a scalar that can be used here"),
        ("(dtype O = int32) -> O[1] out", "types= says what it can be"),
        ("(dtype float32) -> ()", "already a dtype"),
        ("(dtype O = torch.float16) -> O[1] out", "without 'torch.'"),
        ("(dtype? O = None) -> O[1] out", "a dtype is not optional"),
        ("(Optional[float] x) -> ()", "as in float? cap"),
        ("(Tensor[] xs) -> ()", "a list is List[T[...]]"),
        ("(List[T[...]] xs = None) -> ()", "a list has no default"),
        ("(Generator g) -> ()", "as in Generator? generator = None"),
        ("(Generator? a, Generator? b) -> ()", "at most one Generator"),
        ("(List[T[...]]? xs) -> ()", "is not optional"),
        ("(List[T[B, *N]] xs) -> ()", "a list holds dense tensors"),
        ("(List[T[...]!] xs) -> ()", "a list's ! goes after it"),
        ("(T[N] x) -> List[T[N]] outs", "only an argument can be a list"),
        ("(List[T[...]] xs) -> T[...] out", "but a list, whose tensors have one each"),
        ("(T[N * N] x) -> ()", "the one unknown of a linear expression"),
        ("(T[N * M] x) -> ()", "the one unknown of a linear expression"),
        ("(T[N // 2] x) -> ()", "the one unknown of a linear expression"),
        ("(T[N] x) -> T[next_pow2(N)] out", "next_pow2 is for launch sizes"),
        ("(T[N] x) -> T[1 if N else 2] out", "'if' is for launch sizes"),
        ("(T[N] x) -> T[multiprocessors] out", "'multiprocessors' is not a dimension"),
        ("() -> float8_e4m3fn[1] out = inf", "cannot be filled with inf"),
        ("() -> float8_e4m3fn[1] out = 449", "cannot be filled with 449"),
    ],
)
def test_bad_signatures(text, message):
    with pytest.raises(ow.SignatureError, match=re.escape(message)):
        parse(f"bad{text}")


def test_a_choice_needs_its_else():
    with pytest.raises(ow.SignatureError, match="expected 'else'"):
        Launch.of(parse("bad(T[N] x) -> ()"), None, "1 if N", None, None)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_it_builds_for_a_gpu(arch):
    narrow.compile(arch, O=FP8[arch == "sm_90"])
