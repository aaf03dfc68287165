"""Seeded fuzzing: whatever a file holds, the outcome is a registry or a SignatureError."""

import collections
import copy
import random
import re
from pathlib import Path

import pytest
import torch
import yaml

import opweld as ow
from opweld.frontends.registry import install

HERE = Path(__file__).parent
SAMPLES = [yaml.safe_load((HERE / name).read_text()) for name in ("kernels.yaml", "npu.yaml", "format1/ops.yaml")]

WORDS = [*"()[]{},.:*&!?=-#'\"|>\\ \n\t\0é😀²", "\n  ", "\n- ", "- func: ", "<<: ", "npu: aclnnF", "backward: "]
WORDS += r"""
    :: -> ... (a!) (a) [] [2] ~ 0 -1 1e999 nan None True Tensor Tensor? int Scalar str self out from _x T U device
    default __init__ &a *a *id001 !!int "\ud800" "\0" --- %YAML grad needs x_numel aten:: 0x10
""".split()  # noqa: SIM905
WORDS += ["9" * 19, "9" * 5000, "(" * 500, "[" * 500, "-" * 3000, "a" * 300, "1+" * 1500 + "1"]
KEYS = """
    func source cpu npu backward signature variants entry threads grid block shared requires types defines
    include_dirs flags cpu_flags gen_opapi tags exec structured_inherit size dtype out custom supported autograd
    opweld_format << T C
""".split()  # noqa: SIM905


def sample(rng):
    """A few entries of one file, with those that they name. Its backend is never the CPU, whose kernels we need."""
    whole = copy.deepcopy(rng.choice(SAMPLES))
    entries = [entry for held in whole.values() if isinstance(held, list) for entry in held if isinstance(entry, dict)]
    kept = rng.sample(entries, rng.choice((1, 2, 3)))
    named = re.findall(r"(?:backward|structured_inherit)': '([\w.]+)", str(kept))
    kept += [entry for entry in entries if entry["func"].partition("(")[0] in named]
    return {
        section: [entry for entry in held if entry in kept] if isinstance(held, list) else held
        for section, held in whole.items()
        if not isinstance(held, list) or any(entry in kept for entry in held)
    }


def dumped(tree, rng):
    """Values that occur twice come out as anchors and aliases."""
    style = rng.choice((False, False, None, True))
    return yaml.dump(tree, Dumper=getattr(yaml, "CDumper", yaml.Dumper), default_flow_style=style, sort_keys=False)


def respelt(text, rng):
    parts = text.splitlines(keepends=True) if rng.random() < 0.3 else re.findall(r"\w+|\s+|.", text)
    at = rng.randrange(len(parts) + 1)
    parts[at : at + rng.choice((0, 1, 1))] = rng.choice(([], [rng.choice(WORDS)], rng.choices(parts or [""])))
    return "".join(parts)


def mutated_text(rng):
    text = dumped(sample(rng), rng)
    for _ in range(rng.choice((1, 1, 2, 4))):
        text = respelt(text, rng)
    data = text.encode(rng.choice(("utf-8",) * 8 + ("utf-16", "utf-16-be", "utf-32", "gb18030")))
    return data[: rng.randrange(len(data) or 1)] + rng.randbytes(3) if rng.random() < 0.1 else data


def places(tree):
    for key, value in list(tree.items() if isinstance(tree, dict) else enumerate(tree)):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


def mutated_tree(rng):
    tree = sample(rng)
    found = list(places(tree))
    values = [owner[key] for owner, key in found]
    for owner, key in rng.sample(found, min(len(found), rng.choice((1, 1, 2, 3)))):
        value = nested = bomb = owner[key]
        for _ in range(rng.choice((1, 2, 3, 6, 28, 40))):
            nested, bomb = rng.choice(([nested], {rng.choice(KEYS): nested})), [bomb] * 8
        word = rng.choice(WORDS)
        wrong = rng.choice((None, True, 0, -1, 2**64, 10**400, float("nan"), "", [], {}, [None], {word: None}, word))
        other = rng.choice((wrong, wrong, rng.choice(values), rng.choice(values), nested, bomb))
        if isinstance(value, str) and rng.random() < 0.6:
            owner[key] = respelt(value, rng)
        elif isinstance(owner, dict) and rng.random() < 0.5:
            owner[rng.choice(KEYS)] = other
        else:
            owner[key] = other
    return dumped(tree, rng).encode()


