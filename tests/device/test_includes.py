"""Ordinary #includes work on both back ends, and those that cannot work say why."""

import math
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.toolchain import host, nvcc, nvrtc, toolkits

STANDARD_LIBRARY = Path(__file__).with_name("standard_library.cu")

GROUPS_AND_PIPELINES = """
#include <cstdint>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
namespace cg = cooperative_groups;
__global__ void kernel(float* x) {
    __shared__ float staged[32];
    const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    __pipeline_memcpy_async(staged + threadIdx.x, x + threadIdx.x, sizeof(float));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    x[threadIdx.x] = cg::reduce(warp, float(__nv_fp8_e4m3(staged[threadIdx.x])), cg::plus<float>());
}"""


def test_standard_library(device):
    out = torch.empty(5, device=device)
    ow.Module(STANDARD_LIBRARY).standard_library[1, 1](torch.tensor([3.0, 4.0], device=device), out)
    assert out.tolist() == pytest.approx([4, 7, 16, 3, 16 + math.pi])


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_includes_compile_for_gpus(arch):
    ow.Module(STANDARD_LIBRARY).compile("standard_library", arch=arch)
    ow.Module(GROUPS_AND_PIPELINES).compile("kernel", arch=arch)
    # The stand-ins' assertions are really evaluated.
    wrong = '#include <limits>\nstatic_assert(std::numeric_limits<int>::max() == 0, "wrong limit");'
    with pytest.raises(ow.CompileError, match="wrong limit"):
        ow.Module(wrong + "\n__global__ void kernel() {}").compile("kernel", arch=arch)


@pytest.mark.gpu
def test_groups_and_pipelines_run():
    x = torch.full((32,), 1.5, device="cuda")
    ow.Module(GROUPS_AND_PIPELINES).kernel[1, 32](x)
    assert x.tolist() == [48] * 32


def test_constants_and_promotion_need_no_include(device):
    module = ow.Module("""
    __global__ void bare(double* out) {
        const uint one = blockDim.x;
        out[0] = -INFINITY, out[1] = M_PI, out[2] = INT_MAX, out[3] = sqrt(4 * one) + pow(4.f * one, 0.5);
    }""")
    module.compile("bare", arch="sm_90")
    out = torch.empty(4, dtype=torch.float64, device=device)
    module.bare[1, 1](out)
    assert out.tolist() == pytest.approx([-math.inf, math.pi, 2**31 - 1, 4], rel=1e-15)


@pytest.mark.parametrize("arch", ["cpu", "sm_90"])
def test_headers_of_host_code_can_be_included(tmp_path, arch):
    names = "iostream time.h ctype.h stdbool.h sys/time.h cuda_profiler_api.h host_defines.h sm_60_atomic_functions.h"
    (tmp_path / "signal.h").write_text("constexpr int own = 1;")
    source = "".join(f"#include <{name}>\n" for name in [*names.split(), "signal.h", "array", "cinttypes"])
    source += '__global__ void k(int64_t* x) { std::array a{own, 2}; printf("%" PRId64, *x + a.back()); }'
    ow.Module(source, include_dirs=[tmp_path]).compile("k", arch=arch)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_complex_numbers(device, dtype):
    text = """#include <cuComplex.h>
    __global__ void k(const Complex* x, const Complex* y, Complex* out) {
        const Complex a = x[threadIdx.x], b = y[threadIdx.x];
        const Complex all[] = {cuCadd@(a, b), cuCsub@(a, b), cuCmul@(a, cuConj@(b)), cuCdiv@(a, b), cuCfma@(a, b, a),
                               {cuCabs@(b), cuCimag@(a) - cuCreal@(a)}};
        for (int i = 0; i < 6; ++i) out[i * blockDim.x + threadIdx.x] = all[i];
    }""".replace("@", "f" if dtype == torch.float32 else "")
    module = ow.Module(text, defines={"Complex": "cuFloatComplex" if dtype == torch.float32 else "cuDoubleComplex"})
    module.compile("k", arch="sm_90")
    x, y = torch.randn(2, 32, 2, dtype=dtype, device=device)
    y[0] *= torch.finfo(dtype).max ** 0.75  # whose square overflows
    module.k[1, 32](x, y, out := x.new_empty(6, 32, 2))
    a, b = torch.view_as_complex(x).cpu(), torch.view_as_complex(y).cpu()
    expected = torch.stack([a + b, a - b, a * b.conj(), a / b, a * b + a, torch.complex(b.abs(), a.imag - a.real)])
    torch.testing.assert_close(torch.view_as_complex(out).cpu(), expected)


@pytest.mark.parametrize("is_given", [pytest.param(False, marks=pytest.mark.long), True])
def test_headers_of_an_installed_toolkit(is_given):
    major, minor = nvrtc.find().version
    if not (folders := toolkits.headers_for_nvrtc(1000 * major + 10 * minor)):
        pytest.skip("needs a CUDA toolkit of NVRTC's version")
    source = """#include <mma.h>
    #include <cub/cub.cuh>
    __global__ void k(int64_t* x) {
        nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> tile;
        __shared__ cub::BlockReduce<int64_t, 64>::TempStorage room;
        *x = cub::BlockReduce<int64_t, 64>(room).Reduce(x[threadIdx.x], cub::Max()) + tile.num_elements;
    }"""
    ow.Module(source, include_dirs=folders if is_given else []).compile("k", arch="sm_80")


@pytest.mark.long
def test_where_nvcc_has_no_cublas_only_a_call_that_is_reached_fails():
    if any(
        (folder / "cublas_v2.h").exists()
        for folder in nvcc.NvccSteps(nvcc.find(), host.find(), ("sm_90",)).toolkit.headers
    ):
        pytest.skip("this nvcc has cuBLAS")
    module = ow.Module("""#include <cublas_v2.h>
    __global__ void k(float* x) { *x = 1; }
    void start(float* x) { k<<<1, 1>>>(x); }
    void product(float* x) { cublasHandle_t handle; cublasCreate(&handle); start(x); }""")
    module.compile("start", arch="sm_90")
    with pytest.raises(ow.CompileError, match="needs_pip_install_nvidia_cublas"):
        module.compile("product", arch="sm_90")
