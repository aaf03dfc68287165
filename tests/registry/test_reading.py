"""What a registry file may look like, and what is said about one that is wrong."""

import codecs
import re

import pytest
import torch
import yaml

import opweld as ow
from opweld.frontends.registry import document

KERNEL = "template <typename T> __global__ void f(const T* x, T* out) {}"
F = "- func: f(Tensor x) -> Tensor\n"
SMALL = """\
backend: NPU  # 后端类型
cpp_namespace: at_npu::native
supported:  # 已支持的算子
  - add.Tensor
  - func: abs
    op_api: False
autograd:
custom:  # 自定义算子
  - func: npu_cast(Tensor self, ScalarType dtype) -> Tensor
  - func: npu_cast(Tensor self, ScalarType dtype) -> Tensor
  - func: npu_pad(Tensor input, int[] paddings=[1,
      0]) -> Tensor
custom_autograd:
  - func: npu_conv(Tensor input, Tensor? bias, ...) -> Tensor
"""


def schemas(registry):
    return [str(registry[name].default._schema).split("::")[1] for name in registry]


@pytest.mark.parametrize(
    "data",
    [
        SMALL.encode(),
        SMALL.replace("\n", "\r\n").encode(),
        SMALL.replace("\n", "\r").encode(),
        SMALL.encode("utf-8-sig"),
        SMALL.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + SMALL.encode("utf-16-be"),
        SMALL.encode("utf-16-le"),
        SMALL.encode("utf-32"),
        SMALL.encode("gbk"),
        re.sub("#.*", "# café – naïve", SMALL).encode("cp1252"),
        SMALL.replace(": ", ":\u00a0").replace("  ", "\u3000\u00a0").encode(),
        (SMALL + "...\n---\n").encode(),
    ],
    ids=[
        "plain",
        "crlf",
        "cr",
        "bom",
        "utf16",
        "utf16be",
        "utf16_no_bom",
        "utf32",
        "gbk",
        "cp1252",
        "pasted",
        "markers",
    ],
)
def test_the_same_file_saved_another_way(load, data):
    registry = load(data, strict=False)
    assert schemas(registry) == [
        "npu_cast(Tensor self, ScalarType dtype) -> Tensor",
        "npu_pad(Tensor input, int[] paddings=[1, 0]) -> Tensor",
    ]
    assert [(problem.line, problem.name) for problem in registry.problems] == [(14, "npu_conv")]


def test_problems_warn_or_raise(tmp_path):
    path = tmp_path / "ops.yaml"
    path.write_text(SMALL, encoding="utf-8")
    with pytest.raises(ow.SignatureError, match=r"ops.yaml:14: npu_conv: the schema has a literal '\.\.\.'"):
        ow.load_registry(path, strict=True, namespace="r_strict")
    assert not hasattr(torch.ops.r_strict, "npu_cast")
    with pytest.warns(UserWarning, match="1 problem in the registry"):
        registry = ow.load_registry(str(path), namespace="r_strict")
    assert registry.npu_cast is torch.ops.r_strict.npu_cast
    assert "npu_pad" in registry and "npu_pad" in dir(registry)
    with pytest.raises(AttributeError, match=r"could not be declared.*literal"):
        _ = registry.npu_conv
    with pytest.raises(KeyError, match="Did you mean 'npu_pad'"):
        registry["npu_pads"]


@pytest.mark.parametrize(
    ("heading", "func", "namespace"),
    [
        ("backend: NPU", "r_a", "npu"),
        ("all_version: [v2.1]", "r_b", "npu"),
        ("", "r_c", "custom"),
        ("", "r_own::r_d", "r_own"),
    ],
)
def test_namespaces(tmp_path, heading, func, namespace):
    (tmp_path / "ops.yaml").write_text(f"{heading}\ncustom:\n- func: {func}(Tensor x) -> Tensor")
    registry = ow.load_registry(tmp_path / "ops.yaml")
    assert registry[func[-3:]] is getattr(getattr(torch.ops, namespace), func[-3:])


def test_no_attribute_hides_an_op_but_problems(load):
    assert [name for name in dir(load("custom:\n" + F)) if not name.startswith("_")] == ["f", "problems"]


def opapi(*lines):
    return "custom:\n" + F + "  gen_opapi:\n" + "".join(f"    {line}\n" for line in lines)


