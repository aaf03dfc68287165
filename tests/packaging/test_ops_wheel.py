import json
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import opweld as ow
from opweld import _native
from opweld.backends.cuda import CudaBackend
from opweld.kernels import parameters
from opweld.toolchain import bundle, host, machines, nvrtc

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def built(run, copy_of, has_nvcc, tmp_path_factory):
    project = copy_of("ops_project")
    if not has_nvcc:  # then the host function's op runs the kernel itself
        (project / "welded/host/twice.cu").write_text(
            "__global__ void twice(const float* x, float* out, int N) {"
            "  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < N) out[i] = 2 * x[i]; }"
        )
    said = run("-m", "opweld", "build", project, TORCH_CUDA_ARCH_LIST="9.0")
    (wheel,) = (project / "dist").iterdir()
    site = tmp_path_factory.mktemp("site 目录")
    zipfile.ZipFile(wheel).extractall(site)
    left = sorted(path.name for path in project.iterdir())
    shutil.rmtree(project)
    return SimpleNamespace(name=wheel.name, site=site, said=said, left=left)


@pytest.fixture
def package(built, tmp_path):
    """A copy to tamper with."""
    return shutil.copytree(built.site / "welded", tmp_path / "welded")


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "/no/compiler")


def kernels(package):
    return ow.Module(package / "kernels.cu", include_dirs=[package / "headers"])


def shifted(package, columns=3):
    out = torch.empty(columns)
    kernels(package)["shift", torch.float32, columns][1, 32](torch.zeros(columns), out, columns)
    return out.tolist()


def test_it_runs_elsewhere_with_no_compiler(built, run_with_no_compiler, device):
    assert "right" in run_with_no_compiler(built.site, HERE / "use_ops.py", device)


def test_what_it_holds(built, foreign_symbols):
    assert built.name.startswith("welded-1.0-cp310-abi3-linux_")
    assert built.left == ["dist", "pyproject.toml", "welded"]
    assert "__pycache__" not in next(built.site.rglob("RECORD")).read_text()
    assert foreign_symbols(built.site) == []
    held = bundle.read(built.site / "welded/kernels.cu.opweld")
    assert {item.identity["function"] for item in held.items} == {"shift<float, 3>", "shift<__half, 3>", "negate"}
    for item in held.items:
        assert {code.targets[0] for code in item.code} == {"sm_80", "compute_80", *machines.cpu_levels()}
    assert not any("/tmp" in path.read_text() for path in built.site.rglob("manifest.json"))


def test_what_is_left_out_is_said(built):
    for name, advice in [("fill", "UNLISTED in its module's"), ("welded::width", "C in its")]:
        left_out = f"{name} is not in the wheel, so calling it will need a compiler"
        assert f"{left_out}: list the values of {advice} variants=" in built.said
    assert "uses opweld.ops, whose kernels are not in the wheel" in built.said
    assert "lane does not build for the CPU: welded/sums.cu:" in built.said


@pytest.mark.skipif("x86-64-v3" not in machines.cpu_levels() or "avx2" not in host.cpu_features(), reason="needs AVX2")
def test_the_cpu_decides_the_level_and_not_the_builders_flags(built, run_with_no_compiler):
    script = """
import torch, welded, importlib
from opweld.toolchain import host
print(welded.has_avx2(torch.ones(1)).item())
host.cpu_features = lambda: "sse2"
print(importlib.reload(welded).has_avx2(torch.ones(1)).item())"""
    assert run_with_no_compiler(built.site, "-c", script).split() == ["True", "False"]


def test_an_unlisted_variant_is_built_from_source(package):
    assert shifted(package, 2) == [0, 10]


def test_an_unlisted_variant_with_no_compiler(package, no_compiler):
    assert shifted(package) == [0, 10, 20]
    with pytest.raises(ow.ToolchainError, match=r"no build of shift<float, 2>.*variants=.*/no/compiler"):
        shifted(package, 2)


def test_a_source_of_which_nothing_was_built_blames_the_wheel(package, no_compiler):
    with pytest.raises(ow.ToolchainError, match=r"cannot run from its wheel: it has no build of width<2>.*variants="):
        ow.Module(package / "width.cu")["width", 2][1, 1](torch.ones(1))


