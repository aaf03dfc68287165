"""`opweld pip install` and `opweld run setup.py`, on a project that was written for torch."""

import contextlib
import importlib.util
import os
import select
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import setuptools
import torch

import opweld as ow
from opweld.packaging import destination, unused
from opweld.packaging.command import BuildExtension
from opweld.redirection import setups
from opweld.toolchain import bundle, engines, machines

PROJECT = Path(__file__).with_name("project")
SKIP = ("--skip", "pointnet2_*", "--skip", "theirs.extra")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return shutil.copytree(PROJECT, tmp_path_factory.mktemp("checkout") / "project")


@pytest.fixture(scope="module")
def installed(command, project, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    return site / "theirs", command("-m", "opweld", "pip", "install", "--target", site, ".", *SKIP, cwd=project).stderr


def load(path):
    spec = importlib.util.spec_from_file_location(path.name.partition(".")[0], path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_its_kernels_run_with_no_redirection_and_in_checked_mode(installed, device):
    module = load(installed[0] / "_C.py")
    assert module.scale(torch.arange(3.0, device=device), 3).tolist() == [0, 3, 6]
    with ow.checked(), pytest.raises(ow.KernelError, match=r"_C\.py\.opweld/sources/csrc/cuda/scale\.cu:4"):
        module.scale(torch.ones(3), 4)


@pytest.mark.parametrize("has_code", [True, False])
def test_a_library_of_ops_is_opened_and_imported_under_plain_python(installed, command, has_code):
    script = f"""
import importlib.machinery, torch
from opweld.toolchain import bundle
bundle.OLDEST_ABI = {1 if has_code else 1000}
torch.ops.load_library(importlib.machinery.PathFinder.find_spec("_ops", ["theirs"]).origin)
print(torch.ops.theirs.successor(1))
from theirs import _ops
print(_ops.__name__, torch.ops.theirs.successor(2))
"""
    assert command("-c", script, cwd=installed[0].parent).stdout == "2\ntheirs._ops 3\n"


def test_it_has_code_for_this_machine_alone(installed):
    (item,) = bundle.read(installed[0] / "_C.py.opweld").items
    (code,) = item.code
    assert code.cuda if torch.cuda.is_available() else code.targets == [machines.on_demand(machines.levels_here()[0])]


@pytest.mark.gpu
def test_beside_a_gpu_an_import_leaves_cuda_unstarted_and_the_cpu_still_runs(installed, command):
    script = """import torch
from theirs import _C
assert not torch.cuda.is_initialized()
print([_C.scale(torch.ones(1, device=device), 3).item() for device in ("cpu", "cuda")])"""
    assert command("-c", script, cwd=installed[0].parent).stdout == "[3.0, 3.0]\n"


@pytest.mark.skipif(torch.cuda.is_available(), reason="beside a GPU, an install has no code for the CPU")
def test_another_warp_engine_builds_it_from_its_sources(installed, monkeypatch):
    (item,) = bundle.read(installed[0] / "_C.py.opweld").items
    assert machines.for_cpu(item.code)
    monkeypatch.setattr(engines, "version", lambda: "later")
    assert not machines.for_cpu(item.code)
    assert load(installed[0] / "_C.py").scale(torch.arange(3.0), 3).tolist() == [0, 3, 6]


def test_the_build_is_heard_through_pip(installed):
    assert "opweld: building theirs._C for" in installed[1]
    assert "these CUDA files in no extension: csrc/cuda/forgotten.cu." in installed[1]


def test_what_was_skipped_is_replaced_or_says_so(installed, monkeypatch):
    monkeypatch.syspath_prepend(installed[0].parent)
    from theirs import pointnet2_batch_cuda
    from theirs.extra import anything

    assert pointnet2_batch_cuda is ow.compat.pointnet2_batch_cuda
    with pytest.raises(RuntimeError, match=r"theirs\.extra\.anything was not built"):
        anything()


def test_setup_py_builds_in_place_up_to_the_first_error(command, project, device):
    words = ("run", "--skip", "pointnet2_batch_cuda", "--skip", "typo", "setup.py", "build_ext", "--inplace")
    said = command("-m", "opweld", *words, cwd=project, status=1).stderr
    assert "unbuildable.cu:1" in said and "--skip typo names none of theirs._C, " in said
    assert load(project / "theirs/_C.py").scale(torch.ones(1, device=device), 1).item() == 3


def test_pip_may_not_replace_torch(command, tmp_path):
    with zipfile.ZipFile(tmp_path / "torch-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 1.0\n")
        wheel.writestr("torch-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    done = command("-m", "opweld", "pip", "install", "--dry-run", "-f", ".", "torch<2", cwd=tmp_path, status=1)
    assert "(constraint) torch==" in done.stdout + done.stderr and "--no-deps" in done.stderr


@pytest.mark.long
def test_sigterm_stops_the_compilers(tmp_path):
    """The source includes a named pipe, so the compiler waits, and a writer can tell when it is gone."""
    os.mkfifo(tmp_path / "endless")
    (tmp_path / "a.cpp").write_text('#include "endless"\n#include <torch/extension.h>\nPYBIND11_MODULE(a, m) {}\n')
    (tmp_path / "setup.py").write_text(
        "import setuptools, torch.utils.cpp_extension as ext\n"
        "setuptools.setup(name='a', ext_modules=[ext.CppExtension('a', ['a.cpp'])])"
    )
    words = [sys.executable, "-m", "opweld", "pip", "install", "--no-index", "--target", "site", "."]
    with subprocess.Popen(words, cwd=tmp_path) as installing:
        while True:
            with contextlib.suppress(OSError):  # until the compiler has opened it
                pipe = os.open(tmp_path / "endless", os.O_WRONLY | os.O_NONBLOCK)
                break
            assert installing.poll() is None
            time.sleep(0.1)
        installing.terminate()
    try:
        (has_no_reader := select.poll()).register(pipe, select.POLLERR)
        assert has_no_reader.poll(60_000)
        assert installing.returncode == 128 + signal.SIGTERM
    finally:
        os.close(pipe)


def test_with_no_toolkit_nvcc_still_tells_its_version(monkeypatch):
    monkeypatch.setenv("PATH", "/no/programs")
    monkeypatch.delenv("CUDA_HOME", raising=False)
    with ow.redirect():
        said = subprocess.check_output(["nvcc", "--version"], text=True)
        assert "Cuda compilation tools, release" in said


def test_a_plain_extension_with_torchs_headers_is_taken_in():
    with ow.redirect():
        from torch.utils.cpp_extension import include_paths

        theirs = setuptools.Extension("theirs", ["a.cpp"], include_dirs=include_paths("cuda"))
    distribution = setuptools.Distribution({"ext_modules": [theirs, setuptools.Extension("plain", ["b.c"])]})
    assert setups._adopt(distribution) == [theirs]
    assert issubclass(distribution.get_command_class("build_ext"), BuildExtension)


def test_which_cuda_files_seem_dropped(tmp_path):
    files = ["src/a.cu", "src/b.cu", "src/part.cu", "other/c.cu", "tests/d.cu", "inner/e.cu", "inner/setup.py"]
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('#include "../src/part.cu"' if name == "src/a.cu" else "")
    assert [path.name for path in unused.dropped(tmp_path, {tmp_path / "src/a.cu"})] == ["b.cu"]
    assert [path.name for path in unused.dropped(tmp_path, set())] == ["c.cu", "a.cu", "b.cu"]


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("/env/bin/python /env/bin/pip3.12 -q install wheel", True),
        ("python -m pip wheel install", False),
        ("uv pip install .", True),
        ("uv build", False),
        ("python /env/pip/_vendor/pyproject_hooks/_in_process/_in_process.py build_wheel", None),
        ("make install", None),
    ],
)
def test_an_install_is_told_from_a_wheel_for_others(line, verdict):
    assert destination.installs(line.split()) is verdict
