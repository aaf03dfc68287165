"""Options mean the same to every compiler."""

import random

import pytest

import opweld as ow
from opweld.toolchain import flags

PASTED = [
    *("-O3", "-g", "--expt-relaxed-constexpr", "--expt-extended-lambda", "--use_fast_math", "-lineinfo", "-m64"),
    *("-Xcompiler", "-fPIC,-O3", "-Xcompiler=-Wall", "--compiler-options", "'-fopenmp'", "-Xptxas", "-v"),
    *("--ptxas-options=-O3,--warn-on-spills", "-gencode", "arch=compute_35,code=sm_35", "-arch=sm_52", "-std=c++14"),
    *("--threads", "4", "-maxrregcount 64", "--ftz", "true", "-Wno-deprecated-gpu-targets", "-lm", "--resource-usage"),
    *("-diag-suppress", "177,550", "-U__CUDA_NO_HALF_OPERATORS__", "-ftemplate-depth=300", "-x", "cu", "-rdc=false"),
]


@pytest.mark.parametrize(
    ("words", "macros"),
    [
        (
            ["-DA", "-D", "B=2", "--define-macro=C=", "--define-macro", "D=a=b"],
            {"A": "1", "B": "2", "C": "", "D": "a=b"},
        ),
        (["-DA", "-UA", "-U", "B", "-DB", "--undefine-macro=C,D"], {"A": None, "B": "1", "C": None, "D": None}),
        (["-DA,B=2,C=3"], {"A": "1", "B": "2", "C": "3"}),
        (["-DA=2,3", "-DB=P<int,x>", "-DF(a,b)=a,b"], {"A": "2,3", "B": "P<int,x>", "F(a,b)": "a,b"}),
        (['-DA="x,y=z"', r"-DB=1\,C=2", "-DD=unsigned int"], {"A": '"x,y=z"', "B": "1,C=2", "D": "unsigned int"}),
        (["-Xcompiler", "-O2,-DA=1 -DB", "-Xptxas", "-DC", "-O3 -DD"], {"A": "1", "B": "1", "D": "1"}),
    ],
)
def test_macros(words, macros):
    assert dict(flags.for_cuda(words).macros) == macros


def test_an_extensions_commas_are_nvccs():
    assert flags.for_cuda(["-DA=1,B"], as_nvcc=True).macros == (("A", "1"), ("B", "1"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-D"], "needs a value"),
        (["-D3=4"], "macro's name"),
        (["-DA=1\n#error"], "one line"),
        (["-std=17"], "standard such as"),
        (["@nowhere"], "cannot read the file of flags"),
        (["--options-file", "loop"], "includes itself"),
        (["-Xcompiler", "'"], "No closing quotation"),
    ],
)
def test_bad_flags(write, monkeypatch, words, message):
    monkeypatch.chdir(write("loop", "@loop").parent)
    with pytest.raises(ow.CompileError, match=message):
        ow.Module("__global__ void k() {}", flags=words).compile("k")


def test_any_flags_give_a_reading_or_our_own_error():
    rng, parts, read = (
        random.Random(0),
        [*PASTED, *["-D", "-U", "-I", "-include", "@", "=", ",", "\\", '"', "'", "(", "A"], " ", "", "\t"],
        0,
    )
    for _ in range(3000):
        words = ["".join(rng.choices(parts, k=rng.randint(1, 3))) for _ in range(rng.randint(1, 3))]
        try:
            flags.for_cuda(words), flags.for_host(words), flags.named_paths(words)
            read += 1
        except ow.CompileError:
            pass
    assert 1000 < read < 3000


def test_order_lists_and_defines(value):
    preamble = "#if defined(GONE) || !defined(BACK)\n#error\n#endif\n#define V A + N + T + KEPT"
    given = ["-DGONE", "-UGONE", "-U", "BACK", "--define-macro", "BACK,A=1", "-DN=9", "-DN=20,T=9", "-UKEPT"]
    assert value(preamble, flags=given, defines={"T": 300, "KEPT": 4000}) == 4321


def test_pre_includes_see_the_macros_and_cuda(value, write, tmp_path):
    write("one/a.h", "__device__ constexpr int64_t a() { return A; }"), write("two/b.h", "#define V a() + 10")
    given = [f"--include-path={tmp_path}/one,{tmp_path}/two", "--pre-include", "a.h,b.h", "-DA=5"]
    assert value("", flags=given) == 15


@pytest.mark.parametrize(("given", "year"), [(["-std", "c++20"], 2020), (["-std=c++20", "--std=gnu++11"], 2017)])
def test_standards(value, given, year):
    assert value("#define V __cplusplus / 100", flags=given) == year


def test_flags_pasted_from_an_nvcc_command(value):
    assert value("#define V 1", flags=PASTED) == 1


def test_flags_reach_nvrtc(ptx):
    source = "__global__ void k(float* x) { assert(x); x[0] = x[1] / x[2]; }"
    plain = ptx(ow.Module(source), "k")
    assert "div.rn" in plain and "__assertfail" in plain
    fast = ptx(ow.Module(source, flags=["-O3", "--use_fast_math"], defines={"NDEBUG": None}), "k")
    assert "div.approx" in fast and "__assertfail" not in fast
    with pytest.raises(ow.CompileError, match="--no-such-flag"):
        ptx(ow.Module(source, flags=["--no-such-flag"]), "k")


def test_a_flag_can_ask_for_all_of_an_architecture():
    module = ow.Module(
        '__global__ void k() { asm("wgmma.fence.sync.aligned;"); }', flags=["-gencode", "arch=compute_90a,code=sm_90a"]
    )
    module.compile("k", arch="sm_90")
    with pytest.raises(ow.CompileError, match="wgmma"):
        module.compile("k", arch="sm_80")


def test_an_extensions_cuda_flags_on_the_cpu(write, tmp_path):
    write("inc/first.h", "__device__ inline int hundreds() { return 100 * B; }")
    source = write(
        "api.cu",
        """#include <pybind11/pybind11.h>
        #ifdef GONE
        #error
        #endif
        int v() { return hundreds() + A + __cplusplus / 100 % 100; }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("v", v); }""",
    )
    given = ["--define-macro A=1000,B -DGONE --undefine-macro=GONE --pre-include first.h -Xcompiler -Werror -std c++17"]
    assert ow.load_extension("flagged", source, None, [*given, f"--include-path={tmp_path}/inc"]).v() == 1117
