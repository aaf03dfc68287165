"""The CPU against a real GPU. Each test lists all the instructions that differ."""

import numpy as np
import pytest
import torch

import opweld as ow
from opweld.toolchain import nvrtc, toolkits

from . import matrix_cases
from . import scalar_cases as scalar

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("some of these instructions need sm_90")
    monkeypatch.setenv("OPWELD_CPU_ENGINE", "fibers")  # the quickest to build


def compare(groups, differ):
    cases = scalar.expanded(*groups)
    rows = zip(cases, scalar.results(cases), scalar.results(cases, "cuda"), strict=True)
    wrong = [
        scalar.report(case, mask, cpu, gpu, ("CPU", "GPU"))
        for case, cpu, gpu in rows
        if (mask := differ(case, cpu, gpu)).any()
    ]
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


@pytest.mark.parametrize("group", ["INTEGERS", "VIDEOS", "CONVERSIONS", "TESTS_OF_REALS", "MEMORY", "WARPS"])
def test_the_same_bits(group):
    compare([getattr(scalar, group)], lambda case, cpu, gpu: cpu != gpu)


def test_arithmetic_on_reals_gives_the_same_bits_but_for_those_of_a_nan():
    compare([scalar.REALS, scalar.REAL_ATOMICS], scalar.differ_as_reals)


def test_approximate_instructions_are_near():
    def differ(case, cpu, gpu):
        (one, info), (other, _) = (scalar.reals(case, bits) for bits in (cpu, gpu))
        relative = max(2**-10 if "tanh" in case else 2**-18, 2 * info.eps)
        absolute = relative if any(name in case for name in ("sin", "cos", "lg2", "tanh")) else info.smallest_normal
        return ~np.isclose(one, other, relative, absolute, equal_nan=True).all(1)

    compare([scalar.NEAR], differ)


def test_products():
    if wrong := matrix_cases.differences(matrix_cases.results(), matrix_cases.results("cuda")):
        pytest.fail(wrong, pytrace=False)


def test_cub_under_nvrtc():
    major, minor = nvrtc.find().version
    has_wheel = any(next(folder.rglob("cub.cuh"), None) for folder in nvrtc.find().headers)
    if not has_wheel and not toolkits.headers_for_nvrtc(1000 * major + 10 * minor):
        pytest.skip(f"needs CUB for NVRTC {major}.{minor}, from a toolkit or a wheel")
    kernels = ow.Module("""#include <cub/cub.cuh>
    __global__ void running(const int* x, int* out) {
        __shared__ cub::BlockScan<int, 64>::TempStorage room;
        cub::BlockScan<int, 64>(room).InclusiveSum(x[threadIdx.x], out[threadIdx.x]);
    }""")
    x, out = torch.randint(100, (2, 64), dtype=torch.int32, device="cuda")
    kernels.running[1, 64](x, out)
    assert out.tolist() == x.cumsum(0).tolist()


def test_an_extension_gets_sm_90a_with_no_flag(tmp_path):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    (tmp_path / "hopper.cu").write_text("""#include <torch/extension.h>
    __global__ void mark(int* x) {
        asm volatile("wgmma.fence.sync.aligned;");
        x[threadIdx.x] = threadIdx.x;
    }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
        m.def("mark", [](at::Tensor x) { mark<<<1, 128>>>(x.data_ptr<int>()); });
    }""")
    x = torch.zeros(128, dtype=torch.int32, device="cuda")
    ow.load_extension("hopper", [tmp_path / "hopper.cu"]).mark(x)
    assert x.tolist() == list(range(128))
