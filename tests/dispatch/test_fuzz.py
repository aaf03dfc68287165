"""Mutated signatures and settings, from the parser to a call. Any outcome but a result or our own error is a fault."""

import collections
import random
import re

import pytest
import torch

import opweld as ow

SIGNATURES = [
    "fuzz::f(T[B, *N, ...] x, int32[cdiv(B, 2)]?! i, int k = 3) -> (acc(T)[B, *N] y = 0, int64[k] z)",
    "fuzz::f(T[..., D] x, T[D]? bias = None, float r = 0.5, bool b = True) -> T[..., min(D, 4)] out",
    "fuzz::f(float32[N, 3]! x, bool[N * 2 - 1] mask, int k) -> ()",
    "fuzz::f(int k, int j = -2) -> (uint8[k % j + 2, x_numel] x = 255, complex64[] y)",
    "fuzz::f(int k, int j = 2) -> (uint8[k // j, max(k, 1)] x = 255, complex64[] y)",
    "fuzz::f(float16[B, *N] x, float16[B, *N, 2]? w = None) -> (float16[?K, 2] found, int8[B, *?P] rows)",
]
SETTINGS = {
    "requires": ["0 < k <= 9 and not (k % 2 == 0 or k > 1e3)", "x_numel >= 0"],
    "threads": ["cdiv(x_numel, 4) * sizeof(float)"],
    "grid": ["max(k, 1) - 1", "min(x_numel, 2)"],
    "shared": ["sizeof(acc(T)) * 32"],
}
WORDS = sorted({word for text in SIGNATURES for word in re.findall(r"\w+|\.\.\.|::|->|\S", text)})
WORDS += ["", "", "inf", "1e999", "9" * 19, "9" * 18, "0", "-0.0", ".", "sizeof", "device", "needs", "self", "lambda"]
WORDS += ["\n", "\0", "é", "٣", "\udc80", "'", '"', "{x}", "#", "\\", "(" * 40, "x_offsets", "Tensor", "str", "-" * 99]


def mutated(rng, text):
    words = re.findall(r"\w+|\.\.\.|::|->|//|[<>=]=|\S", text)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        at = rng.randrange(len(words) + 1)
        alike = [word for word in WORDS if word[:1].isalnum() == "".join(words[at : at + 1])[:1].isalnum()]
        words[at : at + rng.choice([0, 1, 1, 1, 2])] = rng.choice(
            [[rng.choice(WORDS)], [rng.choice(alike)], [rng.choice(alike)], words[at : at + 3] * 2]
        )
    return " ".join(words)


def argument(rng, item, size):
    if item.kind in ("int", "float", "bool"):
        return {"int": rng.choice([size, 3, 0, -1]), "float": 0.25, "bool": False}[item.kind]
    shape = [int(dim.text) % 7 if dim.text.isdigit() else size for dim in item.dims]
    values = torch.zeros(shape, dtype=getattr(torch, item.dtype, torch.float32))
    if item.optional and rng.random() < 0.5:
        return None
    return ow.Ragged.from_counts(values, [1] * len(values)) if item.offsets else values


def outcome(rng):
    text = mutated(rng, rng.choice(SIGNATURES)[7:])
    settings = {key: mutated(rng, rng.choice(texts)) for key, texts in SETTINGS.items() if rng.random() < 0.1}
    try:
        op = ow.op(f"fuzz::f {text}", "__global__ void f() {}", **settings)
    except ow.SignatureError:
        return "refused"
    signature, size = op._definition.signature, rng.choice([0, 1, 2])
    items = [item for item in signature.arguments if not getattr(item, "is_offsets", False)]
    given = [argument(rng, item, size) for item in items[: len(items) - signature.takes_device]]
    try:
        op(*given)
    except (TypeError, ValueError, RuntimeError) as error:
        assert str(error).startswith("fuzz::f") or "can't allocate memory" in str(error), (text, settings)
        return "mismatch"
    return "ran"


@pytest.mark.parametrize("cases", [1500, pytest.param(150_000, marks=pytest.mark.long)])
def test_any_text_gives_an_op_or_our_error(cases):
    seen = collections.Counter(outcome(random.Random(seed)) for seed in range(cases))
    assert min(seen[kind] for kind in ("refused", "mismatch", "ran")) > cases / 50, seen
