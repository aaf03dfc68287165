"""Seeded signatures, keywords, kernel parameters and arguments. Each gives a result or one of our own errors."""

import collections
import contextlib
import ctypes
import random
import re

import numpy as np
import pytest
import torch

import opweld as ow

from ..dispatch.test_fuzz import mutated
from ..source.test_fuzz import hang_guard
from . import test_parameters as parameters

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = ["T", "T", "T", "acc(T)", "O", "float32", "int64", "float8_e4m3fn", "float8_e5m2", "bool"]
SCALARS = ["int k", "int k = 2", "int? j", "int? j = None", "float? cap = None", "float? cap = 1", "bool? flip = None"]
SCALARS += ["bool flag = True", "dtype O", "dtype O = float16", "dtype T = float32", "Generator? generator = None"]
# Names that mean something to Python, C++, torch's schemas or opweld, or that another name implies.
NAMES = "torch self device List dtype Generator multiprocessors xs_len xs_max_numel x_stride0 min next_pow2 sizeof acc"
NAMES += " Tensor None if else inf float32 int64 needs grad_out out_numel trials BLOCK N T x k generator default"
CYCLE: list = []
CYCLE.append(CYCLE)
JUNK = [None, ..., True, 0, -1, 1.5, 2**62, 2**64, -(2**63), 10**400, float("nan"), float("inf"), 1j, "", "N", b"1"]
JUNK += [[], (), {}, {1: 2}, {"x": None}, [None], [[]], (1, 2), [0.5], range(3), {3}, CYCLE, object(), len, np.int8(1)]
JUNK += [np.ones(2), np.array("a"), torch.int8, torch.float32, torch.Generator(), torch.device("cpu"), ctypes.c_int(1)]
ODD_TENSORS = [torch.ones(()), torch.ones(2), torch.ones(0, 2), torch.ones(2, 2).int(), torch.ones(2, device="meta")]
ODD_TENSORS += [torch.ones(2).to_sparse(), torch.ones(1).expand(2), torch.ones([1] * 20), torch.ones(2).cfloat().conj()]
ODD_TENSORS += [torch.ones(2, requires_grad=True), ow.Ragged.from_list([[1.0], []])]


def junk(rng):
    value = rng.choice(rng.choice([JUNK, ODD_TENSORS]))
    return rng.choice([value, value, value, [value], (torch.ones(2), value)])


def expression(rng, names, depth=2):
    if not depth or rng.random() < 0.4:
        return rng.choice([*names, *names, "0", "1", "2", "3", *(["9" * 18] if rng.random() < 0.2 else [])])
    forms = ["{} + {}", "{} - {}", "{} * {}", "{} // {}", "{} % {}", "cdiv({}, {})", "min({}, {})", "max({}, {})"]
    forms += ["next_pow2({})", "{} if {} > {} else 1", "1 if not {} or {} else {}"]
    return f"({rng.choice(forms).format(*(expression(rng, names, depth - 1) for _ in range(3)))})"


def tensor_type(rng, dtypes, dims):
    chosen = rng.choices(dims, k=rng.choice([0, 1, 1, 2, 2]))
    return f"{rng.choice(dtypes)}[{', '.join(dict.fromkeys(chosen))}]"


