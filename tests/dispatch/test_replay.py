"""`replay=True`: a host side is recorded once for each kind of call, and the runtime repeats it."""

import collections
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
import opweld.jittor as jt

kernels = ow.Module(
    r"""
    #define EACH(i, n) for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    template <typename T> __global__ void add_up(const T* x, T* total, int64_t n) { EACH(i, n) atomicAdd(total, x[i]); }
    template <typename T> __global__ void shift(const T* x, const T* by, double a, T* out, int64_t n) {
        EACH(i, n) out[i] = x[i] + (by ? *by * a : 0);
    }
    __global__ void copy(ow::Tensor<const float, 2> from, ow::Tensor<float, 2> to) {
        EACH(i, to.numel()) to(i / to.size(1), i % to.size(1)) = from(i / to.size(1), i % to.size(1));
    }
    __global__ void row_sums(ow::Ragged<const float> x, float* out) {
        for (int b = 0; b < x.rows(); ++b)
            for (int i = 0; i < x.length(b); ++i) out[b] += x.row(b)[i];
    }
    __global__ void every_other(int64_t* offsets, int rows) { EACH(i, rows + 1) offsets[i] = 2 * i; }
    """
)
FLOATS = {"T": ("float32", "float64")}


@pytest.fixture
def runs():
    return collections.Counter()


@pytest.fixture
def centre(runs):
    def backward(grad_out, a):
        return {"x": op(grad_out, a)}

    @ow.op("replay::centre(T[...] x, float a = -1.0) -> T[...] out", types=FLOATS, replay=True, backward=backward)
    def op(x, a):
        runs["centre"] += 1
        total, out = x.new_zeros(1), torch.empty_like(x)
        kernels["add_up", x.dtype][2, 32](x, total, x.numel())
        kernels["shift", x.dtype][2, 32](x, total, a, out, x.numel())
        return out

    return op


def whole(*shape, **settings):
    return torch.randint(-9, 9, shape).to(**{"dtype": torch.float32, **settings})


def test_each_kind_of_call_is_recorded_once(centre, runs, device, route):
    kinds = [((5,), torch.float32, 1.0), ((2, 3), torch.float32, 1.0), ((3, 2), torch.float32, 1.0)]
    kinds += [((5,), torch.float64, 1.0), ((5,), torch.float32, 2.0), ((0,), torch.float32, 1.0)]
    for shape, dtype, a in kinds * 3:
        x = whole(*shape, dtype=dtype, device=device)
        assert torch.equal(route(centre)(x, a), x + a * x.sum())
    assert runs["centre"] == len(kinds)


def test_strided_and_misaligned_arguments_share_the_record(centre, runs, device):
    for x in (whole(3, 4, device=device).T, whole(4, 3, device=device), whole(13, device=device)[1:].view(4, 3)):
        assert torch.equal(centre(x), x - x.sum())
    assert runs["centre"] == 1


def test_it_passes_every_check(centre, device):
    ow.testing.check(centre, lambda x: x - x.sum(), whole(3, 5, device=device))


