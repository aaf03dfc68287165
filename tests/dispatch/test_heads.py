"""Parameters are bound by the names of the head that the compiler sees."""

import pytest
import torch

import opweld as ow

SIGNATURE = "heads::k(T[1] a, T[1] b) -> float32[1] o"
STRAIGHT, SWAPPED = "const float* a, const float* b, float* o", "const float* b, const float* a, float* o"
SOURCES = {
    "heads": f"#ifdef X\n__global__ void k({STRAIGHT}) {{\n#else\n__global__ void k({SWAPPED}) {{\n#endif\n*o = *a; }}",
    "whole": f"#if X\n__global__ void k({STRAIGHT}) {{ *o = *a; }}\n#elif 1\n__global__ void k({SWAPPED}) {{ *o = *a; }}\n#endif",  # noqa: E501
    "inside": "__global__ void k(\n#ifndef X\nconst float* b,\n#endif\nconst float* a, float* o) { *o = *a; }",
    "nested": (
        "#ifndef GUARD\n#define GUARD\n#if 0\n__global__ void k(int wrong)\n#else\n"
        "__global__ void k(\n#if X // which\n"
        f"{STRAIGHT}\n#else\n{SWAPPED}\n#endif\n)\n#endif\n{{ *o = *a; }}\n#endif"
    ),
}


def run(op, device="cpu"):
    return op(torch.tensor([2.0], device=device), torch.tensor([9.0], device=device)).item()


@pytest.mark.parametrize("defines", [{}, {"X": 1}], ids=["off", "on"])
@pytest.mark.parametrize("source", SOURCES)
def test_the_preprocessor_chooses(source, defines, device):
    assert run(ow.op(SIGNATURE, SOURCES[source], defines=defines, grid=1, block=1), device) == 2


def test_by_a_macro_from_a_header_on_every_target(tmp_path, device):
    (tmp_path / "config.h").write_text("#define X 1")
    source = '#include "config.h"\n#ifndef X\n__global__ void k(int other) {\n#else\n'
    op = ow.op(SIGNATURE, source + f"__global__ void k({SWAPPED}) {{\n#endif\n*o = *a; }}", include_dirs=[tmp_path])
    op.compile("sm_90", T="float32")
    assert run(op, device) == 2


def test_a_compiled_head_that_the_signature_does_not_fit():
    source = f"#ifdef X\n__global__ void k({STRAIGHT}) {{\n#else\n__global__ void k(float* out) {{\n#endif\n}}"
    op = ow.op(SIGNATURE.replace("::k", "::mismatch"), source, entry="k")
    for use in (lambda: run(op), lambda: op.compile("sm_90")):
        with pytest.raises(ow.SignatureError, match="has the parameter 'out'"):
            use()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"#ifdef X\n__global__ void k({STRAIGHT}) {{}}\n#endif", "k is left out of this build by an #if"),
        (
            "#ifdef X\ntemplate <class T, int N = 1>\n#else\ntemplate <int N = 1, class T = float>\n#endif\n"
            "__global__ void k(T* o) {}",
            "k has another template head or kind in another #if branch",
        ),
    ],
)
def test_a_head_that_cannot_be_bound_is_refused(source, message):
    with pytest.raises(ow.CompileError, match=message):
        run(ow.op(SIGNATURE, source))


def test_lines_keep_their_numbers(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCES["nested"].replace("*o = *a;", "*o = wrong;"))
    with pytest.raises(ow.CompileError, match=r"k\.cu:14: error: .wrong. was not declared"):
        run(ow.op(SIGNATURE.replace("::k", "::lines"), tmp_path / "k.cu", entry="k"))


@pytest.mark.parametrize("specialised", ["k<float>", "k"])
def test_a_specialisation_may_rename_parameters_but_not_move_them(specialised):
    primary = "template <class T> __global__ void k(const T* a, const T* b, float* o) {}\n"

    def define(parameters, value):
        return ow.op(SIGNATURE, f"{primary}template <> __global__ void {specialised}({parameters}) {{ *o = {value}; }}")

    assert run(define("const float* left, const float*, float* o", "*left")) == 2
    with pytest.raises(ow.SignatureError, match="is specialised with 'b' in another place"):
        define(SWAPPED, "*a")


@pytest.mark.parametrize(
    "source",
    [
        "constexpr int TILE = 7; namespace n { constexpr int TILE = 2; HEAD }",
        "namespace n { namespace { enum { TILE = 2 }; HEAD } }",
        "#define TILE 2\nHEAD\n#undef TILE\n#define TILE 7",
    ],
)
def test_a_default_means_what_it_does_at_the_head(source, device):
    head = "template <int B = (TILE << 1) / 2, class T = float> __global__ void k(const T* a, float* o) { *o = B; }"
    assert run(ow.op(SIGNATURE, source.replace("HEAD", head)), device) == 2


@pytest.mark.parametrize("arch", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("const int* a", "'a' is a pointer to int32_t, which does not fit a 1-D float32 tensor"),
        ("float a", "'a' is float, which does not fit a 1-D float32 tensor"),
        ("ow::Tensor<const float, 2> a", "which does not fit a 1-D float32 tensor"),
        ("const float* o", "const, so the result could never be written"),
        ("int r", "'r' is int32_t, which does not fit a float"),
        ("float2 r", "'r' is a struct of 8 bytes, which does not fit a float"),
    ],
)
def test_compile_refuses_a_parameter_that_can_never_bind(arch, parameters, message):
    op = ow.op("heads::k(float32[N] a, float r) -> float32[N] o", f"__global__ void k({parameters}) {{}}")
    with pytest.raises(ow.SignatureError, match=message):
        op.compile(arch)


def test_compile_takes_what_can_bind():
    source = "__global__ void k(ow::Tensor<const float, 3> a, const float4* b, ow::Ragged<const float> c, double n) {}"
    ow.op("heads::k(T[..., D] a, T[D]? b, T[B, *N] c, int n) -> ()", source).compile("sm_90")
    with pytest.raises(ow.SignatureError, match="'p' is a type that opweld cannot pass"):
        ow.Module("__global__ void k(__int128 p) {}").compile("k", arch="sm_90")


@pytest.mark.parametrize(
    ("dtype", "text", "value"),
    [
        ("int64", "9223372036854775807", 2**63 - 1),
        ("int64", "-9223372036854775808", -(2**63)),
        ("int64", "-9007199254740993", -(2**53) - 1),
        ("uint64", "18446744073709551615", 2**64 - 1),
        ("float32", "3.4028235e38", torch.finfo(torch.float32).max),
        ("float32", "-3.4028234663852886e38", torch.finfo(torch.float32).min),
        ("bfloat16", "3.3895313892515355e38", torch.finfo(torch.bfloat16).max),
        ("float64", "nan", float("nan")),
    ],
)
def test_a_result_is_pre_filled_with_any_value_of_its_dtype(dtype, text, value, device):
    op = ow.op(f"heads::k(int n) -> {dtype}[n] o = {text}", "__global__ void k() {}")
    assert repr(op(3, device=device).tolist()) == repr([value] * 3)
    assert op(0, device=device).shape == (0,)