@pytest.mark.parametrize("file, old, new", [("headers/step.h", "10", "7"), ("kernels.cu", "step *", "7 *")])
def test_an_edited_file_is_never_served_the_old_code(package, monkeypatch, file, old, new):
    (package / file).write_text((package / file).read_text().replace(old, new))
    assert shifted(package) == [0, 7, 14]
    monkeypatch.setenv("CXX", "/no/compiler")
    with pytest.raises(ow.ToolchainError, match="has changed since the wheel was built"):
        shifted(package)


def test_other_include_folders_are_another_build(package, no_compiler):
    with pytest.raises(ow.ToolchainError, match="no build of shift<float, 3> with these settings"):
        elsewhere = ow.Module(package / "kernels.cu", include_dirs=[package / "host"])
        elsewhere["shift", torch.float32, 3][1, 1](torch.ones(1), torch.ones(1), 0)


def test_checked_mode_uses_the_source(package):
    with ow.checked(), pytest.raises(ow.KernelError, match=r"kernels\.cu:6"):
        kernels(package)["shift", torch.float32, 3][1, 32](torch.zeros(3), torch.empty(3), 4)


def test_code_for_a_past_runtime_gives_way_to_the_source(package, monkeypatch):
    monkeypatch.setattr(bundle, "OLDEST_ABI", _native.ABI_VERSION + 1)
    monkeypatch.setattr(_native, "ABI_VERSION", _native.ABI_VERSION + 1)
    assert shifted(package) == [0, 10, 20]
    monkeypatch.setenv("CXX", "/no/compiler")
    with pytest.raises(ow.ToolchainError, match=r"its code is for version \d+ of opweld's runtime, and this is"):
        shifted(package)


def test_a_library_that_does_not_load_gives_way_to_the_source(package, tmp_path):
    folder = package / "kernels.cu.opweld"
    (tmp_path / "foreign").write_bytes(b"not a library of this machine")
    code = [bundle.store(folder, tmp_path / "foreign", ["cpu"], 0, None)]
    items = bundle.read(folder).items
    bundle.write(folder, [bundle.Item(item.identity, code, item.include_dirs, item.headers) for item in items])
    assert shifted(package) == [0, 10, 20]


def load_shift(package, gpu):
    module = kernels(package)
    instance = module["shift", torch.float32, 3]._instance
    return module._builds.load(CudaBackend(gpu), instance, module._builds.request(instance, True, True))


@pytest.mark.parametrize("gpu, chosen", [("sm_86", b"\x7fELF"), ("sm_120", b"//")])
def test_a_gpu_gets_machine_code_or_else_ptx(package, monkeypatch, gpu, chosen):
    monkeypatch.setattr(machines, "driver_version", lambda: 99000)
    monkeypatch.setattr(_native, "load_cuda", lambda label, parameters, image, *rest: image)
    monkeypatch.setattr(_native, "name_parameters", lambda *arguments: None)
    monkeypatch.setattr(parameters, "described", lambda *arguments: [])
    monkeypatch.setattr(_native, "parameter_codes", lambda kernel: None)
    assert load_shift(package, gpu)[0].startswith(chosen)


def test_no_code_for_this_gpu_names_both_architectures(package, monkeypatch):
    def missing():
        raise ow.ToolchainError("NVRTC was not found")

    monkeypatch.setattr(nvrtc, "find", missing)
    monkeypatch.setattr(machines, "driver_version", lambda: 99000)
    with pytest.raises(ow.ToolchainError, match=r"for sm_80, compute_80, and this GPU is sm_75.*NVRTC was not found"):
        load_shift(package, "sm_75")


@pytest.mark.parametrize(
    "pattern, damage",
    [
        ("*.so", lambda path: path.write_bytes(path.read_bytes()[:-1])),
        ("*.so", Path.unlink),
        ("manifest.json", Path.unlink),
        ("manifest.json", lambda path: path.write_text(path.read_text()[:100])),
        ("manifest.json", lambda path: path.write_text("[]")),
        ("manifest.json", lambda path: path.write_text(path.read_text().replace("float", "flout"))),
    ],
)
def test_damage_is_an_error(package, pattern, damage):
    for path in (package / "kernels.cu.opweld").glob(pattern):
        damage(path)
    with pytest.raises(ow.ToolchainError, match=r"kernels\.cu\.opweld is damaged .*Install the wheel again"):
        shifted(package)


def test_a_newer_format_is_an_error(package):
    (package / "kernels.cu.opweld/manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ow.ToolchainError, match=r"format 99, and this opweld reads formats up to 1\. Upgrade opweld"):
        shifted(package)
