import inspect
import platform
import re
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

import opweld as ow
from opweld.frontends.extension import progress
from opweld.frontends.extension.load import gpu_architectures
from opweld.source import launches

MODULE = """#include <torch/extension.h>
int value();
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("value", &value); }
"""


def write(folder, **files):
    """`a_cpp=` is a.cpp. Returns the paths of those that are not headers."""
    folder.mkdir(exist_ok=True)
    paths = {folder / name.replace("_", "."): text for name, text in files.items()}
    for path, text in paths.items():
        path.write_text(text)
    return [path for path in paths if path.suffix != ".h"]


def test_it_takes_torchs_arguments():
    theirs = inspect.signature(cpp_extension.load).parameters
    assert list(inspect.signature(ow.load_extension).parameters) == [*theirs, "cpu"]


def test_only_changed_files_build_again(tmp_path, capsys):
    folder = tmp_path / "a 'b' \"c\" 文"
    sources = write(
        folder, api_cpp=MODULE, value_cu='#include "outer.h"\nint value() { return HUNDREDS + TENS + ONES; }'
    )
    write(folder, outer_h="#include <inner.h>\n")
    write(folder / "more", inner_h="#define HUNDREDS 100\n")

    def load():
        module = ow.load_extension(
            "again", sources, None, ["-DTENS=10 -D", "ONES=1"], extra_include_paths=[folder / "more"], verbose=True
        )
        return module.value(), sorted(re.findall(r"building (\S+) of again for the CPU", capsys.readouterr().out))

    assert load() == (111, ["api.cpp", "value.cu"])
    assert load() == (111, [])
    write(folder / "more", inner_h="#define HUNDREDS 200\n")
    assert load() == (211, ["value.cu"])


def test_each_file_keeps_its_own_device_code(tmp_path):
    kernel = """
    template <typename T> __device__ T leaves(T n) { return n > 0 ? leaves(n - 1) + leaves(n - 2) : @; }
    __device__ int offset[1] = {@};
    template <typename T> __device__ T staged(T n) {
        __shared__ T tile[@ * 4096 - 4095];
        tile[@ * 4096 - 4096] = n;
        __syncthreads();
        return tile[@ * 4096 - 4096];
    }
    __global__ void count@(int* x) { *x = staged(leaves(*x)) + offset[0]; }
    int run@(int n) {
        int* x;
        cudaMallocManaged(&x, sizeof n);
        *x = n;
        count@<<<1, 1>>>(x);
        n = *x;
        cudaFree(x);
        return n;
    }"""
    value = "int run1(int), run2(int); int value() { return 1000 * run1(12) + run2(12); }"
    sources = write(tmp_path, api_cpp=MODULE + value, **{f"k{i}_cu": kernel.replace("@", i) for i in "12"})
    module = ow.load_extension("apart", sources)
    assert divmod(module.value(), 1000) == (377 + 1, 2 * 377 + 2)
    with ow.checked():
        assert divmod(module.value(), 1000) == (377 + 1, 2 * 377 + 2)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere torch's own build fuses")
def test_host_code_rounds_as_in_torchs_build(tmp_path):
    value = "volatile float a = 1 + 0x1p-12, b = 1 + 0x1p-11; int value() { return (a * a - b) * 0x1p24f; }"
    assert ow.load_extension("unfused", write(tmp_path, api_cpp=MODULE + value)).value() == 0


def test_what_nvcc_forgives(tmp_path):
    kernel = """
    template <typename T> struct Box {
        using Item = T;
        template <int N> __device__ T times(T x) { return N * x; }
        template <int N> static __device__ T plus(T x) { return N + x; }
    };
    template <typename T> struct User { using Box = Box<T>; };
    template <typename T> __global__ void run(T* x) {
        typename User<T>::Box box;
        Box<T>::Item doubled = box.times<2>(*x);
        *x = Box<T>::plus<1>(doubled);
    }
    int value() {
        int* x;
        cudaMallocManaged(&x, sizeof *x);
        *x = 20;
        run<<<1, 1>>>(x);
        return *x;
    }"""
    assert ow.load_extension("lenient", write(tmp_path, api_cpp=MODULE, k_cu=kernel)).value() == 41


def test_a_missing_source_is_named_by_its_function(tmp_path):
    with pytest.raises(ow.CompileError, match=r"nothing defines value\(\)"):
        ow.load_extension("missing", write(tmp_path, api_cpp=MODULE))


