import pytest
import torch

import opweld as ow

pytestmark = pytest.mark.gpu


def test_the_current_stream_is_used(product):
    x, side = torch.zeros(1 << 20, device="cuda"), torch.cuda.Stream()
    product(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        x.fill_(3)
        out = product(x, x)
    side.synchronize()
    assert out.eq(9).all()


def test_graph_capture_with_the_first_call_inside(source, product, route):
    fresh = ow.op("gpu::fresh(T[...] x, float a) -> T[...] out = 0", source, entry="scale")
    x, graph = torch.ones(3, 5, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = route(fresh)(route(product)(x.t(), x.t()), 2.0)
    x.fill_(3)
    graph.replay()
    assert out.eq(18).all()


def test_tensors_on_two_devices(product):
    with pytest.raises(ValueError, match="'y' must be on cuda:0 as 'x' is, got cpu"):
        product(torch.ones(1, device="cuda"), torch.ones(1))
    with pytest.raises(ValueError, match="argument 2 is on cpu"):
        ow.Module("__global__ void k(float* a, float* b) {}").k[1, 1](torch.ones(1, device="cuda"), torch.ones(1))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_tensors_device_is_used(product):
    x = torch.full((5,), 3.0, device="cuda:1")
    torch.testing.assert_close(product(x, x), x * x)
    assert torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match="must be on cuda:1"):
        product(x, x.to("cuda:0"))


@pytest.mark.parametrize("made_current", [False, True], ids=["its stream", "the context"])
def test_in_a_green_context(python, made_current):
    if not torch.cuda.green_contexts.SUPPORTED:
        pytest.skip("this torch has no green contexts")
    script = f"""
import contextlib, torch, opweld as ow
from opweld.ops import ball_query, farthest_point_sample
points = torch.rand(1, 100_000, 3, device="cuda")
def run(points):
    return farthest_point_sample(points, 300), ball_query(points, points[:, :50], 0.05, 8)
expected, whole = run(points), ow.device_info(points).multiprocessors
torch.cuda.synchronize()
green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
with contextlib.ExitStack() as stack:
    if {made_current}:
        green.set_context()
        stack.callback(green.pop_context)
    else:
        stack.enter_context(torch.cuda.stream(green.Stream()))
    late = torch.zeros_like(points)
    torch.cuda._sleep(50_000_000)
    print(all(a.equal(b) for a, b in zip(run(late.copy_(points)), expected)), ow.device_info(points).multiprocessors)
print(ow.device_info(points).multiprocessors == whole)
"""
    assert python(script).split() == ["True", "16", "True"]


def test_a_cpu_only_op_says_so():
    with pytest.raises(ValueError, match="no CUDA source"):
        ow.op("gpu::f(float32[N] x) -> ()", cpu="void f() {}")(torch.ones(1, device="cuda"))


def test_launch_errors_are_raised():
    kernels = ow.Module("__global__ void __launch_bounds__(64) k(float* x) {}")
    x = torch.ones(1, device="cuda")
    with pytest.raises(ValueError, match="more than the 64"):
        kernels.k[1, 128](x)
    with pytest.raises(ow.KernelError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        kernels.k.configure(cooperative=True)[10**6, 64](x)
    assert (x + 1).item() == 2


def test_cooperative_and_cluster_launches():
    kernels = ow.Module("""
        __global__ void rotate(int* x, unsigned* word) {
            for (int step = 0; step < 5; ++step) {
                const int next = *(volatile int*)&x[(blockIdx.x + 1) % gridDim.x];
                ow::grid_sync(word);
                if (threadIdx.x == 0) x[blockIdx.x] = next;
                ow::grid_sync(word);
            }
        }
        __global__ void rank(int* x) { asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(x[blockIdx.x])); }""")
    x = torch.arange(ow.device_info(torch.ones(1, device="cuda")).multiprocessors, dtype=torch.int32, device="cuda")
    expected = x.roll(-5)
    kernels.rotate.configure(cooperative=True)[len(x), 64](x, x.new_zeros(1))
    assert x.equal(expected)
    if ow.device_info(x).capability >= (9, 0):
        kernels.rank.configure(cluster=4)[8, 1](x)
        assert x[:8].tolist() == [0, 1, 2, 3] * 2
