"""Machines unlike this one, made of stand-in programs and patches."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import opweld as ow
from opweld.frontends.extension import fallback, load, standards
from opweld.frontends.extension.module import Flavour
from opweld.packaging import architectures as for_wheels
from opweld.packaging import installed
from opweld.toolchain import architectures, bundle, host, machines, nvcc, toolkits
from opweld.toolchain.request import INCLUDE

CUDA_12 = (50, 52, 53, 60, 61, 70, 75, 80, 86, 87, 89, 90)
MODULE = '#include <pybind11/pybind11.h>\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("v", [] { return V; }); }'


@pytest.fixture
def toolkit(write, script, tmp_path):
    """An nvcc that only describes itself, laid out as Debian's: no TOP, and its parts all over one prefix."""

    def toolkit(name, release, known=CUDA_12):
        top = tmp_path / name
        write(f"{name}/include/cuda_runtime.h", ""), write(f"{name}/lib/x86_64/libcudart_static.a", "")
        write(f"{name}/include/cuda_runtime_api.h", f"#define CUDART_VERSION  {release.replace('.', '0')}0")
        own = script(f"{name}/lib/cuda/bin/cicc", "").parent
        said = f"""case $1 in
            --version) echo 'Cuda compilation tools, release {release}, V{release}.1';;
            --list-gpu-arch) printf 'compute_%s\\n' {" ".join(map(str, known))};;
            --dryrun) printf '#$ %s\\n' '_HERE_={own}' 'PATH={own}' 'LIBRARIES= -L{top}/lib/x86_64';;
        esac"""
        return script(f"{name}/bin/nvcc", said)

    return toolkit


@pytest.fixture
def gpus(monkeypatch):
    def gpus(*capabilities, in_use=()):
        monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda index: index in in_use)
        monkeypatch.setattr(machines, "driver_version", lambda: 13000)

    return gpus


def test_debians_nvcc(toolkit, tmp_path):
    found = toolkits.choose([toolkit("usr", "12.0")])
    assert (found.top, found.version, found.is_complete) == (tmp_path / "usr", 12000, True)
    assert (found.headers[0], found.libraries[-1]) == (tmp_path / "usr/include", tmp_path / "usr/lib/x86_64")


def test_an_nvcc_gets_the_host_compiler_that_came_with_it(toolkit, write, script, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    path = toolkit("usr", "11.8")
    write("usr/include/crt/host_config.h", "#ifndef OLDER\n#error unsupported GNU version\n#endif")
    older = script("usr/lib/cuda/bin/g++", f'exec {host.find().command[0]} -DOLDER "$@"')
    assert toolkits.choose([path]).host_compiler(host.find()).command == [str(older)]


def test_an_unusable_nvcc_gives_way(toolkit, script, write, tmp_path):
    broken = [script("dead/nvcc", "exit 3"), write("not a program/nvcc", ""), toolkit("ancient", "10.1")]
    lacking = [toolkit("bare", "12.4"), toolkit("choosy", "12.4")]
    (tmp_path / "bare/lib/x86_64/libcudart_static.a").unlink()
    write("choosy/include/crt/host_config.h", "#error unsupported GNU version")
    assert toolkits.choose([*broken, *lacking, good := toolkit("good", "12.4")]).nvcc == good
    with pytest.raises(ow.ToolchainError, match=r"dead/nvcc does not work.*cannot run.*10\.1, which has no C\+\+17"):
        toolkits.choose(broken)


def test_a_real_build_past_a_dead_nvcc_and_for_a_gpu_that_it_does_not_know(needs_nvcc, script, monkeypatch, tmp_path):
    script("dead/bin/nvcc", "exit 1")
    hiding = f'[ "$1" = --dryrun ] && {{ {needs_nvcc} "$@" 2>&1 | grep -v " TOP="; exit; }}; exec {needs_nvcc} "$@"'
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "dead"))
    monkeypatch.setenv("PATH", f"{script('bin/nvcc', hiding).parent}:{os.environ['PATH']}")
    assert nvcc.find().path == tmp_path / "bin/nvcc"
    ow.Module("__global__ void k() {} void f() { k<<<1, 1>>>(); }").compile("f", arch="sm_990")
    assert "f for sm_990" in [build.label for build in ow.cache.builds()]


