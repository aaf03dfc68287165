"""C++ that nvcc takes, written in ways that the rewriter could misread."""

import time

import pytest
import torch

import opweld as ow
import opweld.jittor as jt
from opweld.source import launches
from opweld.source.rewrite import rewrite
from opweld.toolchain import host

both_modes = pytest.mark.parametrize("mode", [torch.no_grad, ow.checked], ids=["plain", "checked"])

SPACED = r"""
template <typename T> struct Box;
template <typename T> __host__ __device__ int operator<<(const Box<T>& box, int by) { return box.value << by; }
template <typename T> struct Box { T value; friend int operator<< <T>(const Box&, int); };

template <int N> __global__ void put(int* out, bool flip, const int* none) { *out = (Box<int>{N} << 1) + flip; }
void spaced(int* out, int n) {
    put<1> << <1, 1 >> > (out, n < 2, 0);
    put<2> <<  <dim3(1),
        4 >> 2, 0 >> >(out + 1, false, NULL);
    put<3><< /* grid */ <1, 1>>>(out + 2, n >= 1, nullptr);
}
"""


@both_modes
def test_launches_with_spaces(device, mode):
    out = torch.zeros(3, dtype=torch.int32, device=device)
    with mode():
        ow.Module(SPACED).spaced(out, 1)
    assert out.tolist() == [3, 4, 7]


def test_a_spaced_launch_in_jittor_and_from_a_kernel(device):
    source = """__global__ void k(@ARGS_DEF) { @PRECALC @out(threadIdx.x) = 2 * @in0(threadIdx.x); }
    k << <1, 3 >> > (@ARGS);"""
    assert jt.code([3], "float32", [torch.ones(3, device=device)], cuda_src=source).tolist() == [2, 2, 2]
    out = torch.zeros(2, dtype=torch.int32, device=device)
    ow.Module("""__global__ void child(int* x) { x[threadIdx.x] = 5; }
    __global__ void parent(int* x) { child << <1, 2 >> > (x); }
    void start(int* x) { parent << <1, 1 >> > (x); }""").start(out)
    assert out.tolist() == [5, 5]


@pytest.mark.parametrize("opening", ["<<<", "<< <", "<<\t<"])
def test_who_launches(opening):
    from_host, from_device = (f"{mark} void f() {{ k{opening}1, 1>> >(); }}" for mark in ("", "__global__"))
    assert launches.launches_from_host(from_host) and not launches.launches_from_device(from_host)
    assert launches.launches_from_device(from_device) and not launches.launches_from_host(from_device)
    assert f"k{opening}::ow::nvcc::ChildLaunch() = 1, 1" in launches.check_child_launches(from_device)


@pytest.mark.parametrize("name", ["operator<< <T>", "operator << <>", "operator<<<T>"])
def test_an_instance_of_the_shift_operator_is_no_launch(name):
    text = f"struct A {{ friend S& {name}(S&, B<C<D<T>>>(x)); }};"
    assert not launches.launches_from_host(text) and rewrite(text) == text


SHARED = r"""
#include <type_traits>
constexpr int N = 8;
template <typename T, int B, int C = 0> struct Tile { T v[4]; };
template <typename T> __shared__ T of_type[2];
__device__ int counter = 3;

__global__ void declarations(int* out) {
    __shared__ Tile<int, N >= 4> a, b[2];
    __shared__ Tile<int, N, N < 4> c;
    __shared__ Tile<Tile<int, 1 << 3>, N <= 4, N == 8> d;
    __shared__ std::conditional_t<sizeof(int) != 4, char, int> e[2], (*rows)[2], (*get)(int);
    __shared__ union {
        int whole[2];
        struct { short low, high; };
    } both;
    __shared__ char odd[3];
    __shared__ alignas(512) char wide[8];
    alignas(N * 32) __shared__ int wider[2];
    extern __shared__ Tile<int, N >= 4> pool[];
    if (threadIdx.x == 1) {
        a = {{1}}, b[1].v[3] = 2, c.v[1] = 3, d.v[1].v[1] = 4, e[1] = 5, rows = &e, get = nullptr;
        both.whole[0] = 6 << 16, odd[0] = 0, pool[0].v[2] = 7, of_type<short>[1] = 8;
    }
    __syncthreads();
    decltype(a) copy = a;
    decltype(counter) mine = counter;
    ++copy.v[0], ++mine;
    volatile size_t addresses[] = {size_t(wide), size_t(wider)};
    const int all[] = {a.v[0], b[1].v[3], c.v[1], d.v[1].v[1], (*rows)[1], both.high, pool[0].v[2],
                       of_type<short>[1], counter, odd[0], int(addresses[0] % 512), int(addresses[1] % 256)};
    if (threadIdx.x == 0) memcpy(out, all, sizeof all);
}
"""