PROBLEMS = [
    ("costum:\n" + F, 1, "unknown section 'costum'. Did you mean 'custom'"),
    ("custom:\n  func: f(Tensor x) -> Tensor", 1, "must be a list"),
    ("custom:\n- fnuc: f(Tensor x) -> Tensor", 2, "Did you mean 'func'"),
    ("custom:\n- func: [1]", 2, "func: must be a name or a schema, found a list"),
    ("custom:\n- f", 2, "needs a whole schema"),
    ("custom:\n- func: f(Tensr x) -> Tensor", 2, "unknown type 'Tensr'. Did you mean 'Tensor'"),
    ("custom:\n- func: f(Tensor x -> Tensor", 2, "torch rejects the schema"),
    ("custom:\n- func: f(Tensor x，Tensor y) -> Tensor", 2, "holds '，'"),
    ("custom:\n- func: f(Tensor x, int x) -> Tensor", 2, "two arguments are named 'x'"),
    ("custom:\n- func: f(Tensor? x=1) -> Tensor", 2, "Tensor? x cannot have the default 1"),
    ("custom:\n- func: f(Layout x=99) -> Tensor", 2, "cannot have the default 99"),
    ("custom:\n- func: f(int[9999999999] x=1) -> Tensor", 2, "fixed length"),
    ("custom:\n- func: f(" + "(" * 2000 + ") -> Tensor", 2, "nested too deeply"),
    ("custom:\n- func: f.overloads(Tensor x) -> Tensor", 2, "torch already uses the name 'overloads'"),
    ("custom:\n- func: aten::f(Tensor x) -> Tensor", 2, "torch already uses the name aten::f"),
    ("custom:\n- func: f(flaot32[N] x) -> float32[N] y", 2, "Did you mean 'float32'"),
    ("custom:\n- func: f(T[N] x) -> T[?K] y\n  npu: aclnnF", 2, "needs a Python host side"),
    ("custom:\n" + F + "- func: f(Tensor y) -> Tensor", 3, "already declared at line 2"),
    ("custom:\n" + F + "- func: f.b(Tensor(a!) x) -> Tensor(a!)", 3, "cannot tell it from the overload at line 2"),
    ("custom:\n" + F + "  variant: method", 3, "unknown key 'variant'. Did you mean 'variants'"),
    ("custom:\n" + F + "  variants: function, metod", 3, "Did you mean 'method'"),
    ("custom:\n- func: f(int n) -> Tensor\n  variants: method", 3, "first argument must be a tensor"),
    ("custom:\n" + F + "  source: missing.cu", 3, "there is no file"),
    ("custom:\n" + F + "  source: .", 3, "there is no file"),
    ("custom:\n" + F + "  source:", 3, "source: must be text, found nothing"),
    ("custom:\n" + F + "  source: k.cu\n  entry: g", 2, "defines no function 'g'"),
    ("custom:\n" + F + "  source: k.cu\n  threads: __import__('os')", 2, "is not a function here"),
    ("custom:\n" + F + "  source: k.cu\n  defines: {'A B': 1}", 2, "A B"),
    ("custom:\n" + F + "  block: 32", 3, "block: needs source:"),
    ("custom:\n" + F + "  npu: AddCustom", 3, "a name such as 'aclnnAddCustom'"),
    ("custom:\n" + F + "  npu: aclnnF, x, outt", 3, "Did you mean 'out'"),
    ("custom:\n" + F + "  npu: aclnnF, x.sizes(), out", 3, "holds C++"),
    ("custom:\n" + F + "  npu: aclnnF\n  tags: nondeterministic_seeded", 4, "a random op"),
    ("custom:\n- func: f(Tensor x) -> int\n  npu: aclnnF", 2, "not int"),
    ("custom:\n- func: f(Tensor(a!) x) -> Scalar(a!)", 2, "stands for 'x' must be a Tensor"),
    ("custom:\n- func: f(Tensor(a) x) -> Tensor(a)\n  npu: aclnnF", 2, "not a view"),
    ("custom:\n- func: f(Tensor x, Generator? g) -> Tensor\n  npu: aclnnF", 2, "takes no Generator?"),
    ("custom:\n" + F + "  npu: aclnnF\n  signature: (T[N] y) -> T[N] out", 2, "unknown argument 'y'"),
    ("custom:\n" + F + "  npu: aclnnF\n  signature: (T[N]! x) -> T[N] out", 2, "does not fit Tensor"),
    ("custom:\n" + F + "  npu: aclnnF\n  signature: (T[N] x) -> ()", 2, "has 0 results"),
    ("custom:\n" + F + "  npu: aclnnF\n  signature: g(T[N] x) -> T[N] out", 4, "starts with its arguments"),
    (
        "custom:\n- func: f(Tensor x, int k=1) -> Tensor\n  npu: aclnnF\n  signature: (T[N] x, int k = 2) -> T[k] y",
        2,
        "only the schema's counts",
    ),
    ("custom:\n" + F + "  source: k.cu\n  defines: {A: []}", 4, "the define A must be text, found a list"),
    ("custom:\n" + F + "  npu: aclnnF\n  backward: ff", 4, "Did you mean 'f'"),
    ("custom:\n" + F + "  npu: aclnnF\n  backward: g\n- func: g(Tensor grad) -> Tensor", 4, "has no implementation"),
    (
        "custom:\n" + F + "  npu: aclnnF\n  backward: g\n- func: g(Tensor grad, Tensor xx) -> Tensor\n  npu: aclnnG",
        4,
        "unknown argument 'xx'. Did you mean 'x'",
    ),
    (
        "custom:\n" + F + "  npu: aclnnF\n  backward: g\n- func: g(Tensor grad) -> (Tensor, Tensor)\n  npu: aclnnG",
        4,
        "must be the gradients of x",
    ),
    (opapi("out:", "  size: infer(x)", "  dtype: x", "exec: aclnnF"), 5, "size: holds C++"),
    (opapi("out:", "  size: x", "  dtype: 'b ? at::kInt : at::kLong'", "exec: aclnnF"), 6, "dtype: holds C++"),
    (opapi("out: {size: xx, dtype: x}", "exec: aclnnF"), 4, "Did you mean 'x'"),
    (opapi("out: {size: x, dtpye: x}", "exec: aclnnF"), 4, "Did you mean 'dtype'"),
    (opapi("out: {size: x, dtype: x}", "exce: aclnnF"), 5, "Did you mean 'exec'"),
    (opapi("exec: aclnnF"), 2, "describes 0 new results"),
    (opapi("structured_inherit: f"), 3, "needs exec:"),
    ("supported:\n- add.Tensr", 2, "has no op aten::add.Tensr. Did you mean 'add.Tensor'"),
    ("supported:\n- func: abs\n  npu: aclnnAbs", 2, "needs backend:"),
    ("backend: CUDA\nsupported:\n- func: abs\n  npu: aclnnAbs", 3, "for the backend CUDA it needs source"),
    ("backend: NPU\nsupported:\n- func: abs\n  npu: aclnnAbs\n  backward: g", 5, "list the op under autograd:"),
    ("tocpu:\n- func: abs\n  npu: aclnnAbs", 2, "takes no implementation"),
]


