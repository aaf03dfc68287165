"""Checked mode refuses the launches that a GPU would, though a plain run on the CPU takes them."""

import pytest
import torch

import opweld as ow

kernels = ow.Module(r"""
    template <int Warps>
    __global__ void __launch_bounds__(Warps << 5, 2) bounded(int* x);

    template <int Warps>
    __global__ void __launch_bounds__(Warps << 5,
                                      2) bounded(int* x) { atomicAdd(x, 1); }

    template <int Words>
    __global__ void two_arrays(int* x) {
        __shared__ int first[8192], second[Words];
        const int t = threadIdx.x;
        first[t] = second[t] = t;
        __syncthreads();
        x[t] = first[1 - t] + second[1 - t];
    }
""")


def test_a_block_beyond_the_launch_bounds(device):
    x = torch.zeros(1, dtype=torch.int32, device=device)
    with ow.checked():
        kernels["bounded", 2][1, (8, 8)](x)
        with pytest.raises(ow.KernelError, match=r"test_limits.py:1[34]: bounded.*__launch_bounds__"):
            kernels["bounded", 2][1, (13, 5)](x)
    assert x.item() == 64


def test_static_shared_memory_ends_where_nvrtc_ends_it():
    x = torch.zeros(2, dtype=torch.int32)
    kernels.compile("two_arrays", 4096, arch="sm_80")
    with pytest.raises(ow.CompileError, match="too much shared data"):
        kernels.compile("two_arrays", 4097, arch="sm_80")
    with ow.checked():
        kernels["two_arrays", 4096][1, 2, 179 * 1024](x)
        with pytest.raises(ow.KernelError, match="49156 bytes of static shared memory, and a GPU allows 49152"):
            kernels["two_arrays", 4097][1, 2](x)
        with pytest.raises(ow.KernelError, match="49152 bytes of static and 183300 of dynamic"):
            kernels["two_arrays", 4096][1, 2, 179 * 1024 + 4](x)
    assert x.tolist() == [2, 0]