TYPES = """
    Tensor Tensor Tensor Tensor Tensor? Tensor(a!) Tensor(b!)? Tensor(a) Tensor(!) Tensor! Tensor[] Tensor?[] Tensor[]?
    Tensor(c!)[] int SymInt float bool Scalar int? float? bool? Scalar? int[] int[2] SymInt[]? float[] bool[3] Scalar[]
    int[][] int?[] ScalarType ScalarType? ScalarType[] str str? str[] Device Device? Layout MemoryFormat? Generator?
    complex SymBool Any Dimname (int,int) Dict(str,int)
""".split()  # noqa: SIM905
NAMES = "x self out other k result device grad from _x T N x_numel out0 needs lambda from_ x_length".split()  # noqa: SIM905
DEFAULTS = ["None", "1", "-2", "0.5", "1e400", "inf", "True", "[]", "[1,2]", "'a'", "float", "Mean", "1j", "9" * 20]
RESULTS = ["()", "Tensor(a!)", "(Tensor, Tensor)", "(Tensor x, Tensor x)", "Tensor from", "Tensor[]"]
RESULTS += ["(Tensor(a!), Tensor grad_x)", "(Tensor grad_self, Tensor _y)", "int", "Tensor?"]
IMPLEMENTATIONS = [{}, {"npu": "aclnnF"}, {"npu": "aclnnF, x, 1, nullptr"}, {"source": "kernels.cu", "entry": "idle"}]
IMPLEMENTATIONS += [
    {"source": "kernels.cu", "entry": "idle", "threads": 1, "npu": "aclnnF"},
    {"npu": "aclnnF", "signature": "(T[N] x) -> T[N] y"},
    {"npu": "aclnnF", "signature": "(int k) -> float32[k] y"},
    {"npu": "aclnnF", "signature": "(T[N] x, int8[M] k) -> T[M] y"},
    {"gen_opapi": {"y": {"size": "{x.size(1), k}", "dtype": "x"}, "exec": "aclnnF"}},
    {"gen_opapi": {"out": {"size": "x", "dtype": "x[0]"}, "exec": "aclnnF"}},
    {"gen_opapi": {"out": {"size": "k", "dtype": "at::kInt"}, "exec": "aclnnF, x"}},
]


def generated_schemas(rng):
    def mostly(usual, others):
        return rng.choice(others if rng.random() < 0.15 else usual)

    def entry(name):
        types = [mostly(["Tensor"], TYPES), mostly(["int", "int[]"], TYPES), *rng.choices(TYPES, k=rng.randrange(3))]
        parts = [
            f"{kind} {mostly([usual], NAMES)}" + f"={rng.choice(DEFAULTS)}" * (rng.random() < 0.05)
            for kind, usual in zip(types, ("x", "k", "other", "out"), strict=False)
        ]
        if rng.random() < 0.2:
            parts.insert(rng.randint(0, len(parts)), "*")
        func = f"{name}({', '.join(parts)}) -> {mostly(['Tensor'], RESULTS)}"
        return {"func": func, **rng.choice(IMPLEMENTATIONS), **mostly([{}], [{"backward": "g"}, {"backward": name}])}

    names = rng.choice((["f"], ["f"], ["f"], ["f", "g"], ["f.out", "f"], ["f.a", "f__a", "g"]))
    return dumped({"custom": [entry(name) for name in names]}, rng).encode()


def value_for(kind, rng):
    if inner := re.fullmatch(r"(Optional|List)\[(.*)\]", kind):
        values = [value_for(inner[2], rng) for _ in range(rng.choice((0, 1, 2, 2)))]
        return values if inner[1] == "List" else next(iter(values), None)
    if kind == "Tensor":
        return torch.empty(rng.choice(([3], [3], [3], [0], [2, 3], [])), device="meta")
    simple = {"ScalarType": torch.float32, "Device": "meta", "str": "a", "bool": True, "float": 0.5}
    simple |= {"Layout": torch.strided, "MemoryFormat": torch.contiguous_format, "Generator": None}
    return simple.get(kind, rng.choice((2, 2, 0, -1)))


def call_on_meta_tensors(op, rng):
    """No kernel is built, but the arguments are converted and the results are allocated."""
    for overload in [op.torch_op] if isinstance(op, ow.Op) else [getattr(op, name) for name in op.overloads()]:
        arguments = overload._schema.arguments
        if not any(str(argument.type) == "Tensor" for argument in arguments):
            continue
        values = [(argument, value_for(str(argument.real_type), rng)) for argument in arguments]
        try:
            overload(*[v for a, v in values if not a.kwarg_only], **{a.name: v for a, v in values if a.kwarg_only})
        except (TypeError, ValueError, RuntimeError) as error:
            assert overload.namespace in str(error) or "ops.yaml" in str(error), "the error names neither op nor file"
        else:
            yield "called"


@pytest.mark.parametrize("count", [150, pytest.param(10_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("make", [mutated_text, mutated_tree, generated_schemas])
def test_any_file_gives_a_registry_or_our_own_error(load, tmp_path, monkeypatch, make, count):
    monkeypatch.setattr(install, "method", lambda name, op: None)
    (tmp_path / "kernels.cu").write_text((HERE / "kernels.cu").read_text() + "__global__ void idle() {}")
    for name in ("kernel.cu", "kernel.cpp"):
        (tmp_path / name).write_text((HERE / "format1" / name).read_text())
    outcomes = collections.Counter()
    for seed in range(count):
        rng = random.Random(f"{count} {seed}")
        data = make(rng)
        try:
            try:
                registry = load(data, strict=False)
            except ow.SignatureError as error:
                assert str(error).startswith(f"{tmp_path / 'ops.yaml'}:")
                outcomes["refused"] += 1
                continue
            outcomes["problems" if registry.problems else "clean"] += 1
            assert all(problem.line > 0 and problem.reason for problem in registry.problems)
            for name in registry:
                outcomes.update(call_on_meta_tensors(registry[name], rng))
        except Exception as error:
            raise AssertionError(f"seed {seed}:\n{data.decode(errors='replace')[:3000]}") from error
    expected = ["problems", "clean", "called"] + ["refused"] * (make is not generated_schemas)
    assert all(outcomes[outcome] > count / 50 for outcome in expected), outcomes
