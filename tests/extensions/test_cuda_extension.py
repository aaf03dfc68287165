import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.frontends.extension.build import build
from opweld.frontends.extension.sources import Extension
from opweld.frontends.extension.targets import Cpu, Gpu

FOLDER = Path(__file__).with_name("classic")
SOURCES = sorted(FOLDER.glob("*.c*"))
OLD_FLAGS = ["-O3 -std=c++14", "-gencode", "arch=compute_35,code=sm_35", "-arch=sm_30"]


@pytest.fixture(scope="module")
def classic():
    return ow.load_extension("classic", SOURCES, ["-std=c++14"], OLD_FLAGS)


def place(file, text):
    lines = (FOLDER / file).read_text().splitlines()
    return re.escape(f"{file}:{next(i for i, line in enumerate(lines, 1) if text in line)}")


def nearest(classic, points, queries):
    idx = torch.zeros(len(queries), dtype=torch.int32, device=queries.device)
    assert classic.nearest(len(points), len(queries), points, queries, idx) == 1
    return idx


def test_thc_and_the_old_spellings(classic, device):
    points, queries = torch.rand(50, device=device), torch.rand(100, device=device)
    assert nearest(classic, points, queries).tolist() == (points - queries[:, None]).abs().argmin(1).tolist()
    assert classic.nearest.__doc__ == "the nearest point of each query"
    assert sys.modules["classic"] is classic


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_dispatch_on_the_old_type_and_a_strided_accessor(classic, device, dtype):
    x = torch.rand(40, 5, dtype=dtype, device=device).t()
    torch.testing.assert_close(classic.row_sums(x, True), x.sum(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_kernel_handed_between_files_as_an_address(classic, device, dtype):
    x = torch.randn(99, device=device).to(dtype)
    assert torch.equal(classic.scale(x, 3), x * 3)


def test_plain_cxx_launches_a_kernel_that_it_declares_as_a_function(classic, device):
    classic.negate(x := torch.arange(3.0, device=device))
    assert x.tolist() == [0, -1, -2]


def test_a_kernel_of_another_file_and_a_result_on_kcuda(classic, device):
    labels = torch.randint(0, 7, (1000,), dtype=torch.int32, device=device)
    counts = classic.count_labels(labels, 7, 64)
    assert counts.device == labels.device
    assert counts.tolist() == labels.bincount().tolist()


def test_a_setter_reaches_the_build_that_the_machine_would_use(classic, device):
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("with a GPU, a call with no tensor goes to its build")
    classic.set_setting(7)
    assert classic.setting(torch.ones(1, device=device)) == [7]


def test_a_failed_launch_raises(classic, device):
    with pytest.raises(ow.KernelError, match=r"cannot launch count_kernel.*4096"):
        classic.count_labels(torch.zeros(5, dtype=torch.int32, device=device), 1, 4096)


def test_exit_raises_and_lets_the_tensors_go(classic, device):
    points, queries = torch.rand(20, device=device)[::2], torch.rand(3, device=device)
    before = sys.getrefcount(points)
    with pytest.raises(ow.KernelError, match=rf"exit\(-1\) at .*{place('api.cpp', 'exit(')}"):
        nearest(classic, points, queries)
    assert sys.getrefcount(points) == before


def test_with_no_cuda_tensor_every_tensor_is_cuda(classic):
    assert classic.is_cuda(torch.ones(1), torch.ones(1))


def test_random_numbers_on_the_cpu(classic):
    drawn = classic.draw(torch.ones(1), 2**63 + 5)
    assert len(drawn[:, 0].unique()) == 512
    assert abs(drawn[:, 1].mean() - 0.5) < 0.05
    assert abs(drawn[:, 2:].std() - 1) < 0.1


def test_checked_mode_gives_the_same_results(classic, device):
    x, points = torch.rand(3, 40, device=device), torch.rand(9, device=device)
    with ow.checked():
        torch.testing.assert_close(classic.row_sums(x, True), x.sum(1))
        assert torch.equal(classic.scale(x.half(), 2), x.half() * 2)
        assert nearest(classic, points, points[2:5]).tolist() == [2, 3, 4]


def test_checked_mode_finds_a_race(classic):
    with ow.checked(), pytest.raises(ow.KernelError, match=rf"race.*'parts'.*{place('sums_gpu.cu', '+= parts')}"):
        classic.row_sums(torch.rand(3, 40), False)


def test_checked_mode_names_the_tensor_that_was_overrun(classic):
    points, idx = torch.rand(9), torch.zeros(2, dtype=torch.int32)
    with ow.checked():
        with pytest.raises(ow.KernelError, match=r"read of element 9 of argument 3 \(float32\[9\]\)"):
            classic.nearest(10, 2, points, torch.rand(2), idx)
        with pytest.raises(
            ow.KernelError, match=rf"{place('nearest_gpu.cu', 'counts + l')}.*a new tensor \(int32\[7\]\)"
        ):
            classic.count_labels(torch.tensor([7], dtype=torch.int32), 7, 32)


@pytest.mark.gpu
def test_with_a_cuda_tensor_is_cuda_tells_the_truth(classic):
    host, gpu = torch.ones(1), torch.ones(1, device="cuda")
    assert classic.is_cuda(gpu, host)
    assert not classic.is_cuda(host, gpu)
    with pytest.raises(RuntimeError, match="points must be a CUDA tensor"):
        nearest(classic, host, gpu)


@pytest.mark.gpu
def test_random_numbers_are_the_gpus(classic):
    on_cpu, on_gpu = (classic.draw(torch.ones(1, device=device), 2**63 + 5).cpu() for device in ("cpu", "cuda"))
    assert torch.equal(on_cpu[:, :2], on_gpu[:, :2])
    torch.testing.assert_close(on_cpu, on_gpu, atol=1e-4, rtol=0)


@pytest.mark.gpu
def test_a_launch_with_no_stream_can_be_captured(classic):
    labels, graph = torch.zeros(100, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counts = classic.count_labels(labels, 2, 64)
    labels[:30] = 1
    graph.replay()
    assert counts.tolist() == [70, 30]


@pytest.mark.parametrize("target", [Cpu(), Gpu(("sm_80", "sm_90", "compute_90"))], ids=["cpu", "gpu"])
def test_what_is_built_needs_neither_torch_nor_python(target, request):
    if isinstance(target, Gpu):
        request.getfixturevalue("needs_nvcc")
    library = build(Extension.of("classic", SOURCES, ["-std=c++14"], OLD_FLAGS), target)
    listing = subprocess.run(["nm", "-DCu", library], capture_output=True, text=True, check=True).stdout
    assert "ow_extension_host" in listing
    assert not re.search(r"\b(_?Py[A-Z_]|at::|c10::|torch|aoti_|cuda[A-Z])", listing)
    if isinstance(target, Gpu):
        assert all(f"-arch {arch}".encode() in library.read_bytes() for arch in ("sm_80", "sm_90"))
