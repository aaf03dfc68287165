"""`scratch=`, `cooperative=`, `cluster=` and `backward=False`."""

import pickle

import pytest
import torch

import opweld as ow

LAST_BLOCK = r"""
template <typename T>
__global__ void total(const T* x, ow::acc_t<T>* partial, int* done, T* out, int64_t N, int partial_numel) {
    ow::acc_t<T> sum = 0;
    for (int64_t i = blockIdx.x; i < N; i += gridDim.x) sum += ow::acc_t<T>(x[i]);
    partial[blockIdx.x] = sum;
    __threadfence();
    if (atomicAdd(done, 1) != gridDim.x - 1) return;
    sum = 0;
    for (int b = 0; b < gridDim.x; ++b) sum += static_cast<volatile ow::acc_t<T>*>(partial)[b];
    *out = sum;
}"""
TOTAL = "keywords::total(T[N] x) -> T[] out"


def test_scratch_is_allocated_filled_and_dropped(device, route):
    scratch = "acc(T)[cdiv(N, 4) + 1] partial, int32[1] done = 0"
    total = ow.op(TOTAL, LAST_BLOCK, scratch=scratch, grid="partial_numel - 1", block=1)
    for dtype in (torch.float16, torch.float64) * 2:
        assert route(total)(torch.arange(10, dtype=dtype, device=device)).item() == 45
    ow.testing.check(total, torch.sum, torch.arange(9.0, device=device))
    assert total(torch.empty(9, device="meta")).shape == ()
    assert pickle.loads(total.__reduce__()[2][0]).signature.scratch[1].name == "done"


def test_checked_mode_finds_a_read_of_unwritten_scratch():
    total = ow.op(TOTAL, LAST_BLOCK, scratch="acc(T)[2] partial, int32[1] done", grid=2, block=1)
    with ow.checked(), pytest.raises(ow.KernelError, match=r"uninitialised read of element 0 of 'done'.*scratch="):
        total(torch.ones(4))


def test_scratch_for_plain_cpp():
    text = "void f(const float* x, float* room, float* out, int N) { room[N] = x[0]; *out = room[N] + room[0]; }"
    op = ow.op("keywords::f(float32[N] x) -> float32[] out", cpu=text, scratch="float32[N + 1] room = 2.5")
    assert op(torch.ones(3)).item() == 3.5


@pytest.mark.parametrize(
    ("scratch", "message"),
    [
        ("float32[M] s", "'M' is not a dimension"),
        ("float32[N] x", "'x' is already an argument"),
        ("float32[?K] s", "the arguments decide its size"),
        ("T[N] s", "no argument has the type 'T'"),
        ("float32[N]! s", "cannot be optional or in place"),
        ("int8[1] s = 300", "int8 cannot be filled with 300"),
        ("float32[N] s float32[N] t", "',' or the end"),
        (["float32[N] s"], "scratch= of keywords::g"),
    ],
)
def test_bad_scratch_is_refused(scratch, message):
    with pytest.raises(ow.SignatureError, match=message):
        ow.op("keywords::g(float32[N] x) -> ()", "__global__ void g() {}", scratch=scratch)


def test_a_scratch_size_with_no_value_is_named():
    op = ow.op("keywords::g(float32[N] x) -> ()", "__global__ void g() {}", scratch="float32[N - 2] s")
    with pytest.raises(ValueError, match="a dimension of 's', N - 2, is -1"):
        op(torch.ones(1))


def test_a_cooperative_launch(device):
    source = """__global__ void turn(const float* x, float* held, unsigned* word, float* out) {
        held[blockIdx.x] = x[blockIdx.x];
        ow::grid_sync(word);
        out[blockIdx.x] = held[gridDim.x - 1 - blockIdx.x];
    }"""
    scratch = "float32[N] held, uint32[1] word = 0"
    turn = ow.op(
        "keywords::turn(float32[N] x) -> float32[N] out", source, grid="N", block=1, scratch=scratch, cooperative=True
    )
    ow.testing.check(turn, lambda x: x.flip(0), torch.arange(4.0, device=device))


RANKS = """__global__ void ranks(int* out, int n) {
    unsigned rank = 0;
#ifdef __CUDA_ARCH__
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
#endif
    if (blockIdx.x < n) out[blockIdx.x] = rank;
}"""


@pytest.mark.gpu
def test_clusters_round_the_default_grid_up():
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("clusters need sm_90")
    ranks = ow.op("keywords::ranks(int n, int c) -> int32[n] out", RANKS, block=1, cluster="c")
    assert [ranks(5, c, device="cuda").tolist() for c in (2, 4)] == [[0, 1, 0, 1, 0], [0, 1, 2, 3, 0]]


def test_clusters_are_refused_where_they_cannot_be():
    signature = "keywords::ranks(int n) -> int32[n] out"
    with pytest.raises(ow.KernelError, match="clusters cannot run on the CPU"):
        ow.op(signature, RANKS, block=1, cluster=2)(4)
    with pytest.raises(ValueError, match="divides the grid"):
        ow.op(signature, RANKS, grid=3, block=1, cluster=2)(3)
    with pytest.raises(ow.SignatureError, match="cluster= is 1 to 16"):
        ow.op(signature, RANKS, cluster=0)
    for keyword in ({"cluster": 2}, {"cooperative": True}, {"scratch": "int32[1] s"}):
        with pytest.raises(ow.SignatureError, match=r"needs? a source"):
            ow.op(signature, **keyword)


@pytest.mark.parametrize("kind", ["declared", "host side"])
def test_autograd_does_not_see_an_op_with_backward_false(kind, device, route):
    signature = "keywords::unseen(float32[1] x, float32[1]! y) -> float32[1] out"
    if kind == "declared":
        source = "__global__ void unseen(const float* x, float* y, float* out) { *out = *y = 2 * *x; }"
        op = ow.op(signature, source, block=1, backward=False)
    else:
        op = ow.op(signature, backward=False)(lambda x, y: y.copy_(2 * x))
    x, y = (torch.ones(1, device=device, requires_grad=True) for _ in range(2))
    out = route(op)(x, y)
    assert (out.item(), y.item(), out.requires_grad, y.grad_fn) == (2, 2, False, None)
