"""Seeded asm statements, valid and not. Each gives a result or one of our errors, which names the statement's line."""

import contextlib
import random
import re
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.source.ptx import table
from opweld.source.ptx.translate import translate

from ..source.test_fuzz import hang_guard, repeated
from . import scalar_cases as scalar

VALID = scalar.expanded(*(getattr(scalar, name) for name in scalar.GROUPS))
OPERANDS = ': "+r"(a), "+l"(b), "+h"(c), "+f"(d) : "l"(m), "r"(s), "n"(4) : "memory"'
REGISTERS = {"R": "%0", "r": "%0", "L": "%1", "l": "%1", "H": "%2", "h": "%2", "P": "p", "m": "%4", "s": "%5"}
PIECES = [
    *"{}[]()<>,;:|@!%+-*/&^~._$=0 \t'é٣",
    *(r"\n", r"\"", r"\\", r"\0", r"\x7b", r"\073", "/*", "*/", "//", '" "', "::", "<<", "{}", "[]", "%%", "%=", "%9"),
    *("%0", "%1", "%3", "%6", "p", "!p", "_", "A:", "bra A;", "@p ", "%%tid.x", "%%tid.w", "WARP_SZ", ".b0", ".h1"),
    *("09", "1e999", "1.5", "9" * 30, "0x", "0x" + "f" * 20, "0f7fc00000", "0d7ff0000000000000", "0f1", "1/0", "-"),
    *(".reg .b32 t;", ".reg .b32 t<999>;", ".reg .v2.f32 v;", ".reg", ".pragma", ".v4", ".x2", ".f32", ".shared"),
]
KERNEL = """__global__ void run(char* m, int which) {{ __shared__ __align__(128) char room[1024]; \
unsigned a = 3, s = __cvta_generic_to_shared(room); unsigned long long b = 5; unsigned short c = 7; float d = 1;
{}
m[0] = a + b + c + d; }}"""


def valid(rng):
    case = re.sub(r"%(?=[a-z])", "%%", rng.choice(VALID))
    return re.sub(r"(?<![\w.%])[hrlHRLPms](?![\w:])", lambda letter: REGISTERS[letter[0]], case) + ";"


def mutated(rng):
    words = re.findall(r"%*\w+|.", valid(rng))
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(words) + 1)
        words[at : at + rng.choice([0, 1, 1, 2])] = rng.choice([[], [rng.choice(PIECES)], words[at : at + 2] * 2])
    return "".join(words)


def from_the_table(rng):
    """A row with any of its types and modifiers, and with operands that are mostly of the right form."""

    def operand(kind):
        plain = rng.choices(["%0", "%1", "%2", "%3", "%6", "p", "0", "-1", "1.5", "0f3f800000", "%0.b1"], k=8)
        kind = rng.choice(["[]", "[t]", "{}", "|", ""]) if rng.random() < 0.03 else kind
        if "[" in kind:
            corner = f", {{{', '.join(plain[: rng.randint(0, 6)])}}}" if "t" in kind else ""
            return f"[{rng.choice(['%4', '%5', '%4+16', '%5+%6'])}{corner}]"
        plain = rng.choices(["%0", "%1", "%2", "%3", "p", "_"], k=8) if kind.startswith(("=", "+")) else plain
        if "{" in kind:
            return f"{{{', '.join(plain[: rng.choice([0, 1, 1, 1, 2, 2, 3, 4, 4, 8])])}}}"
        return "|".join(plain[: rng.randint(1, 3) if "|" in kind else 1])

    row = rng.choice(table.ROWS)
    modifiers = f"{row.modifiers} {row.hints}".split()
    words = [rng.choice(row.names.split()), *rng.sample(modifiers, min(len(modifiers), rng.randint(0, 3)))]
    words += [rng.choice(choices.split()) for choices in row.types.split(",") if choices]
    kinds = [kind for kind in row.operands.split() if "?" not in kind or rng.random() < 0.5]
    return f"{rng.choice(['', '', '@p ', '@!p '])}{'.'.join(words)} {', '.join(map(operand, kinds))};"


def statement(text, operands=OPERANDS):
    return f'asm volatile("{{ .reg .pred p; {text} }}" {operands});'


def translated(text):
    source = f"void f() {{\n{text}\n}}"
    with hang_guard(source):
        result = translate(source, refuses_late=True)
    assert result.count("\n") == source.count("\n"), text
    return result


def counts(quick, full):
    return pytest.mark.parametrize("count", [quick, pytest.param(full, marks=pytest.mark.long)])


@counts(400, 30_000)
def test_any_statement_becomes_cxx_with_paired_brackets(count):
    refused = 0
    for rng in map(random.Random, range(count)):
        text = statement(rng.choice([mutated, from_the_table])(rng))
        cxx = translated(text)
        refused += "refuse(" in cxx
        brackets = re.sub(r'"(?:\\.|[^"\\])*"|[^][(){}]', "", cxx)
        while (fewer := re.sub(r"\(\)|\[\]|\{\}", "", brackets)) != brackets:
            brackets = fewer
        assert not brackets, text
    assert count / 5 < refused < count * 4 / 5


