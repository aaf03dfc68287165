"""Whatever the text, the scanner and the rewriter give a result: no exception, no hang, no quadratic time."""

import contextlib
import random
import signal
from pathlib import Path

import pytest

from opweld.source import launches
from opweld.source.rewrite import rewrite
from opweld.source.scan import scan
from opweld.source.tokens import tokenize

PIECES = [
    *"(){}[]<>,;:=&*.\"'\\\n 0é",
    *("/*", "*/", "//", 'R"(', ')"', '\\"', "1'0", "::", "->", "...", "<<<", ">>>", ">>>(", "k<<<1, 1>>>(", "f", "f("),
    *("\n#if 0\n", "\n#if A\n", "\n#else\n", "\n#endif\n", "\n#", '\n# 7 "k.cu"\n', '\n# 1 "/usr/a.h" 1 3\n'),
    *("template <", "typename ", "namespace ", 'extern "C" ', "extern ", "static ", "const ", "struct ", "operator"),
    *("void f(int a) {", "__global__ ", "__global__ void k(", "__device__ ", "__attribute__((a))", "alignas("),
    *("__shared__ ", "__shared__ int s", "__ow_device__ ", "__ow_device__ int d", "__ow_launch_bounds__(", "return;"),
    *("int i = ", "blockIdx.x * blockDim.x + threadIdx.x", 'asm("mov.u32"', "asm ", "bool may_stray(", "a[0]["),
    *("volatile ", "auto ", "atomicAdd(", "while (", "while (f)", "for (", "for (;;)", "do ", "if (a)", "else "),
    *("(void*)", "(void*)k<", "cudaFree(", "<< <", "decltype(s)", "union {", "(*p)[", "&a[", "++", "+="),
    *("__activemask()", "void f(F g) {", "g(", "f<", "__ow_global__ ", "float x;", "break;"),
]
KERNELS = [token.text for token in tokenize((Path(__file__).parents[1] / "emulator" / "faults.cu").read_text())]


@contextlib.contextmanager
def hang_guard(text):
    """Linear work on these texts takes a tenth of the limit, which counts this process's CPU time alone."""

    def give_up(*_):
        pytest.fail(f"no result for {len(text)} characters: {text[:150]!r} ... {text[-150:]!r}")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def read_in_every_way(text):
    lines = text.count("\n")
    with hang_guard(text):
        assert all(1 <= function.line <= lines + 1 for function in scan(text)), text
        launches.launches_from_host(text)
        assert launches.check_child_launches(text).count("\n") == lines, text
        assert launches.keep_kernel_types(text, {"k", *launches.kernel_names(text)}).count("\n") == lines, text
        for checked in (False, True):
            assert rewrite(text, checked=checked).partition('\n# 1 "<opweld>"')[0].count("\n") == lines, text


def counts(quick, full):
    return pytest.mark.parametrize("count", [quick, pytest.param(full, marks=pytest.mark.long)])


@counts(1000, 100_000)
def test_any_pieces_in_any_order(count):
    rng = random.Random(0)
    for _ in range(count):
        read_in_every_way("".join(rng.choices(rng.sample(PIECES, rng.randint(2, 12)), k=rng.randint(0, 25))))


@counts(100, 5000)
def test_real_kernels_with_a_few_mistakes(count):
    rng = random.Random(0)
    for _ in range(count):
        words = KERNELS[rng.randrange(len(KERNELS) - 200) :][:200]
        for _ in range(rng.randint(1, 6)):
            at = rng.randrange(len(words))
            words[at : at + rng.randint(0, 2)] = rng.choices(PIECES, k=rng.randint(0, 2))
        read_in_every_way(" ".join(words))


def repeated(before, opening, middle, closing, size):
    times = size // len(opening + closing)
    return before + opening * times + middle + closing * times + ";"


@pytest.mark.parametrize(
    "shape",
    [
        ("volatile int v; while (v) ", "if (a) b; else ", "c", ""),
        ("volatile int v; ", "while (v) {", "", "}"),
        ("", "k<<<1,1>>>(), ", "0", ""),
        ("", "__shared__ ", "int s", ""),
        ("", "__ow_device__ int d;", "", ""),
        ("", "(void*)k<", "", ""),
        ("void f() {", "for (;;) { int x; __activemask(); ", "", "}"),
        ("void f(F g) { __activemask(); ", "g(a).", "b;", ""),
        ("#", '"\\', "", ""),
    ],
    ids=str,
)
def test_long_and_deep_code(shape):
    read_in_every_way(repeated(*shape, size=50_000))


@pytest.mark.long
def test_anything_repeated():
    rng = random.Random(0)
    for _ in range(200):
        parts = ("".join(rng.choices(PIECES, k=rng.randint(least, 2))) for least in (0, 1, 0, 0))
        read_in_every_way("volatile int f; while (f); " + repeated(*parts, size=50_000))
