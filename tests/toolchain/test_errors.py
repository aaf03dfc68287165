import re
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.toolchain import host

TARGETS = ["cpu", "sm_90"]


def line_of(marker):
    return next(i for i, line in enumerate(Path(__file__).read_text().splitlines(), 1) if line.endswith(marker))


@pytest.mark.parametrize("arch", TARGETS)
def test_compile_error_leads_with_the_python_file_and_line(arch):
    broken = ow.op(
        "errors::broken(float32[N] x) -> float32[N] out",
        source="""
        __global__ void broken(const float* x, float* out) {
            out[0] = x[missing];  // here
        }""",
    )
    with pytest.raises(ow.CompileError) as caught:
        broken.compile(arch)
    message = str(caught.value)
    assert message.startswith(f"{__file__}:{line_of('// here')}: error: ")
    assert "missing" in message.splitlines()[0]
    assert "missing" in Path(re.search("full log is in (.*)", message)[1]).read_text()


@pytest.mark.parametrize("arch", TARGETS)
def test_an_error_inside_a_library_header_leads_with_the_users_line(tmp_path, arch):
    (tmp_path / "k.cu").write_text("__global__ void k(ow::Tensor<float, 2> x) {\n\n    x(0) = 1;\n}")
    with pytest.raises(ow.CompileError, match=rf"^{re.escape(str(tmp_path))}/k\.cu:3: error: .*one index"):
        ow.Module(tmp_path / "k.cu").compile("k", arch=arch)


@pytest.mark.parametrize("arch", TARGETS)
def test_a_header_of_torch_points_to_load_extension(tmp_path, arch):
    (tmp_path / "k.cu").write_text("\n#include <torch/extension.h>\n__global__ void k(float* x) {}")
    with pytest.raises(ow.CompileError, match=r"^\S*k\.cu:2: error: <torch/extension.h> is not .*ow.load_extension"):
        ow.Module(tmp_path / "k.cu").compile("k", arch=arch)


@pytest.mark.parametrize("arch", TARGETS)
def test_an_atomic_on_int64_names_the_cast(arch):
    if arch == "cpu" and host.find().is_clang:
        pytest.skip("clang++ does not name the arguments' types")
    with pytest.raises(ow.CompileError, match=r"^\S* error: CUDA has no atomicAdd for int64_t.*unsigned long long"):
        ow.Module("__global__ void k(int64_t* x) { atomicAdd(x + 1, 1); }").compile("k", arch=arch)


def test_a_line_that_was_put_before_the_text_is_not_placed_in_the_file():
    text = """
    __global__ void joined(float* x) {
        *x = 1;
    }"""
    with pytest.raises(ow.CompileError, match=r"^<source given at \S*test_errors.py:\d+>:1: error: .*nowhere"):
        ow.Module("#include <nowhere>" + "\n" + text).compile("joined")


@pytest.mark.parametrize("route", ["name", "torch.ops", "inference"])
def test_a_compile_error_keeps_its_class_through_the_dispatcher(route):
    op = ow.op("errors::typo(float32[N] x) -> ()", "__global__ void typo() { nonsense; }")
    with pytest.raises(ow.CompileError, match="nonsense"), torch.inference_mode(route == "inference"):
        (op if route == "name" else torch.ops.errors.typo)(torch.ones(1))


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"defines": {"A B": 1}}, ow.SignatureError),
        ({"defines": {"A": "1\n#include <x>"}}, ow.SignatureError),
        ({"flags": "-O3"}, TypeError),
        ({"source": "kernel.cu"}, ow.CompileError),
        ({"source": Path("no-such-file.cu")}, ow.CompileError),
        ({"source": b"bytes"}, TypeError),
    ],
)
def test_bad_settings(settings, error):
    with pytest.raises(error):
        ow.Module(**{"source": "__global__ void k() {}"} | settings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_source_files_as_windows_saves_them(tmp_path, encoding):
    text = "#define SEVEN \\\r\n 7\r\n// 注释 \r\n__global__ void k(int* out) { *out = SEVEN; }\r\n"
    (tmp_path / "k.cu").write_bytes(text.encode(encoding))
    out = torch.zeros(1, dtype=torch.int32)
    ow.Module(tmp_path / "k.cu").k[1, 1](out)
    assert out.item() == 7
