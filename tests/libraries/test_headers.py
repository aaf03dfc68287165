"""A header that is included and not used is harmless, and what the CPU lacks is refused by name."""

import pytest
import torch

import opweld as ow
from opweld.toolchain import toolkits
from opweld.toolchain.request import INCLUDE

STAND_INS = INCLUDE / "cpu"
HEADERS = sorted(
    str(path.relative_to(STAND_INS))
    for path in STAND_INS.rglob("*")
    if path.is_file() and path.parent.name != "libraries"
)

STANDARD = r"""
#include <cuda_fp16.h>
#include <cuda/atomic>
#include <cuda/functional>
#include <cuda/std/array>
#include <cuda/std/bit>
#include <cuda/std/limits>
#include <cuda/std/tuple>
#include <cuda/std/type_traits>
__global__ void k(int* counts, float* out) {
    __shared__ int message, ready;
    cuda::atomic_ref<int, cuda::thread_scope_block> flag(ready);
    if (threadIdx.x == 0) flag.store(0);
    __syncthreads();
    cuda::atomic_ref<int, cuda::thread_scope_device>(counts[0]).fetch_add(2, cuda::memory_order_relaxed);
    cuda::atomic_ref<int>(counts[1]).fetch_max(threadIdx.x);
    cuda::atomic_ref<float>(out[0]).fetch_add(0.5f);
    if (threadIdx.x == 63) message = 42, flag.store(1, cuda::memory_order_release);
    if (threadIdx.x != 0) return;
    while (!flag.load(cuda::memory_order_acquire)) {}
    using Limits = cuda::std::numeric_limits<__half>;
    static_assert(cuda::std::is_same_v<cuda::std::int64_t, int64_t>);
    const cuda::std::array<float, 6> all{float(message), Limits::lowest(), Limits::epsilon(), Limits::min(),
        cuda::std::bit_cast<float>(0x40400000),
        cuda::maximum<>()(1.f, cuda::std::get<1>(cuda::std::make_tuple(1, 2.f)))};
    for (int i = 0; i < 6; ++i) out[1 + i] = all[i];
}"""


def test_every_header_can_be_included():
    source = "".join(f"#include <{name}>\n" for name in HEADERS)
    source += """using namespace nvcuda;
    void never_called(cublasLtHandle_t a, cusparseHandle_t b) { cublasLtMatmul(a), cusparseCreate(&b); }
    #ifdef __NVCC__
    cufftHandle only_for_a_gpu;
    #endif
    __global__ void fill(float* x) { *x = 3; }
    void run(float* x) { nvtxRangePushA("fill"), fill<<<1, 1>>>(x), nvtxRangePop(); }"""
    ow.Module(source).run(x := torch.zeros(1))
    assert x.item() == 3


@pytest.mark.long
@pytest.mark.parametrize("name", sorted({(STAND_INS / name).read_text(): name for name in HEADERS}.values()))
def test_each_header_stands_alone(name):
    ow.Module(f"#include <{name}>\n__global__ void k() {{}}").compile("k", arch="cpu")


@pytest.fixture
def folders():
    found = toolkits.headers_for_nvrtc(13000)
    if not any((folder / "cub/cub.cuh").exists() for folder in found):
        pytest.skip("needs the CUDA 13.0 toolkit")
    return found


def test_no_public_header_of_cccl_is_missing(folders):
    patterns = "cub/*.cuh", "cub/[bw]*/*.cuh", "cub/device/*.cuh", "thrust/*.h", "cuda/[a-z]*", "cuda/std/[a-z]*"
    shipped = {str(p.relative_to(top)) for top in folders for each in patterns for p in top.glob(each) if p.is_file()}
    assert shipped - set(HEADERS) == set()


def test_the_toolkits_cccl_does_not_hide_ours(folders):
    source = "#include <cub/util_type.cuh>\n__global__ void k(float* x) { *x = cub::Log2<5>::VALUE; }"
    ow.Module(source, include_dirs=folders).k[1, 1](x := torch.zeros(1))
    assert x.item() == 3


@pytest.mark.parametrize(
    ("header", "use", "name"),
    [
        ("mma.h", "nvcuda::wmma::bmma_sync();", "bmma_sync"),
        ("cuda/semaphore", "cuda::binary_semaphore<cuda::thread_scope_block> lock(1);", "binary_semaphore"),
        ("cusparse.h", "cusparseSpMM(nullptr);", "cusparseSpMM"),
        ("cub/block/block_histogram.cuh", "cub::BlockHistogram<int, 32, 1, 8> bins;", "BlockHistogram"),
    ],
)
def test_what_the_cpu_lacks_is_named(header, use, name):
    module = ow.Module(f"#include <{header}>\n__global__ void k() {{ {use} }}")
    with pytest.raises(ow.CompileError, match=f"^.*test_headers.py.*{name}.*only a part of CUDA's.*__CUDA_ARCH__"):
        module.compile("k", arch="cpu")


def test_another_mistake_gets_no_such_advice():
    module = ow.Module("__global__ void k(int* cube) { *cube = cubes; }")
    with pytest.raises(ow.CompileError, match="cubes") as caught:
        module.compile("k", arch="cpu")
    assert "only a part" not in str(caught.value)


def test_a_call_that_needs_a_gpu_is_refused_where_it_is_reached():
    module = ow.Module("#include <cublasLt.h>\nvoid run(float* x) { cublasLtMatmul(x); }")
    with pytest.raises((ow.CompileError, ow.KernelError), match="cublasLtMatmul cannot run on the CPU"):
        module.run(torch.zeros(1))


def test_libcudacxx(device, mode):
    counts, out = torch.zeros(2, dtype=torch.int32, device=device), torch.zeros(7, device=device)
    ow.Module(STANDARD).k[1, 64](counts, out)
    half = torch.finfo(torch.float16)
    assert counts.tolist() == [128, 63]
    assert out.tolist() == [32, 42, half.min, half.eps, half.tiny, 3, 2]