def definition(rng):
    """The text of a signature after its name, and keywords. Most are valid."""
    dims = ["N", "N", "M", "...", "...", "2", "2 * N", "N + M", "3 * M + 1", "4 - N"]
    arguments = [f"{tensor_type(rng, DTYPES[:3], dims)}{rng.choice(['', '', '', '?', '!'])} x"]
    arguments += [f"List[{tensor_type(rng, DTYPES, dims)}]{rng.choice(['', '!'])} {name}" for name in ("xs", "ys")]
    arguments += [f"{tensor_type(rng, DTYPES, dims)}{rng.choice(['', '?'])} y"]
    arguments = [each for each in arguments if rng.random() < (0.8 if each.endswith(" x") else 0.35)]
    arguments += sorted({text.split()[1]: text for text in rng.sample(SCALARS, 3)}.values(), key=lambda s: "=" in s)
    words = set(re.findall(r"\w+|\.\.\.", " ".join(arguments)))
    names = [name for name in ("N", "M", "k") if name in words] + (["xs_len", "xs_max_numel"] if "xs" in words else [])
    dtypes = [dtype for dtype in DTYPES if dtype.strip("ac()") in words or len(dtype) > 6]
    sizes = [*names, "2", *(f"{name} + 1" for name in names), *words & {"..."}]
    results = [f"{tensor_type(rng, dtypes, sizes)} {name}{rng.choice(['', ' = 1'])}" for name in ("out", "more")]
    text = f"({', '.join(arguments)}) -> ({', '.join(results[: rng.randint(0, 2)])})"

    settings = {"types": {"O": ["float16", "float8_e5m2"]}} if "O" in words else {}
    if rng.random() < 0.25:
        settings |= {"tune": {"BLOCK": rng.choice([(1, 2), (2, 0), (0, 1), (True, False), (2**62, 4), (-1,)])}}
        settings |= {"block": "BLOCK", "autotune": rng.random() < 0.3}
        names.append("BLOCK")
    launch = [*names, "multiprocessors", *(["x_numel"] if "x" in words else [])]
    offered = {
        "grid": expression(rng, launch),
        "shared": expression(rng, launch),
        "scratch": f"{tensor_type(rng, dtypes, [*sizes, expression(rng, launch)])} spare{rng.choice(['', ' = 0'])}",
        "requires": f"{expression(rng, [*names, *sorted(words & {'j', 'cap'})])} != 2",
        "batch": rng.choice(sorted(words & {"N", "M", "..."}) or ["B"]),
    }
    settings |= {key: value for key, value in offered.items() if rng.random() < 0.25}
    return text, settings


def spoiled(rng, text, settings):
    """With a mutation, a name that has another meaning, or a keyword's value of any type."""
    texts = {key: value for key, value in settings.items() if isinstance(value, str)} | {"text": text}
    how = rng.random()
    if how < 0.15:
        key = rng.choice(sorted(texts))
        texts[key] = mutated(rng, texts[key])
    elif how < 0.35:
        old, new = rng.choice("x xs y N M k j cap O out spare generator BLOCK".split()), rng.choice(NAMES.split())  # noqa: SIM905
        texts = {key: re.sub(rf"\b{old}(?=\b|_)", new, value) for key, value in texts.items()}
        for key in {"tune", "types"} & settings.keys():
            settings[key] = {new if name == old else name: values for name, values in settings[key].items()}
    elif how < 0.45:
        value = junk(rng)
        key = rng.choice(["scratch", "tune", "batch", "types", "grid", "shared", "cluster", "requires", "variants"])
        texts[key] = rng.choice([value, {"BLOCK": value}, {"T": value}, {rng.choice(JUNK[:16]): [1]}])
    return texts.pop("text"), settings | texts


def arguments_for(rng, signature):
    """Mostly ones that fit."""
    values = collections.defaultdict(lambda: rng.choice([0, 1, 2, 2]))
    ellipsis = [2] * rng.randint(0, 2)

    def tensor(item):
        shape = [min(abs(dim.evaluate(values) or 0), 7) for dim in item.dims]
        shape[item.ellipsis or 0 : item.ellipsis or 0] = [] if item.ellipsis is None else ellipsis
        dtype = item.resolve({name: dtypes[0] for name, dtypes in signature.types.items()})
        return torch.zeros(shape, dtype=getattr(torch, dtype))

    def fitting(item):
        if item.optional and rng.random() < 0.4:
            return None
        if item.kind in ("tensor", "ragged", "list"):
            return [tensor(item) for _ in range(values["xs_len"])] if item.kind == "list" else tensor(item)
        if item.kind == "dtype":
            return getattr(torch, signature.types[item.name][0])
        return {"int": values[item.name], "float": 0.5, "bool": True, "generator": torch.Generator()}[item.kind]

    items = [item for item in signature.arguments if item.kind != "offsets"]
    return [fitting(item) for item in items[: len(items) - signature.takes_device]]


