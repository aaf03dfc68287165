"""C++ that nvcc takes builds on every target, and C++ that would mislead says so."""

import warnings

import pytest
import torch

import opweld as ow
from opweld.source.comments import swallowed_lines

ROUTES = ["cpu", "nvrtc", pytest.param("nvcc", marks=pytest.mark.long)]


@pytest.fixture(params=ROUTES)
def build(request):
    if request.param == "nvcc":
        request.getfixturevalue("needs_nvcc")

    def build(source, *template):
        source += "\n__global__ void z() {} void launch() { z<<<1, 1>>>(); }" if request.param == "nvcc" else ""
        ow.Module(source).compile("k", *template, arch="cpu" if request.param == "cpu" else "sm_80")

    return build


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("a;\nb; // C:\\temp\\\nc;", [2]),
        ("// spaces after it \\  \r\nc;", [1]),
        ("// \\\n// \\\nc; \\\nd;", [2]),
        ("#define A \\\n // why \\\n 1", [2]),
        ("n = 1'000; // it's \\\nc;", [1]),
        ("//  /\\\n// /__\\\n\nc;", []),
        ('#define URL "http://a" \\\n "b"', []),
        ('/* // \\\n c */ R"x(// \\\n c)x"', []),
    ],
)
def test_swallowed_lines(text, lines):
    assert [line for line, _ in swallowed_lines(text)] == lines


@pytest.mark.parametrize(("encoding", "word"), [("big5", "許"), ("shift_jis", "表"), ("gbk", "錦"), ("utf-16", "\\")])
def test_a_swallowed_line_draws_one_warning(tmp_path, encoding, word):
    (tmp_path / "k.cu").write_text(f"__global__ void k(int* x) {{\n *x = 0; // {word}\n *x = 1;\n}}", encoding)
    with pytest.warns(UserWarning, match=r"k\.cu:2: this // comment ends in a backslash") as warned:
        ow.Module(tmp_path / "k.cu")
    assert len(warned) == 1


def test_a_header_draws_it_from_a_warm_cache_too(value, write):
    write("v.h", "#define V 1\n// and then \\\n#undef V\n")
    for _ in range(2):
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            assert value('#include "v.h"', in_file=True) == 1
        assert ["v.h:2: this // comment" in str(warning.message) for warning in warned] == [True]


def test_macros_with_ordinary_names(value):
    names = "Entry emulate nvcc Glue abi described codes_of kernel_entry host_entry visibility used ow T value"
    assert value("".join(f"#define {name} 2\n" for name in names.split()) + "#define V Entry + abi") == 4


def test_names_that_need_no_header(build):
    build("""
    template <typename T, int N = 256> struct Traits { static_assert(std::is_same<T, half>::value && N == 256); };
    template <typename T = int, int N = 256> __global__ void k(half2* x, nv_bfloat16* y, T* z) {
        __typeof__(*z) copy = 1;
        __asm__ __volatile__("" ::: "memory");
        *x = __hadd2(*x, *x), *y = std::numeric_limits<float>::max() + sizeof(Traits<half, N>);
    }""")


@pytest.mark.parametrize("template", [(), (3,)])
def test_a_template_whose_head_is_unreadable(build, template):
    with pytest.raises(ow.CompileError, match="misspelt"):
        build("template <int N = 2> __global__ void k(misspelt* x, int* y) {}", *template)


def test_a_half_of_the_sources_own(build):
    own = "struct half { short bits; };\n__global__ void k(half* x) { x->bits = @; }"
    build(own.replace("@", "1"))
    with pytest.raises(ow.CompileError, match=r"^\S+ ?.*error: .*misspelt"):
        build(own.replace("@", "misspelt"))


@pytest.mark.parametrize(("kind", "number"), [("int", 2**32), ("Index", -1), ("bool", 2), ("int64_t", 2**64 + 1)])
def test_a_template_value_that_does_not_fit(build, kind, number):
    source = f"using Index = unsigned;\ntemplate <typename T, {kind} n> __global__ void k(T* x) {{ *x = n; }}"
    with pytest.raises(ow.CompileError, match=rf"^[^\n]*parameter 'n' of k cannot hold {number}\."):
        build(source, torch.int64, number)


def test_template_values_at_their_limits(build):
    source = "template <signed char a, int64_t b, uint64_t c, typename T, T d> __global__ void k() {}"
    build(source, -128, 1 - 2**63, 2**64 - 1, torch.uint8, 255)
    build("template <auto n> __global__ void k() { static_assert(n == 1ll << 40); }", 2**40)
