"""The rewriter, judged by what the rewritten kernels do, and by what it must leave alone."""

import contextlib

import pytest
import torch

import opweld as ow
from opweld.source.rewrite import rewrite

DECLARATIONS = r"""
#define SHARED(T, name) __shared__ T name
template <typename A, typename B>
struct Pair { A a; B b; };
__shared__ int outside[2];
extern __shared__ float twice[];
extern __shared__ float twice[];

template <typename T>
__device__ T* pool() {
    extern __shared__ __align__(16) unsigned char memory[];
    return reinterpret_cast<T*>(memory);
}

template <int N>
__global__ void declarations(int* out) {
    static __shared__ int a[N > 1 ? N : 1], *b;
    volatile __shared__ int c;
    int __shared__ d[2][2];
    __shared__ alignas(32) Pair<int, short> e[2];
    __shared__ struct { int x, y; } f;
    __shared__ extern int g[][2];
    SHARED(int,
           h);
    if (threadIdx.x == 1) {
        a[1] = 1, b = a + 1, c = 2, d[1][1] = 3, e[1].b = 4, f.y = 5, pool<int>()[3] = 6, h = 7, outside[1] = 8;
    }
    __syncthreads();
    const auto captured = [=] { return d[1][1]; };
    const int all[] = {*b, c, captured(), e[1].b, f.y, g[1][1], h, outside[1], sizeof a, int(size_t(e) % 32)};
    if (threadIdx.x == 0) memcpy(out, all, sizeof all);
}
"""

LAUNCHES = r"""
namespace a {
template <typename T, int N>
__global__ void put(T* out, const int* none, int v = 9) { *out = none ? -1 : v + N; }
}
__global__ void twice(int* out) { *out *= 2; }
__global__ void twice(int* out, int more) { *out = 2 * *out + more; }
#define LAUNCH(kernel, ...) kernel<<<1, 1>>>(__VA_ARGS__)

void launches(int* out) {
    int* next = out;
    a::put<int, (2 > 1)><<<1, dim3(1, 1), 8 >> 1>>>(next++, NULL);
    if (out) ::a::put<int, 2> <<<1,
        1>>> (next++, 0,
              3);
    else twice<<<1, 1>>>(out);
    void (*table[])(int*) = {twice};
    table[0]<<<1, 1>>>(out);
    (*table)<<<1, 1>>>(out);
    if (*"}" == ';') twice<<<1, 1>>>(out);
    LAUNCH(twice, out + 1, 1);
    *next = sizeof "k<<<1, 1>>>() __shared__";
}
"""


@pytest.mark.parametrize("mode", [torch.no_grad, ow.checked], ids=["plain", "checked"])
def test_every_way_to_declare_shared_memory(device, mode):
    out = torch.zeros(10, dtype=torch.int32, device=device)
    with mode():
        ow.Module(DECLARATIONS)["declarations", 3][1, 2, 16](out)
    assert out.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 12, 0]


def test_every_way_to_write_a_launch():
    out = torch.zeros(3, dtype=torch.int32)
    ow.Module(LAUNCHES).launches(out)
    assert out.tolist() == [40, 11, 25]


CONVERSIONS = r"""
struct Buffer {
    int* data;
    Buffer() { cudaMalloc(&data, 8 * sizeof(int)); }
    Buffer(const Buffer&) = delete;
    ~Buffer() { cudaFree(data); }
    operator int*() { return data; }
};
struct Settings { int conversions; };
struct Packed {
    int value;
    Packed(Settings& settings) : value(++settings.conversions) {}
};
struct Add { __device__ int operator()(int x) const { return x + 1; } };
struct Times { __device__ int operator()(int x) const { return x * 10; } };

template <int N>
__global__ void fill(int* to, Packed packed, const int* none) {
    __shared__ int offset;
    if (threadIdx.x == 0) offset = none ? -1 : N;
    __syncthreads();
    to[threadIdx.x] = packed.value + offset;
}
template <int N, typename Op = Add>
__global__ void apply(int* x, Op op) { x[N] = op(x[N]); }
template <typename Op>
__global__ void deduced(int* x, Op op) { *x = op(*x); }

void conversions(int* out) {
    Buffer buffer;
    Settings settings{0};
    [&](auto) {
        constexpr int n = 2;
        fill<n><<<1, 8>>>(buffer, settings, NULL);
    }(0);
    cudaMemcpy(out, buffer, 8 * sizeof(int), cudaMemcpyDeviceToDevice);
    apply<1><<<1, 1>>>(out, Times());
    deduced<<<1, 1>>>(out, Add());
}
"""


@pytest.mark.parametrize("mode", [contextlib.nullcontext, pytest.param(ow.checked, marks=pytest.mark.long)])
def test_a_launch_converts_its_arguments_once_on_the_host(mode, device):
    out = torch.zeros(8, dtype=torch.int32, device=device)
    with mode():
        ow.Module(CONVERSIONS).conversions(out)
    assert out.tolist() == [4, 30, 3, 3, 3, 3, 3, 3]


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("text", [DECLARATIONS, LAUNCHES, 'asm("add.s32 %0,"\n"1;"\n: "+r"(x));\nreturn\n;'])
def test_lines_keep_their_numbers(text, checked):
    rewritten = rewrite(text, checked=checked)
    assert rewritten != text and rewritten.count("\n") == text.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        'puts("__shared__ int x; k<<<1, 1>>>();");',
        'puts(R"x(")\n__shared__ int x;)x");',
        "friend Stream& operator<<<>(Stream&, Box<T>);",
        "int not__shared__ = 1, spasm(2);",
        'asm volatile("" ::: "memory"); asm("rdtsc" : "=a"(x)); int f() __asm__("" "f64");',
        "unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;",
        "int i = blockIdx.x * blockDim.x + threadIdx.x / 32;",
        "k<<<1, 1",
        "__shared__ int x",
        "<<<",
    ],
)
def test_what_is_left_alone(text):
    assert rewrite(text) == text


def test_the_usual_index_is_right_after_a_barrier_and_where_its_names_are_hidden():
    module = ow.Module(r"""
    __device__ int hidden(dim3 blockDim) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        return i;
    }
    __global__ void indices(int* out) {
        const int64_t before = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
        out[before] = hidden(100);
        __syncthreads();
        int after = threadIdx.x + blockDim.x * blockIdx.x;
        out[6 + after] = before;
    }""")
    out = torch.zeros(12, dtype=torch.int32)
    module.indices[2, 3](out)
    assert out.tolist() == [0, 1, 2, 100, 101, 102, 0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("block", [1000, pytest.param(1024, marks=pytest.mark.long)])
def test_the_usual_index_wraps_as_on_a_gpu(block):
    module = ow.Module(r"""
    __global__ void near_the_top(int* seen, int low, int64_t high) {
        int narrow = blockIdx.x * blockDim.x + threadIdx.x;
        int64_t wide = blockIdx.x * (int64_t)blockDim.x + threadIdx.x;
        if (narrow >= low) seen[narrow - low] = 1;
        if (wide >= high) atomicAdd(seen + 8, narrow < 0);
    }""")
    seen, blocks = torch.zeros(9, dtype=torch.int32), 2**31 // block + 1
    module.near_the_top[blocks, block](seen, 2**31 - 8, 2**31 - 8)
    assert seen.tolist() == [1] * 8 + [blocks * block - 2**31]
