"""A call by Python name may skip torch's dispatcher only where nobody could tell."""

import json

import pytest
import torch
from torch.profiler import ExecutionTraceObserver

import opweld as ow

DOUBLE = "__global__ void double_(const float* x, float* y) { *y = 2 * *x; }"


@pytest.fixture(params=["declared", "host_side"])
def double(request):
    signature = f"shortcut_{request.param}::double_(float32[1] x) -> float32[1] y"
    settings = {"backward": lambda grad_y: {"x": 2 * grad_y}}
    if request.param == "declared":
        return ow.op(signature, DOUBLE, grid=1, block=1, **settings)
    return ow.op(signature, **settings)(lambda x: 2 * x)


@pytest.fixture
def library(double):
    with torch.library._scoped_library(double.name.split("::")[0], "FRAGMENT") as scoped:
        yield scoped


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_kernel_that_the_user_registers_is_called(double, device, route, needs_gradient):
    x = torch.ones(1, device=device, requires_grad=needs_gradient)
    assert route(double)(x).item() == 2
    with torch.library._scoped_library(double.name.split("::")[0], "FRAGMENT") as library:
        torch.library.register_kernel(double.name, device, lambda x: 100 * x, lib=library)
        assert route(double)(x).item() == 100
    assert route(double)(x).item() == 2


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize("key", ["CompositeExplicitAutograd", "AutogradCPU", "ADInplaceOrView", "BackendSelect"])
def test_so_is_one_for_any_other_key_on_the_way(double, library, route, key):
    library.impl("double_", lambda x: torch.full_like(x, 7), key, allow_override=True)
    assert route(double)(torch.ones(1)).item() == 7


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_gradient_that_the_user_registers_is_used(double, library, route):
    library.impl("double_", lambda x: 5 * x, "Autograd", allow_override=True)
    x = torch.ones(1, requires_grad=True)
    route(double)(x).backward()
    assert x.grad.item() == 5


def test_a_users_kernel_outlives_a_redefinition():
    signature = "shortcut::again(float32[1] x) -> float32[1] y"
    ow.op(signature, DOUBLE, entry="double_")
    with torch.library._scoped_library("shortcut", "FRAGMENT") as library:
        library.impl("again", lambda x: 100 * x, "CPU")
        assert ow.op(signature, DOUBLE, entry="double_")(torch.ones(1)).item() == 100


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_an_observer_with_no_profiler_sees_the_call(double, tmp_path, needs_gradient):
    x = torch.ones(1, requires_grad=needs_gradient)
    observer = ExecutionTraceObserver().register_callback(str(tmp_path / "trace.json"))
    observer.start()
    double(x)
    observer.stop()
    observer.unregister_callback()
    nodes = json.loads((tmp_path / "trace.json").read_text())["nodes"]
    assert any(node["name"] == double.name and node["inputs"]["values"] for node in nodes)


def test_jit_trace_records_an_op(double):
    assert torch.jit.trace(lambda x: double(x) + x, torch.ones(1))(torch.tensor([10.0])).item() == 30


@pytest.mark.parametrize(("setting", "entries"), [("1", "0"), ("0", "1")])
def test_the_shortcut_can_be_turned_off(python, setting, entries):
    script = f"""
import sys, torch, opweld as ow
op = ow.op("double_(float32[1] x) -> float32[1] y", {DOUBLE!r}, grid=1, block=1)
op(x := torch.ones(1))
seen = []
sys.setprofile(lambda frame, event, _: seen.append(frame.f_code.co_name) if event == "call" else None)
y = op(x)
sys.setprofile(None)
print(y.item(), seen.count("dispatch"))
"""
    assert python(script, OPWELD_SHORTCUT=setting).split() == ["2.0", entries]


def test_torch_ops_takes_defaults_keywords_and_scripts(scale):
    x, packet = torch.ones(1), scale.torch_op.overloadpacket
    assert [y.item() for y in (packet(x), packet(x, 3), packet(x, a=4.0), scale.torch_op(x=x))] == [2, 3, 4, 2]
    with pytest.raises(RuntimeError, match="expected at most 2 argument"):
        packet(x, 1.0, 1.0)

    def scripted(x):
        return torch.ops.fixtures.scale(x, 5.0)

    assert torch.jit.script(scripted)(x).item() == 5


def test_nothing_is_recorded_below_autograd(double, route):
    with torch._C._AutoDispatchBelowAutograd():
        assert not route(double)(torch.ones(1, requires_grad=True)).requires_grad
