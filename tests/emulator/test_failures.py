"""What goes wrong in a build or a run on the CPU is an error that names the cause, and the process lives."""

import re
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.toolchain import host

# clang builds every function, reached or not, so it refuses one only when that runs.
IS_CLANG = host.find().is_clang
REFUSAL = ow.KernelError if IS_CLANG else ow.CompileError
needs_gcc = pytest.mark.skipif(IS_CLANG, reason="clang++ does not report this")

kernels = ow.Module(
    r"""
    #include <cassert>
    __device__ int deep(int n) {
        volatile int frame[256];
        frame[n % 256] = n;
        return n < 0 ? 0 : deep(n + 1) + frame[0];
    }

    __device__ int forgetful(int* x) { x[1] = 1; }  // forgetful

    __global__ void fails(int* x, int how) {
        __syncthreads();
        if (blockIdx.x == 5 && threadIdx.y == 1 && threadIdx.x == 2) {
            assert(how != 1);  // assert
            if (how == 2) __trap();  // trap
            if (how == 3) x[1] = 7 / x[0];  // divide
            if (how == 4) x[int64_t(1) << 58] = 1;
            if (how == 5) x[1] = deep(0);
            if (how == 7) forgetful(x);
            if (how == 6) __syncwarp();  // deadlock
        }
        __syncthreads();
        atomicAdd(x + 2, 1);
    }

    __global__ void leaves_early(unsigned* word) {
        if (blockIdx.x != 1) ow::grid_sync(word);  // leaves_early
    }
    """,
    cpu=r"""
    #include <stdexcept>
    void host(int* x, int how) {
        ow::parallel_for(0, 64, 1, [&](int64_t lo, int64_t hi) {
            if (hi == 64 && how == 1) throw std::invalid_argument("no good");
            if (hi == 64 && how == 2) throw std::runtime_error("it broke");
            if (hi == 64 && how == 3) throw 3;
            assert(hi < 64 || how != 4);  // host
            for (int64_t i = lo; i < hi; ++i) x[i] += ow::num_threads();
        });
    }
    """,
)


def at(marker):
    lines = Path(__file__).read_text().split("\n")
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"// {marker}"))
    return re.escape(f"{__file__}:{number}: ")


def ints(count):
    return torch.zeros(count, dtype=torch.int32)


WHO = re.escape("fails, block (5, 0, 0), thread (2, 1, 0): ")


@pytest.mark.parametrize(
    ("how", "said"),
    [
        (1, at("assert") + WHO + "assertion failed: how != 1"),
        (2, at("trap") + WHO + "__trap"),
        (3, r"block \(5, 0, 0\): integer division by zero.*ow.checked"),
        (4, "illegal memory access"),
        (5, "full stack"),
        (6, at("deadlock") + WHO + "deadlock.*lane 0, which waits at a barrier"),
        pytest.param(7, at("forgetful") + WHO + "this function ended without returning", marks=needs_gcc),
    ],
    ids=["assert", "trap", "divide", "stray", "stack", "deadlock", "no return"],
)
def test_a_kernel_that_fails_raises_and_can_run_again(how, said):
    with pytest.raises(ow.KernelError, match=said):
        kernels.fails[8, (8, 8)](ints(3), how)
    x = ints(3)
    kernels.fails[8, (8, 8)](x, 0)
    assert x[2] == 512


def test_checked_mode_finds_the_line_of_a_crash():
    with ow.checked(), pytest.raises(ow.KernelError, match=at("divide") + WHO + "integer division"):
        kernels.fails[8, (8, 8)](ints(3), 3)


def test_a_block_that_leaves_before_a_grid_barrier():
    with pytest.raises(ow.KernelError, match=at("leaves_early") + ".*deadlock"):
        kernels.leaves_early.configure(cooperative=True)[3, 4](ints(1))


def test_clusters_are_refused():
    with pytest.raises(ow.KernelError, match="clusters cannot run on the CPU"):
        kernels.leaves_early.configure(cluster=2)[2, 4](ints(1))


def test_a_tile_of_several_warps_is_an_error_only_where_it_is_reached():
    module = ow.Module(r"""
    #include <cooperative_groups.h>
    namespace cg = cooperative_groups;
    __global__ void wide(int* x) {
        __shared__ cg::block_tile_memory<64> scratch;
        *x = cg::tiled_partition<64>(cg::this_thread_block(scratch)).size();  // tile
    }
    __global__ void other(int* x) { *x = sizeof(uintptr_t); }
    """)
    x = ints(1)
    with pytest.raises(REFUSAL, match=f"^{at('tile')}.*at most 32 threads"):
        module.wide[1, 64](x)
    module.other[1, 1](x)
    assert x == 8


@needs_gcc
def test_cluster_dimensions_are_refused_at_the_users_line():
    module = ow.Module(r"""
    __global__ void __cluster_dims__(2, 1, 1) pairs(int* x) { *x = 1; }  // cluster
    """)
    with pytest.raises(ow.CompileError, match=f"^{at('cluster')}.*clusters cannot run on the CPU"):
        module.pairs[2, 1](ints(1))


def test_a_library_for_gpus_is_refused_at_the_users_line():
    module = ow.Module(r"""
    #include <cute/tensor.hpp>  // cute
    __global__ void sums(int* x) {}
    """)
    with pytest.raises(ow.CompileError, match=f"^{at('cute')}.*<cute/tensor.hpp> cannot run on the CPU.*__CUDA_ARCH__"):
        module.sums[1, 1](ints(1))


@pytest.mark.parametrize(
    ("how", "error", "said"),
    [
        (1, ValueError, "host: no good"),
        (2, ow.KernelError, "host: it broke"),
        (3, ow.KernelError, "not a std::exception"),
        (4, ow.KernelError, at("host") + "host: assertion failed"),
    ],
    ids=["invalid_argument", "runtime_error", "int", "assert"],
)
def test_host_code_fails_through_parallel_for(how, error, said):
    with pytest.raises(error, match=said):
        kernels.host(ints(64), how)
    x = ints(64)
    kernels.host(x, 0)
    assert x.eq(torch.get_num_threads()).all()


def test_ptx_that_the_cpu_lacks_is_an_error_only_where_it_is_reached():
    module = ow.Module(r"""
    __device__ int lane() {
        int id;
        asm volatile("mov.u32 %0, %%pm0;" : "=r"(id));  // ptx
        return id;
    }
    __global__ void bare(int* x) { *x = lane(); }
    __global__ void guarded(int* x) {
    #ifdef __CUDA_ARCH__
        *x = lane();
    #else
        *x = 32;
    #endif
    }""")
    x = ints(1)
    with pytest.raises(REFUSAL, match=f"^{at('ptx')}.*inline PTX.*__CUDA_ARCH__"):
        module.bare[1, 1](x)
    module.guarded[1, 1](x)
    assert x == 32


def test_an_undefined_function_is_a_compile_error():
    module = ow.Module(r"""
    __device__ int missing(int);
    __global__ void calls(int* x) { *x = missing(1); }  // missing
    """)
    with pytest.raises(ow.CompileError, match=f"^{at('missing')}.*missing.*nothing defines it"):
        module.calls[1, 1](ints(1))


def test_a_crash_outside_a_kernel_still_ends_the_process(python):
    printed = python("""
import ctypes, os, torch, opweld as ow
ow.Module("__global__ void k(float* x) { printf(\\"thread %d\\\\n\\", threadIdx.x); }").k[1, 2](torch.ones(1))
if (child := os.fork()) == 0:
    ctypes.string_at(8)
    os._exit(0)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
""")
    assert printed == "thread 0\nthread 1\n-11\n"
