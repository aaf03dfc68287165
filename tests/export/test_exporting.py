"""What may be exported, what is refused, and libraries beside each other."""

import functools
import itertools
import subprocess
import uuid

import pytest
import torch
from typer.testing import CliRunner

import opweld as ow
from opweld.cli.commands import app
from opweld.packaging.export import contents
from opweld.pytorch import handles
from opweld.toolchain import machines

KERNELS = ow.Module(cpu="void fill(float* out, int64_t n, float v) { while (n--) out[n] = v; }")
X = torch.ones(3)


def unique(name):
    return f"exported_{uuid.uuid4().hex}::{name}"


def filling(name, value=1.0):
    """Each has a function of its own text, and all share one build."""
    signature = f"{name}(float32[N] x) -> float32[N] out"

    def once(x, N):
        KERNELS.fill(out := torch.empty_like(x), N, 1.0)
        return out

    def twice(x, N):
        KERNELS.fill(out := torch.empty_like(x), N, 2.0)
        return out

    return ow.op(signature, replay=True)(once if value == 1 else twice)


@pytest.fixture
def export(tmp_path):
    return lambda ops, examples=None: ow.export_library(ops, tmp_path / f"{uuid.uuid4()}.so", examples, arch="cpu")


class Model(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, x):
        return self.op(x[1:]) + x[0]


@pytest.mark.parametrize("form", ["tuple", "list", "names", "torch op", "function", "model", "program", "pairs"])
def test_ways_to_name_ops_and_examples(service, export, form):
    op, four = filling(unique("f")), torch.ones(4)
    ops, examples = {
        "tuple": lambda: (op, (X,)),
        "list": lambda: ([op], [(four,), {"x": X}]),
        "names": lambda: (op.name, {"f": X}),
        "torch op": lambda: (op.torch_op, {op: [(X,)]}),
        "function": lambda: (lambda n: op(torch.ones(n)), [(3,)]),
        "model": lambda: (Model(op), (four,)),
        "program": lambda: (torch.export.export(Model(op), (four,)), None),
        "pairs": lambda: ([filling(unique("g")), op], [(four,), (X,)]),
    }[form]()
    assert service.load(export(ops, examples)) == ""
    assert service(op, X).tolist() == [1, 1, 1]


