"""A function whose work is under `#if __CUDA_ARCH__` draws a warning on the CPU."""

import warnings

import pytest
import torch

import opweld as ow

HEAD = "__global__ void k(float* x, int N) {\n"
IDLE = {
    "whole": HEAD + "#if __CUDA_ARCH__ >= 800\nx[threadIdx.x] *= 2;\n#endif\n}",
    "inner": HEAD + "float* p = x + threadIdx.x;\nif (p < x + N) {\n#ifdef __CUDA_ARCH__\n*p = 2;\n#endif\n}}",
    "return": HEAD + "#if __CUDA_ARCH__ < 800\nreturn;\n#else\natomicAdd(x, 1.f);\n#endif\n}",
    "other work": HEAD + "__shared__ int s[1]; s[0] = N;\n#if __CUDA_ARCH__\nx[0] = s[0];\n#endif\n}",
    "macro": "#if __CUDA_ARCH__ >= 800\n#define NEW\n#endif\n" + HEAD + "#ifdef NEW\nx[0] = 2;\n#endif\n}",
    "stub": f"#if __CUDA_ARCH__ >= 800\n{HEAD}x[0] = 2; }}\n#else\n{HEAD}}}\n#endif",
    "helper": "__device__ void put(float* p) {\n#if __CUDA_ARCH__\n*p = 2;\n#endif\n}\n" + HEAD + "put(x); }",
}
SOUND = {
    "else": HEAD + "#if __CUDA_ARCH__\nx[0] = __ldg(x) + 1;\n#else\nx[0] += 1;\n#endif\n}",
    "hint": '__device__ void at(const float* p) {\n#if __CUDA_ARCH__\nasm("prefetch.L2 [%0];" :: "l"(p));\n#endif\n}\n'
    + HEAD
    + "at(x); x[0] = 2; }",
    "unused": "__global__ void other(float* y) {\n#if __CUDA_ARCH__\n*y = 1;\n#endif\n}\n" + HEAD + "x[0] = 2; }",
    "debug": "// __CUDA_ARCH__\n__device__ void log(float* p) {\n#ifdef DEBUG\n*p = 1;\n#endif\n}\n"
    + HEAD
    + "log(x); x[0] = 2; }",
    "value": "__device__ float two() {\n#if __CUDA_ARCH__\nint a[1]; *a = 2; return *a;\n#else\nreturn 2;\n#endif\n}\n"
    + HEAD
    + "x[0] = two(); }",
}


def run(source, **settings):
    ow.op("idle::k(float32[N]! x) -> ()", source, grid=1, block=1, **settings)(x := torch.ones(1))
    return x.item()


@pytest.mark.parametrize("name", IDLE)
def test_it_warns_from_a_warm_cache_too(name):
    with pytest.warns(UserWarning, match=r"on the CPU, (k|put) leaves out its work"):
        run(IDLE[name])
    with pytest.warns(UserWarning, match="Add an #else"):
        ow.Module(IDLE[name]).k[1, 1](torch.ones(1), 1)


@pytest.mark.parametrize("name", SOUND)
def test_sound_guards_are_quiet(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert run(SOUND[name]) == 2


def test_in_a_header(tmp_path):
    (tmp_path / "put.h").write_text("\n__device__ void put(float* p) {\n#if __CUDA_ARCH__\n*p = 2;\n#endif\n}")
    with pytest.warns(UserWarning, match=r"put\.h:2: on the CPU, put"):
        run(f'#include "put.h"\n{HEAD}put(x); }}', include_dirs=[tmp_path])


def test_in_an_extension(tmp_path):
    (tmp_path / "e.cu").write_text(
        f"#include <torch/extension.h>\n{IDLE['whole']}\n"
        "void run(torch::Tensor x) { k<<<1, 1>>>(x.data_ptr<float>(), 1); }\n"
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", run); }'
    )
    with pytest.warns(UserWarning, match=r"e\.cu:2: on the CPU, k"):
        ow.load_extension("idle_extension", [tmp_path / "e.cu"]).run(torch.ones(1))
