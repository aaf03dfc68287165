"""The runtime checks arguments in C++, and `Binding` does it again in Python. They must agree on every call."""

import collections
import random

import pytest
import torch

import opweld as ow
from opweld.pytorch.tensors import describe
from opweld.signature.binding import Binding

DTYPES = ["float32", "float16", "float64", "int32", "bool"]
DIMENSIONS = ["A", "B", "A", "B", "2", "k", "A + B", "A - B", "A * k", "A // k", "B % k", "cdiv(A, B)", "min(A, k)"]
CONDITIONS = [None] * 4 + ["A <= B", "k != 1 and r > 0", "not flag or A // k == 1", "x0_numel % 2 == 0", "A * r < 2"]


def tensor_type(rng, dimensions, dtypes):
    dims = [rng.choice(dimensions) for _ in range(rng.randrange(3))]
    if rng.random() < 0.3:
        dims.insert(rng.randint(0, len(dims)), "...")
    return rng.choice(dtypes), dims


def generated(rng):
    """The types of the tensor arguments, and an op with them that does nothing. None if the text is no signature."""
    inputs = [("T", ["A", "B"])] + [tensor_type(rng, DIMENSIONS, [*DTYPES, "T", "T", "acc(T)"]) for _ in range(2)]
    rng.shuffle(inputs)
    arguments = [f"{d}[{', '.join(dims)}]{rng.choice(['', '', '?'])} x{i}" for i, (d, dims) in enumerate(inputs)]
    dtype, dims = tensor_type(rng, [*DIMENSIONS, "x1_numel", "sizeof(T)"], ["int32", "T", "acc(T)"])
    text = f"agreement::f({', '.join(arguments)}, int k, float r, bool flag) -> {dtype}[{', '.join(dims)}] y"
    try:
        return inputs, ow.op(text, cpu="void f() {}", requires=rng.choice(CONDITIONS))
    except ow.SignatureError:
        return None


def arguments_for(rng, inputs):
    """Mostly right, with a chance of a mistake in each part."""
    names = {"A": rng.randrange(4), "B": rng.randrange(4), "k": rng.randint(-1, 3), "min": min}
    names["cdiv"] = lambda a, b: -(-a // b)
    usual, ellipsis = rng.choice(DTYPES[:4]), [rng.randrange(3) for _ in range(rng.randrange(3))]

    def size(dim):
        try:
            return max(0, eval(dim, names)) + (rng.random() < 0.04)
        except ZeroDivisionError:
            return 1

    def tensor(dtype, dims):
        shape = [each for dim in dims for each in (ellipsis if dim == "..." else [size(dim)])]
        dtype = {"T": usual, "acc(T)": "float32" if usual == "float16" else usual}.get(dtype, dtype)
        dtype = rng.choice(DTYPES) if rng.random() < 0.04 else dtype
        shape = shape[1:] if rng.random() < 0.03 else shape
        return None if rng.random() < 0.1 else torch.zeros(shape, dtype=getattr(torch, dtype))

    return [*(tensor(*each) for each in inputs), names["k"], rng.choice([-0.5, 0.5, 2]), rng.random() < 0.5]


def in_python(signature, arguments):
    try:
        binding = Binding(signature, [describe(value) for value in arguments])
        (result,) = signature.results
        return result.resolve(binding.dtypes), binding.shape(result)
    except (TypeError, ValueError):
        return None


def in_the_runtime(op, arguments):
    """Its own verdict: the shortcut declines a mismatch without asking Python why."""
    try:
        result = op._kernels._forward.shortcut(*arguments)
    except ValueError:  # a result's size has no value
        return None
    return None if result is NotImplemented else tuple(describe(result)[:2])


@pytest.mark.parametrize("signatures", [250, pytest.param(20_000, marks=pytest.mark.long)])
def test_the_runtime_and_python_agree(signatures):
    seen = collections.Counter()
    for seed in range(signatures):
        rng = random.Random(seed)
        if made := generated(rng):
            inputs, op = made
            for arguments in (arguments_for(rng, inputs) for _ in range(25)):
                expected = in_python(op._definition.signature, arguments)
                assert in_the_runtime(op, arguments) == expected, (op.signature, list(map(describe, arguments)))
                seen[expected is None] += 1
    assert min(seen[True], seen[False]) > 2 * signatures, seen
