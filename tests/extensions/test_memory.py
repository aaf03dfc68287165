"""What an extension may be given an address for, and what checked mode finds in how it uses one."""

from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.fx.experimental.proxy_tensor import make_fx

import opweld as ow
import opweld.jittor as jt

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture(scope="module")
def memory():
    return ow.load_extension("memory", [Path(__file__).with_name("memory.cu")])


def jittor_twice(x, threads=4):
    source = """__global__ void k(@ARGS_DEF) { @PRECALC @out(threadIdx.x) = 2 * @in0(threadIdx.x); }
    k<<<1, int(data["threads"])>>>(@ARGS);"""
    return jt.code([4], "float32", [x], cuda_src=source, data={"threads": threads})


@pytest.fixture(params=["extension", "jittor"])
def twice(request):
    if request.param == "jittor":
        return jittor_twice
    memory = request.getfixturevalue("memory")
    return lambda x, threads=4: memory.twice(x, threads)


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + x


TRACERS = {
    "jit.trace": lambda module, x: torch.jit.trace(module, x),
    "make_fx": lambda module, x: make_fx(module)(x),
    "make_fx before dispatch": lambda module, x: make_fx(module, pre_dispatch=True)(x),
    "export": lambda module, x: torch.export.export(module, (x,), strict=False).module(),
}


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_tracer_is_refused_unless_it_can_record_the_call(twice, trace, device):
    x = torch.ones(4, device=device)
    with pytest.raises(ValueError, match=r"cannot record its kernels.*custom_op"):
        trace(Calls(twice), x)
    op = torch.library.custom_op(
        "memory::twice", lambda x: twice(x).as_subclass(torch.Tensor), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    op.register_fake(lambda x: torch.empty_like(x))
    assert trace(Calls(op), x)(10 * x).tolist() == [30] * 4


def test_jit_trace_records_an_autograd_function(twice):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return twice(x)

    assert torch.jit.trace(Calls(Twice.apply), torch.ones(4))(torch.full((4,), 10.0)).tolist() == [30] * 4


def test_a_function_made_of_torchs_operations_is_traced(memory):
    for name in ("jit.trace", "make_fx"):
        assert TRACERS[name](Calls(memory.by_torch), torch.ones(2))(torch.full((2,), 10.0)).tolist() == [30, 30]


def test_modes_and_subclasses_that_leave_memory_alone(twice):
    class Plain(torch.Tensor):
        pass

    class Passing(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    for mode in (Passing, torch.inference_mode, torch.no_grad):
        with mode():
            assert twice(torch.ones(4).as_subclass(Plain)).tolist() == [2] * 4


@pytest.mark.parametrize("mode", [torch.no_grad, ow.checked], ids=["plain", "checked"])
@pytest.mark.parametrize("start", [0, 4, 4096])
def test_a_freed_storage_is_refused(twice, start, mode, device):
    x = torch.ones(5000, device=device)[start : start + 4]
    x.untyped_storage().resize_(0)
    with mode(), pytest.raises(ValueError, match="storage freed"):
        twice(x)


def test_tensors_whose_elements_are_not_at_their_address(memory, twice):
    with pytest.raises(ValueError, match="is fake"):
        twice(FakeTensorMode().from_tensor(torch.ones(4)))
    wrapped, negative = AsyncCollectiveTensor(torch.ones(4)), torch._neg_view(-torch.ones(4))
    for x, said in [(wrapped, "AsyncCollectiveTensor with no memory"), (negative, "lazy conjugate or negative")]:
        if twice is jittor_twice:
            assert twice(x).tolist() == [2] * 4
        else:
            with pytest.raises(ValueError, match=said):
                twice(x)
    assert memory.twice(torch.ones(0), 0).shape == memory.twice(torch.ones(4)[4:], 0).shape == (0,)


def test_a_result_must_be_written(twice, device):
    x = torch.full((16,), 0xFB, dtype=torch.uint8, device=device).view(torch.float32) / 2
    with ow.checked():
        with pytest.raises(ow.KernelError, match=r"nobody wrote 1 of the 4 elements .* the first is at \[3\]"):
            twice(x, 3)
        assert torch.equal(twice(x), 2 * x)
    with ow.checked(collect=True) as findings:
        assert torch.equal(twice(x, 3)[:3], 2 * x[:3])
    assert len(findings) == 1


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda m, x: m.total(x, False), r"uninitialised read of element 0 of a new tensor \(float32\[1\]\)"),
        (lambda m, x: m.summed(x, 3), "nobody wrote 1 of the 1 elements of result 2"),
        (lambda m, x: m.first_doubled(x, False), r"memory\.cu:\d+: .*host code's read of element 0 of a new tensor"),
        (lambda m, x: m.size(x), "host memory.*a tensor's sizes"),
    ],
)
def test_checked_mode_is_as_strict_as_on_an_op(memory, call, said, device):
    with ow.checked(), pytest.raises(ow.KernelError, match=said):
        call(memory, torch.ones(4, device=device))


def test_correct_uses_raise_no_alarm(memory, device):
    x = torch.ones(4, device=device)
    with ow.checked():
        assert memory.total(x, True) == 4
        assert memory.summed(x, 4)[1] == 8
        assert memory.first_doubled(x, True) == 2
        assert memory.from_host(x).tolist() == [2, 4]
        assert memory.on_host(x.cpu()).tolist() == [2] * 4
        assert memory.buffer(x).shape == (4,)


@pytest.mark.gpu
def test_a_kernel_given_a_cpu_tensor_beside_a_cuda_one(memory):
    with ow.checked(), pytest.raises(ow.KernelError, match=r"host memory.*which is on the CPU"):
        memory.twice_into(torch.ones(4), torch.ones(4, device="cuda"))