def test_a_dynamic_program_takes_the_shapes_of_its_examples(service, export):
    op = filling(unique("f"))
    program = torch.export.export(Model(op), (torch.ones(4),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    with pytest.warns(UserWarning, match=f"dynamic shapes.*{op.name}. Pass examples="):
        assert service.load(export(program)) == ""
    assert service(op, X).shape == (3,)
    with pytest.raises(RuntimeError, match=r"not exported for \(x = float32\[8\]\)"):
        service(op, torch.ones(8))
    assert service.load(export(program, [(torch.ones(9),)])) == ""
    assert [len(service(op, torch.ones(n))) for n in (3, 8)] == [3, 8]


def test_bounded_dimensions_need_no_examples(service, export, tmp_path, recwarn):
    @ow.op(f"{unique('f')}(float32[B, 2 * N] x, int k) -> float32[B, k] out", replay=True)
    def op(x, k, B):
        KERNELS.fill(out := x.new_empty(B, k), B * k, float(k))
        return out

    class Bounded(torch.nn.Module):
        def forward(self, x):
            return op(x, x.shape[0] + 1)

    rows, half = torch.export.Dim("rows", max=5), torch.export.Dim("half", min=3, max=4)
    program = torch.export.export(Bounded(), (torch.ones(2, 6),), dynamic_shapes=[(rows, 2 * half)])
    torch.export.save(program, tmp_path / "model.pt2")
    assert service.load(export(torch.export.load(tmp_path / "model.pt2"))) == ""
    assert not [each for each in recwarn if "dynamic shapes" in str(each.message)]
    for B, N in itertools.product(range(1, 6), (6, 8)):
        assert torch.equal(service(op, torch.ones(B, N), B + 1), torch.full((B, B + 1), B + 1.0))
    with pytest.raises(RuntimeError, match="was not exported for"):
        service(op, torch.ones(6, 6), 7)


def test_a_fixed_template_value_does_not_limit_a_dynamic_program(service, export, recwarn):
    source = "template <int C> void width(int* out) { *out = C; }"
    op = ow.op(f"{unique('width')}(float32[B, C] x) -> int32[1] out", cpu=source)
    for axis in (0, 1):
        varying = [{axis: torch.export.Dim.DYNAMIC}]
        path = export(torch.export.export(Model(op), (torch.ones(4, 3),), dynamic_shapes=varying))
        assert sum("dynamic shapes" in str(each.message) for each in recwarn) == axis
    assert service.load(path) == "" and service(op, torch.ones(9, 3)).item() == 3


def test_ops_are_found_in_branches_and_where_they_write(service, export):
    op = filling(unique("f"))

    @ow.op(f"{unique('clear')}(float32[N]! x) -> ()", replay=True)
    def clear(x):
        x.zero_()

    class Branching(torch.nn.Module):
        def forward(self, x):
            clear(y := x + 1)
            return torch.cond(x.sum() > 0, lambda a: op(a), lambda a: op(a[:1]).repeat(3), (y,))

    assert service.load(export(torch.export.export(Branching(), (X,)).run_decompositions({}))) == ""
    assert [service(op, X[:n]).sum() for n in (1, 3)] == [1, 3]
    assert service.ask("call", clear.name, X)[1][0].tolist() == [0, 0, 0]


def test_a_function_may_write_its_example_and_define_its_op(service, export):
    name, x = unique("f"), torch.ones(3)
    made = functools.cache(lambda: filling(name))
    path = export(lambda x: made()(x.zero_()), (x,))
    assert x.tolist() == [1, 1, 1]
    assert service.load(path) == "" and service(name, X).tolist() == [1, 1, 1]


def test_two_libraries_share_an_op_only_if_it_is_the_same(service, export):
    name = unique("f")
    first, second = (export(filling(name), (torch.ones(n),)) for n in (1, 2))
    other = export(filling(name, 2.0), (X,))
    assert [service.load(first), service.load(second)] == ["", ""]
    assert f"{first} has another op of that name" in service.load(other)
    assert [service(name, torch.ones(n)).tolist() for n in (2, 1)] == [[1, 1], [1]]
    with pytest.raises(RuntimeError, match=f"(?s){first.name}.*{second.name}"):
        service(name, X)


def test_an_op_that_python_has_is_left_alone(export, capfd):
    op = filling(unique("f"))
    torch.ops.load_library(export(op, (X,)))
    assert f"does not register {op.name}: this process has defined it already" in capfd.readouterr().err
    assert op.torch_op(torch.zeros(2)).tolist() == [1, 1]


def test_it_has_nothing_of_python_and_outlives_strip(service, export):
    path = export(op := filling(unique("f")), (X,))
    subprocess.run(["strip", path], check=True)
    symbols = subprocess.run(["nm", "-D", path], capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[-1] for line in symbols if line[0] != " "] == ["opweld_register"]
    assert [line for line in symbols if "Py" in line or "torch" in line or "c10" in line] == []
    assert service.load(path) == "" and service(op, X).tolist() == [1, 1, 1]


def test_it_may_be_loaded_before_torch(export, python):
    path = export(op := filling(unique("f")), (X,))
    script = f"""
import ctypes
register = ctypes.CDLL("{path}").opweld_register
register.restype = ctypes.c_char_p
print(register().decode())
import torch
print(register(), torch.ops.{op.name.replace("::", ".")}(torch.zeros(3)).tolist())
"""
    before, after = python(script).splitlines()
    assert before.startswith("libtorch is not loaded") and after == "None [1.0, 1.0, 1.0]"


@pytest.mark.parametrize("part", ["format", "plan", "code"])
def test_damage_is_an_error(service, export, part):
    path = export(op := filling(unique("f")), (X,))
    data = bytearray(path.read_bytes())
    start = data.index(b"opweld\0\0" + contents.FORMAT.to_bytes(8, "little"))
    data[{"format": start + 8, "plan": start + 100, "code": data.index(b"\x7fELF", start) + 2000}[part]] ^= 64
    path.write_bytes(data)
    words = "has plans of format 65, and its runtime reads format 1" if part == "format" else f"{path} is damaged"
    if part == "code":
        assert service.load(path) == ""
        with pytest.raises(RuntimeError, match=words):
            service(op, X)
    else:
        assert words in service.load(path)


def test_each_level_of_cpu_has_code_and_the_best_runs(service, export, one_level_of_cpu, monkeypatch):
    monkeypatch.setattr(machines, "cpu_levels", one_level_of_cpu)
    source = "void level(int* out) {\n#ifdef __AVX2__\n*out = 3;\n#endif\n}"
    op = ow.op(f"{unique('level')}() -> int32[1] out = 0", cpu=source)
    assert service.load(export(op)) == ""
    assert service(op).item() == (3 if "x86-64-v3" in machines.levels_here() else 0)


def test_kept_and_pinned_choices_go_in(service, export):
    source = """void tile(int tells, int* out, int TILE) {
        for (volatile int i = 0; i < TILE; i = i + 1) {}
        *out = tells * TILE;
    }"""
    kept, pinned = (
        ow.op(
            f"{unique('tile')}(float32[N] x, int tells) -> int32[1] out",
            cpu=source,
            tune={"TILE": (3_000_000, 2, 1_000_000)},
        )
        for _ in range(2)
    )
    assert kept.tune(X, 0).best == {"TILE": 2}
    with pinned.pinned(TILE=1_000_000):
        assert service.load(export([kept, pinned])) == ""
    assert [service(kept, torch.ones(n), 1).item() for n in (3, 4, 5)] == [2, 2, 3_000_000]
    assert service(pinned, X, 1).item() == 1_000_000


def test_a_dtype_that_does_not_build_is_a_warning(service, export):
    op = ow.op(
        f"{unique('one')}(T[1] x) -> T[1] out",
        cpu="void one(float* out) { *out = 1; }",
        types={"T": ("float32", "int8")},
    )
    with pytest.warns(UserWarning, match="1 of 2 builds of .*one for the CPU are left out"):
        assert service.load(export(op)) == ""
    assert service(op, X[:1]).item() == 1
    with pytest.raises(RuntimeError, match=r"has no code of .*one for this CPU: .*does not fit a 1-D int8 tensor"):
        service(op, X[:1].to(torch.int8))


def host_side(function, results="float32[N] out", **keywords):
    return ow.op(f"{unique('f')}(float32[N] x) -> {results}", **keywords)(function)


REFUSED = {
    "give it replay=True": lambda: (host_side(lambda x: x + 1), (X,)),
    "the size 'K' depends on the data": lambda: (host_side(lambda x: x[x > 0], "float32[?K] out"), (X,)),
    "recorded for each shape. Pass examples=": lambda: (filling(unique("f")), None),
    r"with \(float32\[3\]\): .*calls ow.skip_replay": lambda: (
        host_side(lambda x: ow.skip_replay(), replay=True),
        (X,),
    ),
    "cannot call add": lambda: (host_side(lambda x: x + 1, replay=True), (X,)),
    "K is a template parameter with no known value": lambda: (
        ow.op(f"{unique('f')}(int K) -> int32[1] out", cpu="template <int K> void f(int* out) {}"),
        None,
    ),
    "undeclared|not declared": lambda: (ow.op(f"{unique('f')}() -> int32[1] out", cpu="void f(int* out) { x; }"), None),
    "farthest_point_sample is a function or a model": lambda: (ow.ops.farthest_point_sample, None),
    "has no op of opweld": lambda: (torch.relu, (X,)),
    "an empty list": lambda: ([], None),
    "aten::relu is not an op that opweld has defined": lambda: (torch.ops.aten.relu, None),
    r"pass torch.export.load\('model.pt2'\)": lambda: ("model.pt2", None),
    r"does not accept example 2, \(float32\[5\]\)": lambda: (
        torch.export.export(Model(filling(unique("f"))), (X,)),
        [(X,), (torch.ones(5),)],
    ),
    "got int": lambda: (3, None),
    "argument 'x' must be float32, got float64": lambda: (filling(unique("f")), (X.double(),)),
    "examples has g, which is not among the ops": lambda: (filling(unique("f")), {"g": (X,)}),
    "for 2 ops, examples must be a dict": lambda: ([filling(unique("f")), filling(unique("g"))], [(X,)]),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_go_is_refused(export, tmp_path, words):
    with pytest.raises((ow.Error, TypeError, ValueError), match=words):
        export(*REFUSED[words]())
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_path_or_architecture_is_refused_before_any_build(tmp_path):
    op = ow.op(f"{unique('f')}() -> int32[1] out", cpu="void f(int* out) { undeclared; }")
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match=r"cannot write to the folder .*file/lib"):
        ow.export_library(op, tmp_path / "file/lib/ops.so")
    with pytest.raises(TypeError, match="the ops first and then a path"):
        ow.export_library("ops.so", op)
    with pytest.raises(ow.Error, match="unknown architecture '90'"):
        ow.export_library(op, tmp_path / "ops.so", arch=90)


def test_a_name_that_hides_a_module_is_a_warning(tmp_path):
    (tmp_path / "ops.py").touch()
    with pytest.warns(UserWarning, match=r"would import .* in place of"):
        ow.export_library(filling(unique("f")), tmp_path / "ops.so", (X,), arch="cpu")


def test_the_command(service, tmp_path):
    def opweld(*words):
        return CliRunner().invoke(app, ["export", *map(str, words), "--arch", "cpu"], catch_exceptions=False).output

    op, saved = filling(unique("f")), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(Model(op), (torch.ones(4),)), saved)
    assert opweld(saved) == f"{tmp_path / 'libmodel.so'}\n"
    assert service.load(tmp_path / "libmodel.so") == ""
    assert service(op, X).tolist() == [1, 1, 1]

    torch.save([(torch.ones(9),)], tmp_path / "inputs.pt")
    with pytest.raises(ow.Error, match="does not accept example 1"):
        opweld(saved, "--examples", tmp_path / "inputs.pt")
    with pytest.raises(ow.Error, match="would overwrite"):
        opweld(saved, "-o", saved)
    with pytest.raises(ow.Error, match="importing nowhere failed"):
        opweld(saved, "--import", "nowhere")
    with pytest.raises(ow.Error, match="save that with torch"):
        opweld(tmp_path / "inputs.pt")
    with pytest.raises(ow.Error, match="is not a file from torch"):
        opweld(tmp_path / "libmodel.so", "-o", tmp_path / "other.so")
    handles.undefine(op.name)
    with pytest.raises(ow.Error, match=f"calls {op.name}, which is not defined. Name the module"):
        opweld(saved)
