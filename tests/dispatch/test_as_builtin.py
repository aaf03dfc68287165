import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import opweld as ow


def test_opcheck(product, add_into, device):
    x, y = torch.randn(2, 3, 4, device=device)
    assert set(torch.library.opcheck(product.torch_op, (x.t().requires_grad_(), y.t())).values()) == {"SUCCESS"}
    assert set(torch.library.opcheck(add_into.torch_op, (x.clone(), y.clone())).values()) == {"SUCCESS"}


def test_compile_once_for_every_size(product, route):
    tile = ow.op("builtin::tile(T[N, 2] x, int k) -> T[N * k, min(k, 2)] out", requires="N % 2 == 0")(
        lambda x, k: x.repeat(k, 1)
    )
    multiply, repeat, counter = route(product), route(tile), CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()
    compiled = torch.compile(lambda x, k: repeat(multiply(x, x), k) + 1, backend=counter, fullgraph=True, dynamic=True)
    for n, k in [(4, 3), (6, 5), (10, 7)]:
        x = torch.randn(n, 2)
        assert_close(compiled(x, k), (x * x).repeat(k, 1) + 1)
    assert counter.frame_count == 1
    with pytest.raises(ValueError, match="requires N % 2 == 0"):
        compiled(torch.ones(5, 2), 3)


def test_inductor(product, add_into, device):
    def step(x, acc):
        add_into(acc, x.detach())
        return product(x.t(), x.t())

    x, acc = torch.randn(3, 4, device=device, requires_grad=True), torch.ones(3, 4, device=device)
    torch.compiler.reset()
    out = torch.compile(step, fullgraph=True, dynamic=True)(x, acc)
    out.sum().backward()
    assert_close((out, acc, x.grad), ((x * x).t(), x + 1, 2 * x))


@pytest.mark.parametrize("strict", [False, True])
def test_export(product, route, strict):
    multiply = route(product)

    class Square(torch.nn.Module):
        def forward(self, x):
            return multiply(x, x)

    program = torch.export.export(
        Square(), (torch.ones(3),), dynamic_shapes=[{0: torch.export.Dim("n")}], strict=strict
    )
    assert product.torch_op in [node.target for node in program.run_decompositions().graph.nodes]
    stored = io.BytesIO()
    torch.export.save(program, stored)
    stored.seek(0)
    assert_close(torch.export.load(stored).module()(torch.arange(5.0)), torch.arange(5.0) ** 2)


def test_tracers_see_the_public_op(product):
    x = torch.ones(3)
    for graph in (make_fx(lambda x: product(x, x))(x), torch.fx.symbolic_trace(lambda x: product(x, x))):
        assert product.torch_op in [node.target for node in graph.graph.nodes]


def test_meta_and_fake(product, route):
    x = torch.empty(2, 3, dtype=torch.float16, device="meta")
    out = route(product)(x, x)
    assert (out.shape, out.dtype, out.device.type) == ((2, 3), torch.float16, "meta")
    with FakeTensorMode():
        x = torch.empty(4, 5, device="cuda")
        assert route(product)(x, x).device == x.device
        with pytest.raises(ValueError, match="argument 'y'"):
            route(product)(x, torch.empty(5, device="cuda"))


def test_vmap(product, add_into, device, route):
    x, y = torch.randn(2, 3, 4, device=device)
    assert_close(torch.vmap(route(product), in_dims=(1, None))(x, y[:, 0]), x.t() * y[:, 0])
    assert_close(torch.vmap(torch.vmap(route(product)))(x, y), x * y)
    assert torch.vmap(route(product))(x[:0], y[:0]).shape == (0, 4)
    acc = x.clone()
    torch.vmap(lambda acc, y: route(add_into)(acc, y) or y)(acc, y)
    assert_close(acc, x + y)
    with pytest.raises(ow.Error, match="must be batched too"):
        torch.vmap(lambda y: route(add_into)(acc[0], y) or y)(y)


