import importlib.util
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.packaging import installed
from opweld.toolchain import bundle, machines

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def project(copy_of):
    return copy_of("extension_project")


@pytest.fixture(scope="module")
def target(project, pip, has_nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    arch = "8.0" if has_nvcc else "cpu"
    pip("install", "--no-build-isolation", "--target", folder, project, TORCH_CUDA_ARCH_LIST=arch)
    return folder


@pytest.fixture
def module_file(target, tmp_path):
    """Of a copy to tamper with."""
    return shutil.copytree(target / "ported/ops", tmp_path / "ops") / "axpy_cuda.py"


def load(path):
    spec = importlib.util.spec_from_file_location("axpy_cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_it_runs_with_no_compiler_and_before_torch(target, run_with_no_compiler, device):
    assert "right" in run_with_no_compiler(target, HERE / "use_extension.py", device)


def test_it_suits_every_torch_and_python(target, foreign_symbols):
    assert foreign_symbols(target) == []
    assert "Tag: cp310-abi3-linux_" in next(target.rglob("WHEEL")).read_text()


def test_checked_mode_builds_the_sources_in_the_wheel(module_file):
    extension = load(module_file)
    assert [name for name in dir(extension) if not name.startswith("__")] == ["axpy"]
    with ow.checked(), pytest.raises(ow.KernelError, match=r"axpy\.cu:5"):
        extension.axpy(1, torch.ones(9), torch.ones(8))


def test_code_for_a_past_runtime_gives_way_to_the_source(module_file, monkeypatch):
    monkeypatch.setattr(bundle, "OLDEST_ABI", 1000)
    assert load(module_file).axpy(2, torch.ones(1), torch.ones(1)).item() == 4
    monkeypatch.setenv("CXX", "/no/compiler")
    with pytest.raises(ow.ToolchainError, match=r"axpy_cuda cannot run from its wheel: its code is for version"):
        load(module_file)


def test_no_code_for_this_gpu_names_both_architectures(module_file, has_nvcc, monkeypatch):
    if not has_nvcc:
        pytest.skip("needs nvcc")
    monkeypatch.setenv("CXX", "/no/compiler")
    monkeypatch.setattr(installed, "gpus_here", lambda: ["sm_75"])
    monkeypatch.setattr(machines, "driver_version", lambda: 99000)
    with pytest.raises(ow.ToolchainError, match="for sm_80, compute_80, and this GPU is sm_75"):
        installed.Libraries(bundle.read(Path(f"{module_file}.opweld"))).library_for(installed.Flavour.GPU)


def test_a_library_that_does_not_load_gives_way_to_the_source(module_file, tmp_path):
    folder = Path(f"{module_file}.opweld")
    (tmp_path / "foreign").write_bytes(b"not a library of this machine")
    code = [bundle.store(folder, tmp_path / "foreign", ["cpu"], 0, None)]
    bundle.write(folder, [bundle.Item(bundle.read(folder).items[0].identity, code)])
    assert load(module_file).axpy(2, torch.ones(1), torch.ones(1)).item() == 4


def test_damage_is_an_error(module_file):
    for library in module_file.parent.rglob("*.so"):
        library.write_bytes(library.read_bytes()[:4096])
    with pytest.raises(ow.ToolchainError, match="is damaged"):
        load(module_file)


@pytest.mark.long
def test_an_editable_install_replaces_what_torch_built_there(project, pip, tmp_path):
    venv.create(tmp_path / "env")
    (packages,) = (tmp_path / "env/lib").glob("*/site-packages")
    (packages / "outer.pth").write_text(
        "".join(f"import site; site.addsitedir({p!r})\n" for p in site.getsitepackages())
    )
    python = tmp_path / "env/bin/python"
    stale = project / f"ported/ops/axpy_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
    stale.write_bytes(b"built under another torch")
    pip("--python", python, "install", "--no-build-isolation", "-e", project, TORCH_CUDA_ARCH_LIST="cpu")
    assert not stale.exists()
    assert b"right" in subprocess.check_output([python, HERE / "use_extension.py", "cpu"])
    assert len(list((project / "ported").rglob("*.cu"))) == 1, "a setup.py that globs would find a copy"


@pytest.mark.long
def test_sources_beyond_the_light_headers_are_built_by_torch(run, tmp_path):
    (tmp_path / "heavy.cpp").write_text(
        '#include <torch/extension.h>\nstruct Box { int n = 7; Box() { AT_CHECK(n, "removed"); } };\n'
        "void* beyond(at::Tensor x) { return x.unsafeGetTensorImpl(); }\n"
        "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {\n"
        '    py::class_<Box>(m, "Box").def(py::init<>()).def_readonly("n", &Box::n);\n}'
    )
    (tmp_path / "setup.py").write_text(
        "from setuptools import setup\nfrom opweld.setuptools import BuildExtension, CppExtension\n"
        "setup(name='heavy', ext_modules=[CppExtension('heavy', ['heavy.cpp'])],\n"
        "      cmdclass={'build_ext': BuildExtension})"
    )
    said = run("-m", "opweld", "build", tmp_path)
    assert "heavy is built on torch's own headers" in said
    (wheel,) = (tmp_path / "dist").iterdir()
    assert f"-cp3{sys.version_info.minor}-cp3" in wheel.name
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    assert run("-c", "import torch, heavy; print(heavy.Box().n)", path=[tmp_path / "site"]).strip() == "7"