def test_the_first_error_does_not_wait_for_other_files(tmp_path, monkeypatch):
    compiler = tmp_path / "cxx"
    compiler.write_text('#!/bin/sh\ncase "$*" in *unit.cu*) exec sleep 1000;; esac\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("MAX_JOBS", "2")
    with pytest.raises(ow.CompileError, match="misspelt"):
        ow.load_extension("stuck", write(tmp_path, slow_cu="", api_cpp="int x = misspelt; // PYBIND11_MODULE"))


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_build_shows_its_progress(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_S", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    jobs = {Path("a.cpp"): Future(), Path("b.cu"): Future()}
    jobs[Path("a.cpp")].set_result(None)
    threading.Timer(0.5, jobs[Path("b.cu")].set_result, [None]).start()
    monkeypatch.setattr(progress, "_LONG_S", 0.1)
    progress.wait("slow [x]", jobs, "be patient")
    said = capsys.readouterr().err
    assert re.search(r"building slow \[x\].*" + ("1/2" if is_terminal else "1 of 2 files"), said)
    assert said.count("be patient") == 1


@pytest.mark.parametrize(
    "line", ["int x = misspelt;", "at::Tensor f(at::Tensor x) { return x }", "int f(at::Tensor x) { return sise; }"]
)
def test_the_authors_own_fault_is_no_reason_to_fall_back(tmp_path, line):
    with pytest.raises(ow.CompileError, match=r"^\S*api\.cpp:4: error") as caught:
        ow.load_extension("faulty", write(tmp_path, api_cpp=MODULE + line))
    assert "own headers" not in str(caught.value)


@pytest.mark.skipif(torch.version.cuda is not None, reason="needs a torch with no CUDA")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('C10_DEFINE_bool(beyond, true, "");', ""),
        ("using namespace at; auto f() { return Storage(); }", "Storage"),
        ("using T = at::Tensor; auto f(T x) { return x.unsafeGetTensorImpl(); }", "unsafeGetTensorImpl"),
    ],
)
def test_cuda_source_beyond_the_light_headers_needs_a_gpu(tmp_path, line, cause, capsys):
    sources = write(tmp_path, api_cpp=MODULE + line)
    for builds in (1, 0):
        with pytest.raises(ow.CompileError, match=rf"api\.cpp:4: .*{cause}.* needs a GPU"):
            ow.load_extension("beyond", sources, with_cuda=True, verbose=True)
        assert capsys.readouterr().out.count("building") == builds


@pytest.mark.skipif(not cpp_extension.is_ninja_available(), reason="torch's own build needs ninja")
@pytest.mark.long
def test_the_fallback_has_the_removed_names(tmp_path):
    text = """#include <ATen/ATen.h>
    #include <torch/library.h>
    int64_t width(const at::Tensor& x) {
        x.unsafeGetTensorImpl();
        AT_CHECK(!x.type().is_cuda() && x.dim() == 1, "a vector, please");
        return AT_DISPATCH_FLOATING_TYPES(x.type(), "width", [&] { return sizeof(*x.data<scalar_t>()); });
    }
    TORCH_LIBRARY(fallen_back, m) { m.def("width", &width); }"""
    sources = write(tmp_path, a_cpp=text)
    with pytest.warns(RuntimeWarning, match="^fallen is built on torch's own headers.*portable wheel: [^\n]*$"):
        ow.load_extension("fallen", sources, ["-std=c++14"], build_directory=tmp_path, is_python_module=False)
    assert torch.ops.fallen_back.width(torch.ones(1, dtype=torch.float64)) == 8
    with pytest.raises(RuntimeError, match="a vector, please"):
        torch.ops.fallen_back.width(torch.ones(1, 1))


@pytest.mark.parametrize(
    ("name", "sources", "keywords", "kind", "message"),
    [
        ("a b", ["a.cpp"], {}, ValueError, "name is like"),
        ("a", [], {}, ValueError, "no sources"),
        ("a", [3], {}, TypeError, "sources holds strings"),
        ("a", ["nowhere.cpp"], {}, ow.CompileError, "cannot read.*nowhere.cpp"),
        ("a", ["a.cpp"], {"extra_cflags": "-O3"}, TypeError, "extra_cflags is a list"),
        ("a", ["a.cpp"], {"extra_cflags": ["-DA='"]}, ValueError, "extra_cflags holds"),
        ("a", ["a.cpp"], {"with_sycl": True}, ValueError, "SYCL"),
        ("a", "a.cpp", {}, ow.CompileError, "has a PYBIND11_MODULE or a TORCH_LIBRARY"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, name, sources, keywords, kind, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, a_cpp="int a;")
    with pytest.raises(kind, match=message):
        ow.load_extension(name, sources, **keywords)


def test_the_list_of_architectures(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0a 12.0+PTX")
    assert gpu_architectures() == ("sm_80", "sm_90a", "sm_120", "compute_120")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "fast")
    with pytest.raises(ValueError, match="TORCH_CUDA_ARCH_LIST"):
        gpu_architectures()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p = (void*)k<T, (1 > 0)>, q;", 'p = ::ow::emulate::erased<k<T, (1 > 0)> >("k"), q;'),
        ("reinterpret_cast<const void*>(&n::k)", '(::ow::emulate::erased<n::k >("k"))'),
        ("(void *)\nk;", '\n::ow::emulate::erased<k >("k");'),
        ("(void*)kind; (void*)&other;", "(void*)kind; (void*)&other;"),
    ],
)
def test_a_kernels_address_keeps_its_type(text, expected):
    kernels = launches.kernel_names("__global__ void __launch_bounds__(f(1), 2) k(int); void other();")
    assert launches.keep_kernel_types(text, kernels) == expected