def test_nvcc_must_suit_the_driver_and_the_gpu(toolkit, monkeypatch):
    new, old = toolkit("new", "13.0", (75, 80, 90, 100)), toolkit("old", "12.6")
    monkeypatch.setattr(machines, "driver_version", lambda: 12040)
    assert toolkits.choose([new, old], ["sm_80"], for_wheel=False).nvcc == old
    assert toolkits.choose([new, old], ["sm_80"], for_wheel=True).nvcc == new
    with pytest.raises(ow.ToolchainError, match=r"newer driver than this one \(CUDA 12\.4.*needs nvcc from CUDA 12:"):
        toolkits.choose([new], ["sm_80"], for_wheel=False)
    monkeypatch.setattr(machines, "driver_version", lambda: 13000)
    assert toolkits.choose([new, old], ["sm_61"], for_wheel=False).nvcc == old
    assert toolkits.choose([new], ["sm_61", "sm_90"], for_wheel=False).targets(["sm_61", "sm_90"]) == ["sm_90"]
    with pytest.raises(ow.ToolchainError, match="cannot build for sm_100"):
        toolkits.choose([old], ["sm_90", "sm_100"], for_wheel=True)


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [("sm_90a", ["sm_90a"]), ("sm_120", ["compute_90"]), ("sm_88", ["sm_86", "compute_86"]), ("sm_35", [])],
)
def test_the_nearest_architecture(gpu, expected):
    assert architectures.nearest(gpu, CUDA_12) == expected


def test_torchs_names_for_architectures(monkeypatch):
    from torch.utils import cpp_extension

    for listed in ("Ampere;Hopper", "Pascal 7.5;Ada", "Ampere+Tegra", "Turing;Blackwell", "Volta;Maxwell"):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
        theirs = {flag.rpartition("=")[2] for flag in cpp_extension._get_cuda_arch_flags()}
        assert set(load.gpu_architectures()) == theirs
        assert set(for_wheels.choose().machine_code) == {name for name in theirs if name.startswith("sm_")}


def test_a_wheel_is_not_built_for_a_display_card_that_the_compiler_lacks(gpus):
    gpus((6, 1), (9, 0))
    assert for_wheels.choose().within((75, 90)).names == ("sm_90", "compute_90")
    assert for_wheels.choose(["6.1", "9.0"]).within((75, 90)).names == ("sm_61", "sm_90", "compute_90")


@pytest.mark.parametrize("in_use", [(), (1,), (0,)])
def test_a_wheel_needs_code_only_for_the_gpu_in_use(gpus, write, tmp_path, monkeypatch, in_use):
    gpus((6, 1), (9, 0), in_use=in_use)
    monkeypatch.setenv("CXX", "/no/compiler")
    code = bundle.store(tmp_path, write("built", "code"), ["sm_90"], 13000, None)
    recipe = {"extension": "e", "has_cuda": True, "sources": ["a.cu"], "include_dirs": []}
    bundle.write(tmp_path, [bundle.Item(recipe | {"cflags": [], "cuda_cflags": [], "ldflags": []}, [code])])
    libraries = installed.Libraries(bundle.read(tmp_path))
    if in_use == (0,):
        with pytest.raises(ow.Error, match="its code is for sm_90, and this GPU is sm_61 "):
            libraries.library_for(Flavour.GPU)
    else:
        assert libraries.library_for(Flavour.GPU) == tmp_path / code.file


@pytest.mark.long
def test_an_extension_that_is_beyond_the_display_card(gpus, write, needs_nvcc):
    gpus((7, 5), (9, 0))
    source = write("a.cu", f"__global__ void k(int* x) {{ *x = __reduce_add_sync(~0u, *x); }}\n#define V 1\n{MODULE}")
    assert callable(ow.load_extension("beyond_turing", source).v)