def test_any_piece_in_any_place():
    for piece in PIECES:
        for text in (f'asm("mov.u32 %0, 1;" {piece} : "=r"(a));', f'asm(R"x(mov.u32\n%0, {piece})x" : "{piece}"(a));'):
            translated(text)
        translated(statement(f"cp.async.bulk.prefetch.tensor.1d.L2.global [{piece}];"))


@counts(100, 10_000)
def test_spacing_comments_and_escapes_change_nothing(count):
    def cxx(text):
        return re.sub(r"\s|(?<=ow_own)\d+|(?<=ow_label)\d+", "", translated(f'asm("{text}" {OPERANDS});'))

    gaps = [" ", "\t", r"\n\t", r"\r\n", r"\040", r"\x20" '" "', r"\f", " /* a; {b} */ ", r" // c; {d}\n", ' " "']
    for rng in map(random.Random, range(count)):
        text = valid(rng)
        respelled = re.sub(r"^| |(?=[],;[])", lambda _: rng.choice(gaps), text)  # noqa: B023
        assert "asm" not in cxx(text) and cxx(respelled) == cxx(text), respelled


@pytest.mark.parametrize(
    "shape",
    [
        ("", "{", "", "}"),
        ("", "/* ", "", ""),
        ("@", " ", "", ""),
        ("", ".reg .b32 t<99>;", "", ""),
        ("", "{ A: bra A; }", "", ""),
        ("", "A: ", "", ""),
        ("A: ", "@p bra A;", "", ""),
        ("mov.u32 %0, ", "(", "1", ")"),
        ("mov.u32 %0, ", "1", "x", ""),
        ("ld", ".global", ".u32 %0, [%4]", ""),
    ],
    ids=str,
)
def test_long_and_deep_statements(shape):
    translated(statement(repeated(*shape, size=20_000)))


def test_unusual_but_valid_statements():
    kernels = ow.Module(r"""
    __global__ void unusual(float* x, int* n) {
        asm volatile("prefetchu.L1 [%0];" :: "l"(x));
        asm("add .s32 %0, %1, %2;" : "=r"(n[0]) : "r"(40), "r"(2));
        asm("\x6dov.u32\040%0, 010;" : "=r"(n[1]));
        asm("mov.f32 %0, 0d7ff0000000000000;" : "=f"(x[0]));
        asm("max.NaN.f32 %0, %1, +2.5;" : "=f"(x[1]) : "f"(1.f));
    }
    __global__ void leave() { asm("ret;"); }""")
    kernels.compile("unusual", arch="sm_80")
    kernels.unusual[1, 1](x := torch.zeros(2), n := torch.zeros(2, dtype=torch.int32))
    assert (x.tolist(), n.tolist()) == ([torch.inf, 2.5], [42, 8])
    assert "instruction ret cannot run" in translated('asm("ret;");')


@pytest.mark.parametrize("text", ["pause", "jmp .L1", "call .Lend", "mov %1, %0", "rep; nop", "1: dec %0", "dmb ish"])
def test_assembly_for_the_host_is_left_alone(text):
    assert text in translated(f'asm("{text}" : "=r"(a), "=d"(b));')


def test_a_statement_that_reaches_the_assembler_fails_at_its_line(tmp_path):
    (path := tmp_path / "k.cu").write_text('__global__ void k(int* x) {\n\n asm("bogus %0, 1;" : "=r"(*x)); }')
    with pytest.raises(ow.CompileError, match=rf"^{path}:3: error: "):
        ow.Module(path).compile("k")


def build_all_that_build(statements, path):
    """Each is a line of one kernel. Drops those that the compiler rejects, and returns the kernel and the others."""
    while True:
        lines = (f"if (which == {i}) {text}" for i, text in enumerate(statements))
        path.write_text(KERNEL.format("\n".join(lines)))
        launch = ow.Module(path).run[1, 32]
        try:
            launch(torch.zeros(1024, dtype=torch.int8), -1)
        except ow.CompileError as error:
            first = re.match(rf"{path}:(\d+): error", str(error))
            assert first and 0 <= int(first[1]) - 2 < len(statements), error
            log = Path(str(error).rpartition("The full log is in ")[2]).read_text()
            named = {int(line) - 2 for line in re.findall(rf"{path}:(\d+):\d+: +(?:error|required)", log)}
            statements = [text for i, text in enumerate(statements) if i not in {int(first[1]) - 2, *named}]
        else:
            return launch, statements


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 4))])
def test_accepted_statements_build_and_run_or_name_their_line(seed, tmp_path):
    rng, accepted = random.Random(seed), []
    while len(accepted) < (150 if seed else 25):
        text = statement(rng.choice([mutated, from_the_table])(rng))
        if "refuse(" not in translated(text) and "bra" not in text:  # a loop may rightly never end
            accepted.append(text)
    with ow.checked():
        launch, built = build_all_that_build(accepted, tmp_path / "fuzzed.cu")
        assert len(built) > len(accepted) / 2
        for which in range(len(built)):
            with contextlib.suppress(ow.KernelError):
                launch(torch.zeros(1024, dtype=torch.int8), which)