@contextlib.contextmanager
def only_our_errors(name, case):
    """Gives a list, which gains the error."""
    errors = []
    try:
        with hang_guard(str(case)):
            yield errors
    except Exception as error:
        errors.append(error)
        is_of_an_argument = isinstance(error, TypeError | ValueError) and str(error).startswith(name)
        is_too_large = re.search("can't allocate memory|size calculation overflowed", str(error))
        if not (isinstance(error, ow.Error) or is_of_an_argument or is_too_large):
            raise AssertionError(case) from error


def shapes(results):
    listed = [] if results is None else results if isinstance(results, tuple) else [results]
    return [(result.shape, result.dtype) for result in listed]


def each_tensor(change, given):
    return torch.utils._pytree.tree_map_only(torch.Tensor, change, given)


def outcome(seed):
    rng = random.Random(seed)
    text, settings = case = spoiled(rng, *definition(rng))
    with only_our_errors("fuzz::forms", case) as errors:
        op = ow.op(f"fuzz::forms{text}", "__global__ void forms() {}", **settings)
    if errors:
        return "refused"
    signature = op._definition.signature
    given = arguments_for(rng, signature)
    for at in rng.sample(range(len(given)), min(len(given), 3)):
        wrong = [*given[:at], junk(rng), *given[at + 1 :]]
        with only_our_errors("fuzz::forms", (case, wrong)):
            op(*wrong)
    with only_our_errors("fuzz::forms", (case, given)) as errors:
        expected = shapes(op(*given))
    if errors:
        return "mismatch"

    # The runtime has decided the shapes. Python's own arithmetic and a replayed host side must agree with it.
    if not signature.takes_device and any(isinstance(value, torch.Tensor) for value in given):
        assert shapes(op(*each_tensor(lambda x: x.to("meta"), given))) == expected, (case, given)
    if signature.batch and expected and not signature.is_random and isinstance(given[0], torch.Tensor):
        with only_our_errors("fuzz::forms", (case, given)):
            batched = torch.vmap(lambda x: op(x, *given[1:]))(torch.stack([given[0]] * 3))
            assert shapes(batched) == [((3, *shape), dtype) for shape, dtype in expected]
    with only_our_errors("fuzz::forms", (case, given)):
        define = ow.op(f"fuzz::forms{re.sub(' = 1(?=[,)][^-]*$)', '', text)}", types=settings.get("types"), replay=True)
        replayed = define(lambda: tuple(torch.zeros(shape, dtype=dtype) for shape, dtype in expected))
        assert shapes(replayed(*given)) == shapes(replayed(*given)) == expected
    return "ran"


@pytest.mark.parametrize("cases", [200, pytest.param(10_000, marks=pytest.mark.long)])
def test_any_definition_and_any_arguments(cases, monkeypatch):
    monkeypatch.setenv("OPWELD_TUNE_TRIALS", "2")
    seen = collections.Counter(map(outcome, range(cases)))
    assert min(seen[kind] for kind in ("refused", "mismatch", "ran")) > cases / 30, seen


def spoiled_value(rng, value):
    """With junk in place of the whole, or of one part."""
    if isinstance(value, dict | list | tuple) and value and rng.random() < 0.85:
        changed = dict(value) if isinstance(value, dict) else list(value)
        at = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        changed[at] = spoiled_value(rng, value[at])
        return changed
    return junk(rng)


TUNED = ow.Module(
    "struct Camera { float turn[2][3]; }; __global__ void aim(Camera camera, float* out) {}",
    tune={"BLOCK": (1, 2)},
    autotune=False,
)


