"""What is profiled, and what the report says."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.profiler.occupancy import occupancy

TRANSPOSE = """
__global__ void transpose(const float* x, float* y, int H, int W) {
    __shared__ float tile[32][32];
    tile[threadIdx.y][threadIdx.x] = x[(blockIdx.y * 32 + threadIdx.y) * W + blockIdx.x * 32 + threadIdx.x];
    __syncthreads();
    if (threadIdx.x < 64) y[(blockIdx.x * 32 + threadIdx.y) * H + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}"""  # noqa: E501
CONFLICT = next(i for i, text in enumerate(Path(__file__).read_text().split("\n"), 1) if "threadIdx.x < 64" in text)
LAUNCH = {"grid": ("W // 32", "H // 32"), "block": (32, 32)}
transpose = ow.op("profiled::transpose(float32[H, W] x) -> float32[W, H] y", TRANSPOSE, **LAUNCH)


def test_an_op_s_report(device):
    x = torch.randn(64, 96, device=device)
    with ow.profile() as report:
        assert all(torch.equal(transpose(x), x.T) for _ in range(9))
    transpose(x)
    (kernel,), text = report.kernels, str(report)
    assert (kernel.launches, kernel.bank_conflicts, kernel.resources.shared_bytes) == (9, 192 * 31, 4096)
    assert kernel.resources.registers == transpose.compile(kernel.arch)[0].registers
    assert [(line.file, line.line) for line in report.lines if (line.bank_ways or 0) > 1] == [(__file__, CONFLICT)]
    assert text.startswith("profiled::transpose: 9 launches of the grid (3, 2, 1) and the block (32, 32, 1)")
    assert "reads 24.6 kB and writes 24.6 kB" in text and "4,096 bytes of shared memory, occupancy" in text
    assert [str(CONFLICT), "4", "32", "32", "192", ">", "if"] in [row.split()[:7] for row in text.split("\n")]
    assert text.split("\n")[-1].startswith(f"1. line {CONFLICT} reads 'tile' with a 32-way bank conflict")
    assert "threadIdx.x &lt; 64" in report._repr_html_() and "32-way bank conflict" in report._repr_html_()
    assert ("of the memory bandwidth" in text) == (kernel.seconds is not None) == (device == "cuda")


@pytest.mark.gpu
def test_a_copy_comes_near_the_memory_s_bandwidth_and_a_capture_is_left_alone():
    source = """__global__ void copy(const float4* x, float4* y) {
        y[blockIdx.x * blockDim.x + threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
    }"""
    copy = ow.op("profiled::copy(float32[N] x) -> float32[N] y", source, threads="N // 4")
    x = torch.randn(1 << 25, device="cuda")
    with ow.profile() as report:
        copy(x), copy(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = copy(x)
    graph.replay()
    print(report)
    assert torch.equal(y, x) and report.kernels[0].launches == 2 and 0.1 < report.kernels[0].bandwidth_share < 1.3


def test_with_no_name_for_it_it_is_printed(capsys):
    with ow.profile():
        transpose(torch.ones(32, 32))
    assert "32-way bank conflict" in capsys.readouterr().out
    with ow.profile() as report:
        pass
    assert not capsys.readouterr().out and str(report) == "No CUDA kernel was profiled."


def test_a_gpu_that_the_compiler_does_not_know_gets_a_note():
    with ow.profile(arch="sm_999") as report:
        ow.Module("__global__ void clear(float* x) { x[0] = 0; }").clear[1, 1](torch.ones(1))
    assert "There are no figures for sm_999" in str(report)


def test_checked_mode_goes_on_checking():
    with ow.checked(), ow.profile() as report, pytest.raises(ow.KernelError, match="out-of-bounds"):
        ow.Module("__global__ void over(float* x) { x[1] = 0; }").over[1, 1](torch.ones(1))
    assert report.notes == ["Nothing is profiled in checked mode."]
    with pytest.raises(ValueError, match="arch is a GPU architecture such as 'sm_80', got 'H100'"):
        ow.profile(arch="H100")


def test_a_replayed_host_side_a_chosen_gpu_and_spills():
    source = """
    __global__ void __launch_bounds__(1024, 2) hungry(const float* x, float* y, int rounds) {
        float kept[64];
        for (int i = 0; i < 64; ++i) kept[i] = x[i * 32 + threadIdx.x];
    #if __CUDA_ARCH__ == 800
        for (int r = 0; r < rounds; ++r)
            for (int i = 0; i < 64; ++i) kept[i] *= kept[(i + 7) % 64] + r;
    #endif
        for (int i = 0; i < 64; ++i) y[i * 32 + threadIdx.x] = kept[i];
    }"""
    kernels = ow.Module(source)

    @ow.op("profiled::hungry(float32[64, 32] x) -> float32[64, 32] y", replay=True)
    def hungry(x):
        kernels.hungry[1, 32](x, y := torch.empty_like(x), 1)
        return y

    with ow.profile(arch="sm_80") as report:
        for _ in range(3):
            hungry(torch.ones(64, 32))
    assert report.kernels[0].launches == 3 and any("*=" in line.text for line in report.lines)
    assert "of registers to local memory on sm_80" in report.findings[0]


def test_a_fault_is_the_real_launch_s_to_raise():
    with ow.profile() as report, pytest.raises(ow.KernelError, match="assertion failed"):
        ow.Module("__global__ void fails(float* x) { assert(x[0] < 0); }").fails[1, 1](torch.ones(1))
    assert "fails was profiled only in part" in report.notes[0]


def test_memory_behind_an_address_is_written_once():
    source = "__global__ void bump(const int64_t* table) { *(float*)table[0] += 1; }"
    x = torch.zeros(1)
    with ow.profile() as report:
        ow.Module(source).bump[1, 1](torch.tensor([x.data_ptr()]))
    assert x == 1 and "writes to memory outside its tensor arguments" in report.notes[0]


@pytest.mark.parametrize(
    ("arch", "threads", "registers", "shared", "blocks", "share", "limit"),
    [
        ("sm_90", 256, 32, 0, 8, 1, "the size of its blocks"),
        ("sm_90", 256, 33, 0, 6, 0.75, "its registers"),
        ("sm_90a", 32, 16, 0, 32, 0.5, "the size of its blocks"),
        ("sm_80", 128, 32, 48 << 10, 3, 0.1875, "its shared memory"),
        ("sm_86", 1024, 32, 0, 1, 2 / 3, "the size of its blocks"),
        ("sm_75", 1024, 65, 0, 0, 0, "its registers"),
    ],
)
def test_occupancy(arch, threads, registers, shared, blocks, share, limit):
    assert occupancy(arch, threads, registers, shared) == (share, blocks, limit)


EXTENSION = """
#include <torch/extension.h>

__global__ void order(int* where, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    where[i] = i * 32 % n + i * 32 / n;
}
__global__ void take(const float* x, const int* where, float* total) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    total[i] += x[where[i]];
}
void add_columns(torch::Tensor x, torch::Tensor total) {
    const int n = x.numel();
    auto where = torch::empty({n}, x.options().dtype(torch::kInt32));
    order<<<n / 32, 32>>>(where.data_ptr<int>(), n);
    take<<<n / 32, 32>>>(x.data_ptr<float>(), where.data_ptr<int>(), total.data_ptr<float>());
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("add_columns", &add_columns, py::arg("x"), py::arg("total")); }
"""
SCRIPT = """
import torch
from torch.utils.cpp_extension import load

x, total = torch.randn(1000, 32, device="cuda"), torch.zeros(32, 1000, device="cuda")
load("columns", ["columns.cu"]).add_columns(x, total=total)
assert torch.equal(total, x.T)
"""


@pytest.mark.long
def test_opweld_run_profiles_each_kernel_of_an_extension(tmp_path):
    (tmp_path / "columns.cu").write_text(EXTENSION)
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "opweld", "run", "--profile", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    assert "order: 1 launch of the grid (1000, 1, 1)" in done.stdout and "total[i] += x[where[i]];" in done.stdout
    assert "1. take: line 10 reads a column: 32 sectors a request where 4 would do" in done.stdout
    assert done.stdout.count(" registers, ") + done.stdout.count("needs nvcc") == 2
