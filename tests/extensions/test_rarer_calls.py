from pathlib import Path

import pytest
import torch

import opweld as ow


@pytest.fixture(scope="module")
def rarer():
    return ow.load_extension("rarer", [Path(__file__).with_name("rarer.cu")])


def test_work_on_a_side_stream_keeps_its_order(rarer, device):
    assert rarer.on_a_side_stream(torch.arange(3.0, device=device)).tolist() == [1, 4, 7]


def test_macros_for_a_dispatch_of_ones_own(rarer):
    dtypes = (torch.int16, torch.float64, torch.float16, torch.bool)
    assert [rarer.width_of(dtype) for dtype in dtypes] == [dtype.itemsize for dtype in dtypes]
    assert rarer.width_of(torch.bfloat16) == -1


def test_torchs_cublas_handle(rarer, device):
    a, b = torch.arange(6.0, device=device).view(2, 3), torch.arange(12.0, device=device).view(3, 4)
    assert torch.equal(rarer.product(a, b), a @ b)


def test_a_copy_of_rows(rarer, device):
    x = torch.arange(12.0, device=device).view(3, 4)
    assert torch.equal(rarer.first_columns(x, 2), x[:, :2])


def test_questions_about_memory_and_a_kernel(rarer, device):
    assert rarer.has_room(torch.ones(1, device=device)) is True


def test_a_parallel_sum_and_its_error(rarer):
    assert [rarer.sum_below(n) for n in (0, 1, 1001)] == [0, 0, 500_500]
    with pytest.raises(ValueError, match="n is negative"):
        rarer.sum_below(-1)


def test_torchs_helpers_for_kernels_and_a_launch_with_attributes(rarer, device):
    x = torch.tensor([-2.0, 0, 0.5], device=device)
    rarer.pixels_(x, 5)
    assert x.tolist() == [0, 2, 3]


def test_a_scaled_transpose(rarer, device):
    x = torch.arange(6.0, device=device).view(2, 3)
    assert torch.equal(rarer.transposed(x), 2 * x.T)


def test_broadcasts_and_storages(rarer):
    shape, flat, *facts = rarer.about(torch.arange(5.0)[3:], torch.tensor([[7.0], [8.0]], requires_grad=True))
    assert (shape, flat.tolist(), facts) == ([2, 2], [3, 4, 3, 4, 7, 7, 8, 8], [20, 3, True])


def test_rarer_spellings(rarer):
    x = torch.arange(6.0).view(2, 3).requires_grad_()
    y, corner, last, gradient, *facts = rarer.spellings(x)
    assert (y.tolist(), corner.tolist(), last, facts) == ([[0, 1, 2], [-3, 4, 5]], [3], 5, [False, False])
    assert torch.equal(gradient, 2 * x)
    with pytest.raises(RuntimeError, match="a layout of Sparse and sizes 2 3"):
        rarer.spellings(x.detach().to_sparse())


def test_a_file_that_is_only_valid_as_cxx17():
    text = (
        "float lerp(float a, float b, float concept) { return a + b + concept; }\nfloat sum() { return lerp(1, 2, 3); }"
    )
    assert ow.load_inline("older", text, functions=["sum"]).sum() == 6


def test_a_header_takes_a_kernels_address_in_a_macro(tmp_path, device):
    (tmp_path / "chosen.cuh").write_text("""
    #define ADDRESS(name) (void*)name##_kernel<2>
    template <int N> __global__ void times_kernel(float* x) { x[threadIdx.x] *= N; }
    inline void* chosen() { return ADDRESS(times); }""")
    (tmp_path / "start.cu").write_text("""
    #include <torch/extension.h>
    #include <THC/THCAtomics.cuh>
    #include "chosen.cuh"
    template <typename T> T THCCeilDiv(T a, T b) { return (a + b - 1) / b; }  // as many do, since torch dropped it
    #ifndef __CUDACC_EXTENDED_LAMBDA__
    #error
    #endif
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
        m.def("twice_", [](at::Tensor x) {
            void *data = x.data_ptr(), *arguments[] = {&data};
            cudaLaunchKernel(chosen(), THCCeilDiv(3, 32), x.numel(), arguments, 0, nullptr);
        });
    }""")
    x = torch.ones(3, device=device)
    ow.load_extension("by_address", [tmp_path / "start.cu"]).twice_(x)
    assert x.tolist() == [2, 2, 2]