def launch_with_junk(seed):
    rng, x = random.Random(seed), torch.ones(6)
    # A launch with no blocks checks its arguments, and touches no memory.
    name, call, given = rng.choice(
        [
            ("work", parameters.kernels.work[0, 1], [parameters.job(x, x), (0, 0), (0.0, 0.0)]),
            ("aim", parameters.kernels.aim[0, 1], [{"turn": [[1, 2, 3], [4, 5, 6]]}, x]),
            ("corner", parameters.kernels.corner[0, 1], [x.view(2, 3), 3, x]),
            ("aim", TUNED.aim[0, "BLOCK"], [{"turn": [[1, 2, 3], [4, 5, 6]]}, x]),
            ("forms::look", parameters.look, [torch.ones(1, 2, 3), torch.ones(1, 2, 3), None]),
        ]
    )
    at = rng.randrange(len(given))
    given[at] = spoiled_value(rng, given[at])
    with only_our_errors(name, (name, given)):
        call(*given)


@pytest.mark.parametrize("cases", [300, pytest.param(20_000, marks=pytest.mark.long)])
def test_any_values_for_structs_and_strides(cases):
    for seed in range(cases):
        launch_with_junk(seed)


SIGNATURE = "fuzz::bound(float32[N, 2] x, List[float32[...]] xs, float? a, Generator? generator) -> float32[N] out"
FIELDS = {
    "x": ["const float* x", "ow::Tensor<const float, 2> x", "const uint2* x"],
    "xs": ["ow::TensorList<const float> xs"],
    "a": ["ow::Optional<float> a"],
    "generator": ["ow::Random generator"],
    "out": ["float* out", "float* __restrict__ out"],
    "spare": ["int* spare"],
    "x_stride0": ["int x_stride0", "int64_t x_stride0"],
    "x_stride1": ["short x_stride1"],
    "xs_len": ["unsigned xs_len"],
    "N": ["int N", "const long N"],
}
WRONG_FIELDS = ["int {}", "float* {}", "int {}[2]", "int& {}", "bool {}", "double {}", "float2 {}", "ow::Random {}"]
WRONG_FIELDS += ["ow::Optional<int> {}", "ow::TensorList<int> {}", "__nv_fp8_e4m3 {}", "int {} : 3", "void** {}"]
WRONG_FIELDS += ["private: int {}", "static int {}", "Inner {}", "Outer* {}", "union {{ int {}; }}", "int {}_stride9"]


def source_with_structs(rng):
    declared = [
        rng.choice(WRONG_FIELDS).format(name) if rng.random() < 0.12 else rng.choice(FIELDS[name])
        for name in rng.sample(sorted(FIELDS), 7)
    ]
    inner, outer = ("".join(f"{field}; " for field in fields) for fields in (declared[:2], declared[2:5]))
    nested = rng.choice(["struct Outer { Inner inner; %s};", "struct Outer : Inner { %s};"]) % outer
    taken = rng.choice(["Outer p", "const Outer p", "const __grid_constant__ Outer p", "const Outer& p", "Outer"])
    return f"struct Inner {{ {inner}}};\n{nested}\n__global__ void bound({taken}, {', '.join(declared[5:])}) {{}}"


def bind_structs(seed, builds):
    """Returns whether it gave no error."""
    rng = random.Random(seed)
    source = source_with_structs(rng)
    source = source if builds else mutated(rng, source)
    with only_our_errors("fuzz::bound", source) as errors:
        op = ow.op(SIGNATURE, source, scratch="int32[N] spare", grid=1)
        if builds:
            op(torch.ones(3, 4)[:, ::2], [torch.ones(2)], None, None)
    for error in errors:
        assert not isinstance(error, ow.CompileError) or re.match(r"<source given at .*>:\d: |.*NUL", str(error)), (
            source
        )
    return not errors


@pytest.mark.parametrize(("read", "built"), [(60, 1), pytest.param(3000, 40, marks=pytest.mark.long)])
def test_any_struct_parameters(read, built):
    # In this order, as redefining an op that has run builds it at once.
    assert any([bind_structs(seed, builds=False) for seed in range(read)])  # noqa: C419
    assert sum(bind_structs(seed, builds=True) for seed in range(built)) >= built // 4
