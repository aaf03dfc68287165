import pytest
import torch

import opweld as ow


def define(value, signature="redefined::f(float32[N] x) -> float32[] out", **settings):
    return ow.op(signature, f"__global__ void f(float* out) {{ if (!threadIdx.x) *out = {value}; }}", **settings)


def test_old_handles_call_the_new_op(device):
    x = torch.ones(2, device=device)
    handles = [define(1), torch.ops.redefined.f, torch.ops.redefined.f.default]
    assert [handle(x).item() for handle in handles] == [1] * 3
    define(2)
    assert [handle(x).item() for handle in handles] == [2] * 3
    for value, extra in [(3, "int k = 1"), (4, "float r = 1, int k = 1")]:
        define(value, f"redefined::f(float32[N] x, {extra}) -> float32[] out")
        assert [handle(x, k=2).item() for handle in handles] == [value] * 3
    ow.op("redefined::f(float32[N] x) -> float32[] out")(lambda x: x.sum() + 3)
    assert [handle(x).item() for handle in handles] == [5] * 3
    define(6)
    assert [handle(x).item() for handle in handles] == [6] * 3


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: define("nonsense"),
        lambda: define(2, "redefined::f(float32[N] x -> float32[] out"),
        lambda: define(2, "redefined::f(float32[N] x) -> float32[] renamed"),
        lambda: define(2, backward=lambda unknown: {}),
    ],
)
def test_a_failed_redefinition_changes_nothing(attempt):
    op, x = define(1), torch.ones(2)
    op(x)
    with pytest.raises(ow.Error):
        attempt()
    assert op(x).item() == torch.ops.redefined.f(x).item() == 1


def test_torch_compile_forgets_the_old_op():
    op = ow.op("redefined::g(float32[N] x) -> float32[N] out")(lambda x: x + 1)
    compiled = torch.compile(lambda x: torch.ops.redefined.g(x).shape[0] + op(x), backend="aot_eager", fullgraph=True)
    assert compiled(torch.zeros(2)).tolist() == [3, 3]
    ow.op("redefined::g(float32[N] x) -> float32[2 * N] out")(lambda x: x.repeat(2))
    assert compiled(torch.zeros(2)).tolist() == [4] * 4


STALE = """
import sys, types, torch, opweld as ow
from torch._dynamo.utils import counters
config = types.ModuleType("config")
for word in sys.argv[1:]:
    config.factor = float(word)
    define = ow.op("stale::f(float32[N] x) -> float32[N] out", backward=lambda grad_out: {"x": helper(grad_out)})
    f = define(lambda x: x + 1)
    def helper(grad):
        return f(grad) if config.factor == 1 else f(f(grad))
    x = torch.ones(2, requires_grad=True)
    torch.compile(lambda x: f(x), fullgraph=True)(x).backward(torch.ones(2))
    print(x.grad[0].item(), counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.long
def test_a_changed_backward_is_not_served_from_the_disk_cache(python, tmp_path):
    environment = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "inductor"}
    assert python(STALE, 1, **environment).split() == ["2.0", "0"]
    # The last is a hit, which shows both that the cache was on and that an unchanged backward still uses it.
    assert python(STALE, 2, 1, **environment).split() == ["3.0", "0", "2.0", "1"]
