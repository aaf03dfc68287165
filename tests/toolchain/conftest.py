import re

import pytest
import torch

import opweld as ow
from opweld.backends.cuda import CudaBackend
from opweld.errors import ToolchainError
from opweld.toolchain import nvcc


@pytest.fixture
def needs_nvcc():
    try:
        return nvcc.find().path
    except ToolchainError:
        pytest.skip("needs nvcc")


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def script(write):
    def script(name, commands):
        path = write(name, f"#!/bin/sh\n{commands}\n")
        path.chmod(0o755)
        return path

    return script


@pytest.fixture
def ptx():
    def ptx(module, *key):
        entry = CudaBackend("compute_80").build(module._builds.request(module[key]._instance, True, True))
        return (entry.folder / entry.facts["image"]).read_text()

    return ptx


@pytest.fixture(params=["cpu", "nvrtc", pytest.param("nvcc", marks=pytest.mark.long)])
def value(request, tmp_path, ptx):
    """What the macro V is after a preamble, as each compiler sees it. With no GPU, it is read from the built code."""
    if request.param == "nvcc":
        request.getfixturevalue("needs_nvcc")

    def value(preamble, *, in_file=False, **settings):
        text = f"{preamble}\ntemplate <int> __device__ int seen;\n"
        text += "__global__ void k(int* out) { *out = V; seen<V> = 1; }\n"
        text += "void launch(int* out) { k<<<1, 1>>>(out); }" if request.param == "nvcc" else ""
        if in_file:
            (tmp_path / "k.cu").write_text(text)
        module = ow.Module(tmp_path / "k.cu" if in_file else text, **settings)
        if request.param == "cpu":
            module.k[1, 1](out := torch.zeros(1, dtype=torch.int32))
            return out.item()
        if request.param == "nvrtc":
            built = ptx(module, "k")
        else:
            entry = CudaBackend("sm_80").build(module._builds.request(module["k"]._instance, True, True))
            built = (entry.folder / entry.facts["library"]).read_text("latin-1")
        return int(re.search(r"seenILi(\d+)E", built)[1])

    value.compiler = request.param
    return value
