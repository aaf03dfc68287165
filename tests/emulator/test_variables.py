"""Checked mode watches variables and arrays that are not arguments, and knows what an atomic needs."""

import pytest
import torch

import opweld as ow
from opweld.toolchain import host

kernels = ow.Module(r"""
    struct Pair { int a, b; __device__ int sum() const { return a + b; } };
    namespace tables { __constant__ const int primes[] = {2, 3, 5}; }
    __device__ const int size = 2;
    static __device__ __align__(16) int total = 100, spare[size]{7, 8};
    __device__ unsigned tickets;
    __device__ __constant__ Pair pair = {10, 20};

    __global__ void uses(int* x, int how) {
        static __device__ int calls;
        const auto twice = [=] __device__(int value) { return 2 * value; };
        if (how == 0) x[0] = total + spare[1] + pair.sum() + twice(tables::primes[2]), x[1] = ++calls;
        if (how == 1) atomicAdd(&total, 1);
        if (how == 2) total += 1;
        if (how == 3) x[threadIdx.x] = tables::primes[threadIdx.x];
        if (how == 4) atomicAdd_block(x + blockIdx.x / 2, 1);
        if (how == 6 && atomicInc(&tickets, gridDim.x) == gridDim.x - 1) x[0] = blockIdx.x, tickets = 0;
        if (how == 7) atomicInc(&tickets, 99), tickets = 0;
        if (how == 8 || how == 9) {
            __shared__ volatile int ready;
            __shared__ int message;
            if (threadIdx.x == 0) ready = 0;
            __syncthreads();
            if (threadIdx.x == 0) {
                while (!ready) {}
                x[0] = message;
            } else {
                message = 42;
                if (how == 8) __threadfence_block();
                ready = 1;
            }
        }
        if (how == 5) atomicAdd((unsigned long long*)(x + 1), 1ull);
    }
""")


def run(how, grid=1, block=1):
    x = torch.zeros(4, dtype=torch.int32)
    with ow.checked():
        kernels.uses[grid, block](x, how)
    return x.tolist()


def test_variables_keep_their_values_between_calls_but_not_from_a_failed_one():
    assert run(0) == [148, 1, 0, 0]
    run(1, grid=2, block=3)
    with pytest.raises(ow.KernelError, match=r"py:\d+: uses, block.*race on element 0 of the variable 'total'"):
        run(2, block=2)
    assert run(0) == [154, 2, 0, 0]


def test_a_read_past_a_constant_table():
    assert run(3, block=3) == [2, 3, 5, 0]
    with pytest.raises(ow.KernelError, match="read of element 3 of the variable 'primes', which has 3 elements"):
        run(3, block=4)


def test_an_atomic_for_a_block_does_not_hold_across_blocks():
    assert run(4, block=64) == [64, 0, 0, 0]
    with pytest.raises(ow.KernelError, match=r"race on element 0 of 'x'.*ends in _block"):
        run(4, grid=2)


def test_only_the_last_block_may_reset_the_counter():
    assert run(6, grid=5)[0] == run(6, grid=5)[0] == 4
    with pytest.raises(ow.KernelError, match="race on element 0 of the variable 'tickets'"):
        run(7, grid=5)


def test_a_flag_in_shared_memory_needs_its_fence():
    assert run(8, block=2)[0] == 42
    with pytest.raises(ow.KernelError, match="race on element 0 of shared 'ready'"):
        run(9, block=2)


arrays = ow.Module(r"""
    __global__ void indices(int* x, int row, int column, int slot) {
        __shared__ int tile[4][8];
        int own[3] = {};
        for (int i = 0; i < 32; ++i) tile[0][i] = i;
        const int* before = &tile[row][column - 9];
        own[slot] = 100;
        x[0] = tile[row][column] + own[2];
        x[1] = before[9];
    }
""")


@pytest.mark.skipif(host.find().is_clang, reason="indices are checked only under g++")
@pytest.mark.parametrize(
    ("where", "said"),
    [
        ((1, 8, 0), r"index 8 into an array of the type 'int \[8\]'"),
        ((1, -1, 0), "index -1 into"),
        ((4, 0, 0), "read of element 32 of shared 'tile'"),
        ((0, 0, 3), r"index 3 into an array of the type 'int \[3\]'"),
    ],
)
def test_each_index_of_an_array_keeps_to_its_dimension(where, said):
    x = torch.zeros(2, dtype=torch.int32)
    with ow.checked():
        with pytest.raises(ow.KernelError, match=rf"py:\d+: indices, block.*thread.*out-of-bounds {said}"):
            arrays.indices[1, 1](x, *where)
        arrays.indices[1, 1](x, 1, 7, 2)
    assert x.tolist() == [115, 15]


def test_a_misaligned_atomic():
    with pytest.raises(ow.KernelError, match=r"misaligned access at element 1 of 'x'.*multiple of 8"):
        run(5)