@both_modes
def test_shared_variables_of_any_type(device, mode):
    out = torch.zeros(12, dtype=torch.int32, device=device)
    with mode():
        ow.Module(SHARED).declarations[1, 2, 16](out)
    assert out.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 3, 0, 0, 0]


@both_modes
def test_an_anonymous_union_is_shared_with_a_warning_that_a_gpu_differs(mode):
    source = """__global__ void k(int* out) {
        __shared__ union { int whole[2]; struct { short low, high; }; };
        if (threadIdx.x) whole[0] = 6 << 16;
        __syncthreads();
        out[threadIdx.x] = high;
    }"""
    out = torch.zeros(2, dtype=torch.int32)
    with mode(), pytest.warns(UserWarning, match="on a GPU each thread has its own 'whole'"):
        ow.Module(source, defines={"BUILT_AT": str(time.time())}).k[1, 2](out)
    assert out.tolist() == [6, 6]


subscripts = ow.Module(r"""
#define AND(a, b) ((a) & b)
__global__ void k(int* out, int way, int i) {
    int a[4] = {}, grid[2][4] = {}, n = 7, *p = a;
    if (way == 0) a[i] = n & out[1];
    if (way == 1) *out = n & a[i];
    if (way == 2) *out = AND(n + 1, a[i]);
    if (way == 3) p = &grid[0][a[i]];
    if (way == 4) p = &a[i + 3], *out = grid[1][i];
    if (way == 5) *out = grid[0][i] + a[i];
    if (way == 6) n &= a[i];
    if (way == 7) *out = int{3} & a[i];
    if (way == 8) { /* é */ p = (int*)&a[i + 3] - 7; int& r = a[i + 3]; *out = grid[0][i] + (&r - p) + *"é" * 0; }
    out[1] = n + *p * 0 + a[0];
}""")


@pytest.mark.skipif(host.find().is_clang, reason="indices are checked only under g++")
def test_only_the_subscript_whose_address_is_taken_may_stray():
    out = torch.zeros(2, dtype=torch.int32)
    with ow.checked():
        for way in range(8):
            with pytest.raises(ow.KernelError, match=r"out-of-bounds index 4 into .*'int \[4\]'"):
                subscripts.k[1, 1](out, way, 4)
        subscripts.k[1, 1](out, 8, 4)
    assert out.tolist() == [7, 7]


@both_modes
def test_macros_do_not_reach_what_the_rewriter_inserts(mode):
    names = "T N launch runtime kernel poll used aligned place always_inline visibility returned unset"
    module = ow.Module(
        "".join(f"#define {name} 1 +\n" for name in names.split())
        + r"""
        #include <cuda_runtime.h>
        __device__ int one = 1;
        __global__ void __launch_bounds__(2) k(volatile int* out) {
            __shared__ __align__(8) int s[2];
            int i = blockIdx.x * blockDim.x + threadIdx.x, mask;
            mask = __activemask();
            while (out[2]) return;
            s[i] = T N mask, out[i] += s[i] * one;
        }
        void start(int* out) {
            void* arguments[] = {&out};
            k<<<1, 2>>>(out);
            cudaLaunchKernel((void*)k, 1, 2, arguments);
        }"""
    )
    out = torch.zeros(3, dtype=torch.int32)
    with mode():
        module.start(out)
    assert out.tolist() == [10, 10, 0]
