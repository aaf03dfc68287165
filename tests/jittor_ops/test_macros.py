import random

import pytest

from opweld.frontends.jittor import arithmetic, macros


def expanded(text, **names):
    names |= {"x_dim": "2", "x_type": "float32", "x_stride1": "1", "N": "3"}
    return " ".join(" ".join(line.text for line in macros.expand(text, 1, names)).split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@x(i,f(a,b))", "x_p[(i)*x_stride0+(f(a,b))*x_stride1]"),
        ("@for(i, 0, N, a@i@@_b@{i*2};)", "a0_b0; a1_b2; a2_b4;"),
        ("@for(i, N-1, -1, -1, @i, )", "2, 1, 0,"),
        ("@for(i, 0, 2, @(f(@i),))", "f(0), f(1),"),
        ("@for(i, 0, 2, @for(i, 0, @i, in)@i)", "0 in1"),
        ("@if(N > 2 && x_dim == 2, yes, no) @if(!N, never)", "yes"),
        ("@if(@strcmp(@x_type,float32)==0, same, other)", "same"),
        ("@define(M, @{N + 1}) @M @is_def(M) @is_def(K)", "#define M 4 4 1 0"),
        ("// @nothing\n/* @for( */ '@' \"a@b.c @N (\"", "'@' \"a@b.c 3 (\""),
        ('@if(1, f("),"))', 'f("),")'),
    ],
)
def test_expansions(text, expected):
    assert expanded(text) == expected


def test_lines_keep_their_numbers():
    lines = macros.expand("a /*\n*/\n@for(i, 0, 2,\nb@i\n)\n#define c \\\n  d\ne", 10, {})
    assert [(n, text.strip()) for n, text in lines] == [
        (10, "a"),
        (13, "b0"),
        (13, "b1"),
        (15, "#define c \\\n  d"),
        (17, "e"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@for(i, 0, -1, a)", "does not meet"),
        ("@for(i, 0, 9, 0, a)", "does not meet"),
        ("@for(i, 0, 999, @for(j, 0, 999, @for(k, 0, 999,)))", "more than"),
        ("@define(A, aa) @for(i, 0, 99, @define(A, @A@A))", "more than"),
        ("@(" * 5000 + ")" * 5000, "nested"),
        ("@{" + "(" * 900 + "1" + ")" * 900 + "}", "nested"),
        ("@define(A, A) @{A}", "stands for itself"),
        ("@define(A0, 1) @for(i, 0, 15, @define(A@{i+1}, A@i+A@i+A@i+A@i)) @{A15}", "more than"),
        ("@{1 << 9999}", "no value"),
        ("@{1 / 0}", "no value"),
        ("@{9999999999 * 9999999999}", "64 bits"),
        ("@{__import__('os')}", "not an integer"),
        ("@{2 ** 3}", "not an integer"),
        ("@x(1", "never closed"),
        ("@alias(a, in7)", "'in7' is not"),
        ("@PRECALK", "not defined"),
    ],
    ids=lambda value: value[:24],
)
def test_expansion_is_bounded_and_says_why(text, message):
    with pytest.raises(macros.MacroError, match=message):
        expanded(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-7 / 2", -3),
        ("-7 % 2", -1),
        ("10 - 3 - 2", 5),
        ("1 + 2 * 3 << 1", 14),
        ("1 | 2 == 2", 1),
        ("3 > 2 > 1", 0),
        ("0 ? 1 : 0 ? 2 : ~0x10", -17),
    ],
)
def test_arithmetic_is_that_of_c(text, value):
    assert arithmetic.evaluate(text, {}, lambda _: None) == value


def test_any_text_expands_or_gets_an_error_within_it():
    rng = random.Random(0)
    atoms = [*"@(){},\n\"'\\#/*-?: é²٣03iNx", "@@", "//", "/*", "*/", 'R"(', "999", "@i", "@N", "<<", "#define "]
    calls = "@for(i,0, @for( @if( @define(i, @define(x_dim, @alias(i, @x( @strcmp( @is_def( @(".split()  # noqa: SIM905

    def text(depth):
        if depth > 4 or rng.random() < 0.5:
            return "".join(rng.choices(atoms if rng.random() < 0.3 else "0123Nx", k=rng.choice((1, 1, 1, 4))))
        return rng.choice(calls) + ",".join(text(depth + 1) for _ in range(rng.randint(1, 3))) + ")" + text(depth + 1)

    outcomes = {"expanded": 0, "refused": 0}
    for _ in range(5000):
        source = text(0) + text(0)
        try:
            numbers = [line.number for line in macros.expand(source, 1, {"x_dim": "2", "N": "3"})]
            outcomes["expanded"] += 1
        except macros.MacroError as error:
            numbers = [error.line]
            outcomes["refused"] += 1
        assert all(1 <= number <= source.count("\n") + 1 for number in numbers), source
    assert min(outcomes.values()) > 500