def test_under_compile(centre, runs, device):
    compiled = torch.compile(lambda x: centre(x * 2) + 1, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (4, 7, 4, 7):
        x = whole(size, device=device)
        assert torch.equal(compiled(x), 2 * x - 2 * x.sum() + 1)
    assert runs["centre"] == 2


@pytest.mark.gpu
@pytest.mark.parametrize("is_first", [True, False])
def test_in_a_cuda_graph(centre, is_first):
    x, graph = whole(9, device="cuda"), torch.cuda.CUDAGraph()
    centre(x[: 9 - is_first])
    with torch.cuda.graph(graph):
        out = centre(x)
    for _ in range(2):
        x.copy_(whole(9))
        graph.replay()
        assert torch.equal(out, x - x.sum())


@pytest.mark.gpu
def test_on_the_current_stream(centre):
    centre(whole(9, device="cuda"))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x = torch.full((9,), 2.0, device="cuda")
        assert centre(x).tolist() == [-16] * 9


def test_checked_mode_finds_a_fault_after_a_plain_call():
    @ow.op("replay::short(float32[N] x) -> float32[N] out", replay=True)
    def short(x, N):
        kernels["shift", x.dtype][1, 32](x, None, 0, out := torch.empty_like(x), N - 1)
        return out

    short(torch.ones(4))
    with ow.checked(), pytest.raises(ow.KernelError, match="nobody wrote 1 of the 4 elements"):
        short(torch.ones(4))


def test_from_many_threads(centre, device):
    start = threading.Barrier(8)

    def work(seed):
        start.wait()
        sizes = [1 + (seed + i) % 11 for i in range(200)]
        return all(centre(torch.ones(n, device=device)).tolist() == [1 - n] * n for n in sizes)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_changing_shapes_stop_being_recorded_and_records_are_bounded(runs):
    @ow.op("replay::changing(float32[N] x) -> float32[N] out", replay=True)
    def changing(x):
        runs["recorded" if torch.overrides.has_torch_function((x,)) else "plain"] += 1
        return torch.ones_like(x)

    start = time.monotonic()
    for size in range(1000):
        assert changing(changing(torch.empty(size))).sum() == size
    assert 32 <= runs["recorded"] <= 33 + 10 * (time.monotonic() - start)
    for size in range(2000, 2300):  # one that comes often is worth a record
        for _ in range(32):
            changing(torch.empty(size))
    before = runs.total()
    changing(torch.empty(2299))
    assert runs.total() == before
    changing(torch.empty(2000))
    assert runs.total() == before + 1


def test_a_record_holds_no_tensor():
    seen = []

    @ow.op("replay::holding(float32[N] x) -> float32[N] out", replay=True)
    def holding(x, N):
        total, out = x.new_zeros(1), torch.empty_like(x)
        with torch._C.DisableTorchFunction():
            seen.extend(weakref.ref(tensor.untyped_storage()) for tensor in (x, total, out))
        kernels["shift", x.dtype][1, 32](x, total, 1, out, N)
        return out

    holding(torch.ones(3))
    gc.collect()
    assert [each() for each in seen] == [None] * 3


def test_arguments_that_were_one_tensor_need_not_stay_so(device):
    @ow.op("replay::pair(float32[1] a, float32[1]? b) -> float32[1] out", replay=True)
    def pair(a, b):
        kernels["shift", a.dtype][1, 1](a, b, 10, out := torch.empty_like(a), 1)
        return out

    one, two = torch.tensor([[1.0], [2.0]], device=device)
    assert [pair(*given).item() for given in ((one, one), (one, two), (two, None), (two, one))] == [11, 21, 2, 12]


def test_in_place_arguments_are_written_once(device, route):
    @ow.op("replay::bump(float32[2, 2]! x, float32[1] by) -> ()", replay=True)
    def bump(x, by):
        kernels["shift", x.dtype][1, 4](x, by, 1, x, 4)
        x[0, 1] = -5

    for layout in (torch.Tensor.t, torch.clone, torch.Tensor.t):
        x = layout(torch.ones(2, 2, device=device))
        route(bump)(x, torch.ones(1, device=device))
        assert x.tolist() == [[2, -5], [2, 2]]
        assert x._version > 0


def test_ragged_arguments_and_results(device, runs):
    @ow.op(
        "replay::rows(float32[B, *N] x) -> (float32[B] sums, float32[B, *N] same, float32[B, *?K] pairs)", replay=True
    )
    def rows(x, B):
        runs["rows"] += 1
        assert x.longest is None
        kernels.row_sums[1, 1](x, sums := x.values.new_zeros(B))
        kernels.every_other[1, 8](offsets := torch.empty_like(x.offsets), B)
        return sums, x.with_values(x.values), ow.Ragged(x.values.new_ones(2 * B), offsets, check=False)

    for listed in ([[1.0, 2.0], [3.0]], [[], [4.0, 5.0, 6.0]]):
        sums, same, pairs = rows(x := ow.Ragged.from_list(listed, device=device))
        assert (sums.tolist(), same.tolist(), pairs.tolist()) == (list(map(sum, listed)), listed, [[1, 1]] * 2)
        assert same.values.data_ptr() != x.values.data_ptr()
    assert runs["rows"] == 1


VIEWS = {
    "transposed": lambda t: t.T,
    "sliced": lambda t: t[1:, ::2],
    "reshaped": lambda t: t.flatten()[2:8].view(2, 3),
    "expanded": lambda t: t[2].expand(3, -1),
    "split": lambda t: t.chunk(2)[1],
    "none": lambda t: t[:0],
    "itself": lambda t: t.contiguous().to(torch.float32),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_in_launches_and_as_results(view, device):
    @ow.op("replay::viewed(float32[4, 4] x) -> (float32[?A, ?B] a, float32[A, B] b, float32[A, B] c)", replay=True)
    def viewed(x):
        part, room = VIEWS[view](x), torch.empty(50, device=x.device)
        inner = room[5 : 5 + part.numel()].view(part.shape)
        kernels.copy[1, 8](part, inner)
        return inner, part, inner

    for _ in range(2):
        results = viewed(x := whole(20, device=device)[4:].view(4, 4))
        assert all(torch.equal(result, VIEWS[view](x)) and result.is_contiguous() for result in results)
        assert all(result.untyped_storage().nbytes() == result.nbytes for result in results)


@settings(max_examples=60)
@given(
    dtype=st.sampled_from("bool uint8 int16 int32 int64 float16 bfloat16 float32 float64 complex128".split()),  # noqa: SIM905
    value=st.sampled_from([0, 1, 100, 0.1, -0.0, float("inf"), 2**62 + 1, -3]),
    size=st.sampled_from([0, 1, 7, 70_000]),
    step=st.integers(1, 3),
)
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fills_are_torchs(where, dtype, value, size, step):
    def fill(x):
        out = torch.ones(size, dtype=getattr(torch, dtype), device=x.device)
        out[1::step].fill_(value)
        return out

    op, x = (
        ow.op(f"replay::filled(float32[] x) -> {dtype}[{size}] out", replay=True)(fill),
        torch.ones((), device=where),
    )
    try:
        torch.full((), value, dtype=getattr(torch, dtype))
    except RuntimeError:
        with pytest.raises(RuntimeError, match="overflow"):
            op(x)
    else:
        assert torch.equal(op(x).view(torch.uint8), fill(x).view(torch.uint8))


def test_torchs_settings_are_part_of_the_call(runs):
    @ow.op("replay::settings(float32[] x) -> int64[] out", replay=True)
    def sees(x):
        value = torch.empty(0).itemsize + torch.are_deterministic_algorithms_enabled() + 10 * ow.uses_cuda_source(x)
        return torch.full((), value)

    x = torch.ones(())
    seen = [sees(x).item()]
    with ow.emulate():
        seen.append(sees(x).item())
    try:
        torch.set_default_dtype(torch.float64)
        seen.append(sees(x).item())
        torch.use_deterministic_algorithms(True)
        seen.append(sees(x).item())
    finally:
        torch.set_default_dtype(torch.float32)
        torch.use_deterministic_algorithms(False)
    assert [*seen, sees(x).item()] == [4, 14, 8, 9, 4]


KEPT = torch.ones(4)
REFUSED = {
    "call item": lambda x: x[0].item(),
    "call __bool__": lambda x: bool(x[0]),
    "call tolist": lambda x: x.tolist(),
    "call numpy": lambda x: x.numpy(),
    "call data_ptr": lambda x: x.data_ptr(),
    "call add": lambda x: x + 1,
    "call mul_": lambda x: x.mul_(2),
    "call clone": lambda x: x.clone(),
    "call rand": lambda x: torch.rand(4),
    "call tensor": lambda x: torch.tensor([1.0]),
    "call __dlpack__": lambda x: x.__dlpack__(),
    "call aten.relu": lambda x: torch.ops.aten.relu(x),
    "call opweld.metaballs": lambda x: ow.ops.metaballs(x[None, :3], 2, 2),
    "call double where that makes a copy": lambda x: x.double(),
    "call reshape where that makes a copy": lambda x: x.view(2, 2).T.reshape(4),
    "call __getitem__ with these": lambda x: x[x.new_zeros((), dtype=torch.int64)],
    "call __getitem__ with these arguments": lambda x: x[: x.new_zeros((), dtype=torch.int64)],
    "call __getitem__ where": lambda x: x[[0, 1]],
    "call fill_ with these": lambda x: torch.empty(1).fill_(x[0]),
    "call zeros with these": lambda x: torch.zeros(x.new_ones((), dtype=torch.int64)),
    "call a Jittor op": lambda x: jt.code([1], "float32", [], cpu_src="@out(0) = 1;"),
    "fills its input 'x'": lambda x: x[1:].zero_(),
    "passes shift a tensor that is not an argument": lambda x: kernels["shift", x.dtype][1, 1](KEPT, None, 0, x, 1),
    "allocate anything but a dense tensor on cpu": lambda x: torch.empty(1, device="meta"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_anything_else_is_an_error_that_names_the_line(message):
    @ow.op("replay::refused(float32[4] x, float32[1]! y) -> ()", replay=True)
    def refused(x, y):
        y.zero_()
        REFUSED[message](x)

    y, line = torch.ones(1), REFUSED[message].__code__.co_firstlineno
    for _ in range(2):
        with pytest.raises(ow.Error, match=message) as error:
            refused(KEPT, y)
    assert "opweld" in message or f"test_replay.py:{line}: the host side of replay::refused" in str(error.value)
    assert y.item() == 1


def test_a_refusal_counts_even_if_it_is_caught():
    @ow.op("replay::caught(float32[] x) -> float32[] out", replay=True)
    def caught(x):
        try:
            return torch.full((), x.item())
        except RuntimeError:
            return torch.zeros(())

    with pytest.raises(ow.Error, match="cannot call item"):
        caught(torch.ones(()))


def test_a_result_that_nothing_writes_is_an_error():
    op = ow.op("replay::idle(float32[N] x) -> float32[N] out", replay=True)(lambda x: torch.empty_like(x))
    with pytest.raises(ow.Error, match="result 'out' is not filled, nor passed to any launch"):
        op(torch.ones(1))


def test_wrong_results_and_launches_are_errors():
    op = ow.op("replay::wrong(float32[N] x) -> float32[N] out", replay=True)(lambda x, N: x.new_zeros(N + 1))
    with pytest.raises(ValueError, match=r"result 'out' must be float32\[N\]"):
        op(torch.ones(1))
    op = ow.op("replay::wrong(float32[N] x) -> ()", replay=True)(lambda x: kernels.every_other[1, 1](x, 1))
    with pytest.raises(TypeError, match="parameter 'offsets' is a pointer to int64_t"):
        op(torch.ones(1))
    with pytest.raises(ow.SignatureError, match="replay= is for a Python host side"):
        ow.op("replay::wrong(float32[N] x) -> ()", "__global__ void wrong() {}", replay=True)


def test_a_path_may_opt_out(runs):
    @ow.op("replay::mixed(float32[N]! x) -> float32[] out", replay=True)
    def mixed(x, N):
        runs[N] += 1
        kernels["shift", x.dtype][1, 4](x, x.new_ones(1), 1, x, N)
        if N == 1:
            return x[0]
        ow.skip_replay()
        return x.sum()

    assert [mixed(torch.ones(size)).item() for size in (1, 2) * 3] == [2, 4] * 3
    assert runs == {1: 1, 2: 4}


def test_running_out_of_memory_is_torchs_error(device):
    op = ow.op("replay::huge(float32[] x) -> float32[] y", replay=True)(lambda x: x.new_zeros(2**50)[0])
    with pytest.raises(RuntimeError, match=r"allocate|out of memory"):
        op(torch.ones((), device=device))