@pytest.mark.parametrize(("text", "line", "reason"), PROBLEMS, ids=range(len(PROBLEMS)))
def test_a_problem_has_its_line_and_reason_and_stops_nothing_else(load, text, line, reason):
    registry = load(text + "\ncustom_autograd:\n- func: sound(Tensor x) -> Tensor", strict=False, k_cu=KERNEL)
    (problem,) = registry.problems
    assert problem.line == line
    assert reason in problem.reason
    assert "sound" in registry


def test_an_entry_with_a_problem_tells_it_when_called(load):
    registry = load("custom:\n" + F + "  source: k.cu\n  thread: 1", strict=False, k_cu=KERNEL)
    with pytest.raises(ow.Error, match=r"ops.yaml:4: f: unknown key 'thread'. Did you mean 'threads'"):
        registry.f(torch.ones(1))


def test_values_stay_as_written(load):
    source = "void f(float* out) { const int no = 2; out[0] = A; out[1] = B; out[2] = C; }"
    text = "custom:\n- func: f() -> float32[3] out\n  cpu: .\\k.cpp\n  defines: {A: no, B: 010, C: 1e3}"
    assert load(text, k_cpp=source).f().tolist() == [2, 8, 1000]


def test_gen_opapi_gives_sizes_and_dtypes(load):
    registry = load("""
        custom:
          - func: f(Tensor x, Tensor[] xs, int k, int[] shape, ScalarType t) -> (Tensor, Tensor, Tensor, Tensor)
            gen_opapi:
              a: {size: '{x.size(-1), k, 8L}', dtype: at::kInt}
              b: {size: shape, dtype: t}
              c: {size: 'xs[0]', dtype: x.scalar_type(), name: x}
              d: {size: '{}', dtype: at::ScalarType::Half}
              exec: aclnnF
    """)
    x = torch.empty(2, 3, device="meta")
    results = registry.f(x, [x.t()], 5, [7, 1], torch.int8)
    assert [tuple(result.shape) for result in results] == [(3, 5, 8), (7, 1), (3, 2), ()]
    assert [result.dtype for result in results] == [torch.int32, torch.int8, torch.float32, torch.float16]
    with pytest.raises(ow.Error, match="runs only on NPU tensors"):
        registry.f(torch.ones(2), [torch.ones(2)], 5, [7], torch.int8)