def test_func(product, device, route):
    def cube(x):
        return route(product)(x, route(product)(x, x)).sum()

    x = torch.randn(3, 4, device=device)
    assert_close(torch.func.grad(cube)(x), 3 * x * x)
    assert_close(torch.vmap(torch.func.grad(cube))(x), 3 * x * x)
    assert_close(torch.func.grad(lambda x: torch.vmap(cube)(x).sum())(x), 3 * x * x)
    assert_close(torch.func.jacrev(torch.func.grad(cube))(x[0]), torch.diag(6 * x[0]))
    assert_close(torch.func.functionalize(cube)(x), (x**3).sum())


def test_autocast(product, add_into, device, route):
    x = torch.randn(4, device=device, requires_grad=True)
    acc = torch.zeros(4, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert route(product)(x.bfloat16(), x.bfloat16()).dtype == torch.bfloat16
        assert route(product)(x.bfloat16().detach(), x.half().detach()).dtype == torch.float32
        out = route(product)(x.bfloat16(), x)
        route(add_into)(acc, x.detach().bfloat16())
    out.sum().backward()
    assert_close((out, acc), (x.bfloat16() * x, x.bfloat16().float()))
    assert_close(x.grad, 2 * x, rtol=0.01, atol=0)


def test_inference_mode(product, add_into, device, route):
    weight = torch.nn.Parameter(torch.full((3,), 2.0, device=device))
    with torch.inference_mode():
        out = route(product)(weight, weight)
        route(add_into)(out, weight)
    assert (out.tolist(), out.is_inference(), out.requires_grad) == ([6] * 3, True, False)


def test_profiler(product, route):
    x = torch.ones(3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        route(product)(x, x)
    assert product.name in [event.name for event in profile.events()]


def test_autocast_narrows_to_the_dtypes_that_are_allowed():
    op = ow.op("t::narrow(T[N] x, T[N] w) -> T[N] y", types={"T": ("bfloat16",)})(lambda x, w: x * w)
    with torch.autocast("cpu"):
        assert op(torch.ones(2).bfloat16(), torch.ones(2)).dtype == torch.bfloat16


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_dynamo_stays_out_of_an_op_in_a_frame_that_it_gave_up_on(product, mode):
    def twice(op, x):
        for _ in range(2):
            torch._dynamo.graph_break()  # in a loop, so the whole frame runs eagerly
            x = op(x, x)
        return x

    torch.compiler.reset()
    (frames := torch._dynamo.utils.counters["frames"]).clear()
    with mode():
        assert torch.compile(twice, backend="eager")(product.torch_op, torch.full((3,), 2.0)).tolist() == [16] * 3
    assert frames["total"] <= 2


def test_compiled_autograd_over_an_eager_call(scale):
    with torch._dynamo.config.patch(compiled_autograd=True):
        backward = torch.compile(lambda loss: loss.backward(), backend="aot_eager")
        for a in (3.0, 5.0):
            backward(scale(x := torch.ones(2, requires_grad=True), a).sum())
            assert x.grad.tolist() == [a, a]


def test_a_mode_sees_the_op_after_another_thread_left_its_own(scale, monkeypatch):
    seen, x = [], torch.ones(2)

    class Log(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    with Log(), monkeypatch.context() as patch:
        patch.setattr(torch.utils._python_dispatch, "_is_in_torch_dispatch_mode", False)  # as that thread would
        scale(x)
    assert seen == [scale.torch_op]


def test_inference_mode_outranks_enable_grad(scale, route):
    x = torch.ones(2, requires_grad=True)
    with torch.inference_mode(), torch.enable_grad():
        assert not route(scale)(x).requires_grad


def test_a_scalar_is_not_moved_to_the_default_device(scale):
    x, a = torch.ones(1), torch.tensor(3.0)
    with torch.device("meta"):
        assert scale(x, a).item() == scale(x, a.numpy()).item() == 3
