"""What torch.compile and the tracers may assume of an op, and of a launch that is no op."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import opweld as ow


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager"} | options)


def counting(signature, **settings):
    calls = []
    op = ow.op(signature, backward=lambda grad_y: {"x": grad_y}, **settings)(
        lambda x: x + len(calls.append(0) or calls)
    )
    return op, calls


@pytest.mark.parametrize(("settings", "expected"), [({}, 2), ({"pure": True}, 1)])
def test_calls_are_merged_only_if_the_op_says_that_it_is_pure(route, settings, expected):
    op, calls = counting("purity::count(float32[N] x) -> float32[N] y", **settings)
    call = route(op)
    compiled(lambda x: (call(x) - call(x)).abs().sum())(torch.ones(3, requires_grad=True))
    assert len(calls) == expected


def test_a_random_op_that_writes_in_place_draws_twice():
    noise = ow.op("purity::noise(float32[N]! x) -> ()")(lambda x: x.normal_() is None or None)

    def difference(x):
        a, b = torch.zeros(50), torch.zeros(50)
        noise(a)
        noise(b)
        return (x * (a - b)).abs().sum()

    assert compiled(difference)(torch.ones(50, requires_grad=True)) > 10


def test_cpu_code_may_be_random_too():
    draw = ow.op(
        "purity::draw(float32[] x) -> float32[] y",
        cpu="void draw(const float* x, float* y) { static int state; *y = *x + ++state; }",
        backward=lambda grad_y: {"x": grad_y},
    )
    assert compiled(lambda x: (draw(x) - draw(x)).abs())(torch.ones((), requires_grad=True)) == 1


def test_checkpointing_repeats_a_draw(device):
    dropout = ow.op("purity::dropout(float32[N] x) -> float32[N] y", backward=lambda grad_y, y: {"x": grad_y * y})(
        lambda x: x * (torch.rand_like(x) < 0.5)
    )
    x = torch.ones(200, device=device, requires_grad=True)
    y = compiled(lambda x: checkpoint(lambda x: 1 * dropout(x), x, use_reentrant=False))(x)
    y.sum().backward()
    assert x.grad.equal(y) and 50 < y.sum() < 150


@pytest.mark.gpu
@pytest.mark.parametrize("capturable", [None, True])
def test_reduce_overhead_captures_only_what_may_be(capturable):
    calls = []

    @ow.op("purity::lift(float32[N] x) -> float32[N] y", capturable=capturable)
    def lift(x):
        calls.append(0)
        return x + (x.max() if capturable else x.max().item())

    model = compiled(lambda x: lift(x * 2) + 1, backend="inductor", mode="reduce-overhead")
    for step in range(6):
        assert model(torch.full((4,), float(step), device="cuda")).tolist() == [4 * step + 1] * 4
    assert (len(calls) < 6) == bool(capturable)


def test_a_size_that_the_data_decides_cannot_be_captured():
    with pytest.raises(ow.SignatureError, match="cannot be capturable: only the data decides 'K'"):
        ow.op("purity::some(float32[N] x) -> float32[?K] y", capturable=True)


@pytest.fixture
def doubled(source):
    kernels = ow.Module(source)

    def launch(x):
        out = torch.empty_like(x)
        kernels["scale", x.dtype][1, 32](x, 2.0, out, x.numel())
        return out

    return launch


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, x: make_fx(function)(x)], ids=["jit", "make_fx"])
def test_a_tracer_records_a_launch_inside_an_op_and_refuses_a_bare_one(doubled, trace):
    def bare(x):
        kernels.touch[1, 1](x)
        return x + 1

    kernels = ow.Module("__global__ void touch(float* x) { *x = 0; }")
    with pytest.raises(ow.Error, match=r"touch is not a torch op, so .* cannot record it"):
        trace(bare, torch.ones(2))
    op = ow.op("purity::doubled(float32[N] x) -> float32[N] y")(doubled)
    assert trace(lambda x: op(x) + x, torch.ones(2))(torch.full((2,), 10.0)).tolist() == [30, 30]


def test_jit_trace_takes_a_launch_inside_an_autograd_function():
    kernels = ow.Module("__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }")

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            kernels.twice[1, 2](x, y := torch.empty_like(x))
            return y

    assert torch.jit.trace(lambda x: Twice.apply(x), torch.ones(2))(torch.full((2,), 10.0)).tolist() == [20, 20]


def test_a_mode_that_only_watches_does_not_stop_a_launch(doubled):
    with torch.utils.flop_counter.FlopCounterMode(display=False):
        assert doubled(torch.ones(2)).tolist() == [2, 2]