def bomb(item):
    return f"a0: &a0 [{item}]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


REFUSED = {
    "size": ("#" * document.MAX_BYTES + "\n", "too large for a registry"),
    "depth": ("custom: " + "[" * 100_000, ":1: (nested too deeply|.*nesting depth)"),
    "shallow_depth": ("custom: " + "[" * 32 + "]" * 32, ":1: nested too deeply; the limit is 32"),
    "alias_depth": ("a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(40)), ":32: nested"),
    "aliases": (bomb("x"), ":7: too large with every alias written out"),
    "long_aliases": (bomb("x" * 100_000), ":3: too large with every alias written out"),
    "cycle": ("custom: &a [*a]", "does not follow a finished &a"),
    "python": ("custom: !!python/object/apply:os.mkdir [made]", "takes no tag"),
    "repeated_key": ("custom:\n" + F + "  func: g()", ":3: 'func' is already a key at line 2"),
    "tab": ("custom:\n\t" + F, "(?s):2: not valid YAML.*not tabs"),
    "colon": ("backend：NPU\ncustom:", "not the full-width"),
    "fence": ("```yaml\ncustom:\n```", "Remove the Markdown fence"),
    "control": ("custom:\n\0", ":2: not valid YAML"),
    "documents": ("custom:\n---\ncustom:", ":3: a registry is one YAML document"),
    "empty": ("", "a registry must be a map"),
    "list": (F, "a registry must be a map"),
    "backend": ("backend: XLA", "unknown backend 'XLA'"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_files_that_are_refused_whole(load, case):
    text, message = REFUSED[case]
    with pytest.raises(ow.SignatureError, match=message):
        load(text.encode(), strict=False)


def test_a_missing_file(tmp_path):
    with pytest.raises(ow.Error, match=r"cannot read the registry .*none.yaml: No such file"):
        ow.load_registry(tmp_path / "none.yaml")


def test_without_libyaml(load, monkeypatch):
    monkeypatch.delattr(yaml, "CSafeLoader", raising=False)
    assert list(load(SMALL, strict=False)) == ["npu_cast", "npu_pad"]


@pytest.fixture
def registries(shared):
    if not (shared / "data/registries").is_dir():
        pytest.skip("the third-party test data has no registries")
    return shared / "data/registries"


def test_op_plugins_example(registries):
    registry = ow.load_registry(registries / "npu_custom.example.yaml", strict=True, namespace="r_example")
    assert list(registry) == ["npu_fast_gelu_custom", "npu_fast_gelu_custom_backward"]
    assert registry.npu_fast_gelu_custom(torch.empty(2, 3, device="meta")).shape == (2, 3)


@pytest.mark.parametrize("name", ["npu_native_functions.v1.11.0-5.0.rc2.yaml", "op_plugin_functions.yaml"])
def test_real_files(registries, space, name):
    path = registries / name
    with pytest.warns(UserWarning, match="problems in the registry"):
        registry = ow.load_registry(path, namespace=space)
    sections = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    rejected = {problem.name for problem in registry.problems if "torch rejects" in problem.reason}
    for entry in sections["custom"] + sections.get("custom_autograd", []):
        full = entry["func"].split("(")[0]
        try:
            expected = torch._C.parse_schema(f"{space}::{entry['func']}")
        except RuntimeError:
            assert full in rejected
        else:
            base, _, overload = full.partition(".")
            assert str(getattr(registry[base], overload or "default")._schema) == str(expected)
    lines = path.read_text(encoding="utf-8").splitlines()
    for problem in registry.problems:
        key = problem.reason.partition(":")[0]
        assert (key if "C++" in problem.reason else problem.name) in lines[problem.line - 1], problem
        assert "unknown key" not in problem.reason and "unknown section" not in problem.reason
    assert torch.equal(torch.tensor([-1.0]).abs(), torch.ones(1))