def test_rocm(gpus, write, script, monkeypatch, tmp_path):
    gpus((9, 4))
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setenv("CUDA_HOME", str(script("cuda/bin/nvcc", f"touch {tmp_path}/ran").parents[1]))
    source = write("a.cu", f"#define V 5\n{MODULE}".replace("[]", "[](at::Tensor)"))
    assert ow.load_extension("on_rocm", source).v(torch.ones(1)) == 5
    with pytest.raises(ow.ToolchainError, match="ROCm is not supported"):
        load._library(SimpleNamespace(name="on_rocm"), Flavour.GPU, "", verbose=False)
    assert for_wheels.choose().names == ()
    assert all(finding.found for finding in ow.diagnose.findings() if finding.needed)
    assert not (tmp_path / "ran").exists()


def test_nvrtc_takes_headers_from_a_toolkit_of_its_version(toolkit, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(toolkit("cuda", "42.4").parents[1]))
    assert toolkits.headers_for_nvrtc(42060)[0] == tmp_path / "cuda/include"
    assert toolkits.headers_for_nvrtc(42020) == toolkits.headers_for_nvrtc(43040) == []


@pytest.mark.parametrize(("usual", "oldest"), [(17, 17), (20, 17), (20, 20)])
def test_extensions_have_torchs_standard(write, monkeypatch, usual, oldest):
    write("torch/utils/cpp_extension.py", f"cflags = ['-fPIC', '-std=c++{usual}']")
    write("torch/include/ATen/ATen.h", f"#if !defined(_MSC_VER) && __cplusplus < 20{oldest}02L")
    monkeypatch.setattr(standards, "torch", SimpleNamespace(__file__=str(write("torch/__init__.py", ""))))
    kept = fallback.compiler_flags(("-std", "c++17", "-O3"), for_nvcc=True)
    assert kept[:-2] == (["-std=c++17", "-O3"] if oldest == 17 else ["-O3"])
    if oldest == 17:
        assert ow.load_extension("year", write("a.cpp", f"#define V __cplusplus / 100\n{MODULE}")).v() == 2000 + usual


@pytest.mark.parametrize(
    ("version", "expected"), [("c++ (crosstool-NG 1.24.0) 9.3.0", False), ("Debian clang version 14.0.6", True)]
)
def test_an_old_compiler_keeps_to_cxx17(script, version, expected):
    assert host.Compiler((str(script("c++", f"echo '{version}'")),)).has_cxx20 == expected


# CUDA 13 cannot build for Pascal, so its branches are built for a later GPU.
AS_PASCAL = "#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ 600\n"
GRID_SYNC = "namespace again {" + (INCLUDE / "opweld/gpu.h").read_text().partition("namespace ow {")[2]
ROUNDS = (
    GRID_SYNC
    + """__global__ void k(unsigned* word, volatile int* slots, int* sums) {
    for (int round = 1; round <= 100; ++round) {
        if (threadIdx.x == 0) slots[blockIdx.x] = round;
        again::grid_sync(word);
        if (threadIdx.x == 0) sums[blockIdx.x] += slots[(blockIdx.x + 1) % gridDim.x];
        again::grid_sync(word);
    }
}"""
)


def test_pascal_gets_no_instruction_of_voltas(ptx):
    sampling = f'#include "{Path(ow.__file__).parent}/ops/sampling/sampling.cu"'
    for source, key in ((ROUNDS, ["k"]), (sampling, ["sample", 512, 512, 64, 32, 0, False])):
        built = [ptx(ow.Module(head + source), *key) for head in ("", AS_PASCAL)]
        assert [".relaxed" in text or ".acquire" in text for text in built] == [True, False]


@pytest.mark.gpu
def test_pascals_grid_sync_runs():
    word, slots, sums = torch.zeros(3, 16, dtype=torch.int32, device="cuda")
    ow.Module(AS_PASCAL + ROUNDS).k.configure(cooperative=True)[16, 64](word, slots, sums)
    assert sums.tolist() == [5050] * 16


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_free_threaded_python_is_refused(write, tmp_path):
    write("site/sitecustomize.py", "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1")
    command = ["cmake", "-S", Path(__file__).parents[2], "-B", tmp_path / "b", f"-DPython_EXECUTABLE={sys.executable}"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": f"{tmp_path}/site"}, capture_output=True, text=True)
    assert done.returncode and "does not support free-threaded Python" in done.stderr
