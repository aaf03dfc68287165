"""A user's op, through `onnx=`."""

import io
import pickle

import pytest
import torch

import opweld as ow

from .exporting import EXPORTERS, MOSTLY_TORCHSCRIPT, Exported, Model

either = pytest.mark.parametrize("exporter", MOSTLY_TORCHSCRIPT)
WEIGHTS = torch.tensor([1.0, -2.0, 0.5])

scale = ow.op(
    "exported::scale(float32[N] x, float a = 2.0) -> float32[N] out",
    cpu="void scale(const float* x, float a, float* out, int N) { for (int i = 0; i < N; ++i) out[i] = a * x[i]; }",
    onnx=lambda x, a: a * x,
)


def _extremes(x):
    return x.amax(1), x.argmin(1)


@ow.op("exported::extremes(T[B, N] x) -> (T[B] most, int32[B] least)", onnx=_extremes)
def extremes(x):
    return x.amax(1), x.argmin(1).int()


@ow.op("exported::add_(T[...]! x, T[...] y) -> ()", onnx=lambda x, y: x.add_(y))
def add_(x, y):
    x.add_(y)


@ow.op("exported::swap_(T[N]! x, T[N]! y) -> T[] total", onnx=lambda x, y: ((x * y).sum(), y, x))
def swap_(x, y):
    total, kept = (x * y).sum(), x.clone()
    x.copy_(y)
    y.copy_(kept)
    return total


@ow.op("exported::positive(T[N] x) -> T[?K] out", onnx=lambda x: x[x > 0])
def positive(x):
    return x[x > 0]


@ow.op("exported::weigh(float32[B, 3] x, int n) -> float32[B] out", onnx=lambda x, n, B: x @ WEIGHTS.to(x) * n / B)
def weigh(x, n, B):
    return x @ WEIGHTS.to(x) * n / B


def _halved(x, times):
    return ow.onnx_loop(times, lambda i, x, two: x / two + i * torch.tensor(1.0), [x], [torch.tensor(2.0)])[0]


@ow.op("exported::halve(float32[...] x, int times) -> float32[...] out", onnx=_halved)
def halve(x, times):
    for i in range(times):
        x = x / 2 + i
    return x


bare = ow.op("exported::bare(T[...] x) -> T[...] out")(lambda x: x + 1)
bare_ = ow.op("exported::bare_(T[...]! x) -> ()")(lambda x: x.add_(1) is None or None)


def everything(x):
    row, other, table = x[:, 0] * 1, x[:, 1] * 1, x * 1
    total = swap_(row, other)
    add_(table, x)
    return (
        *(scale(row), scale(row, a=3), torch.ops.exported.scale(other), *extremes(x), total, row, other, table),
        *(positive(row) * 2, weigh(x, x.shape[0] // 2), halve(x, 3), halve(x, x.shape[0] - 1)),
    )


@pytest.mark.parametrize("exporter", [*EXPORTERS, pytest.param("program", marks=pytest.mark.long)])
def test_every_kind_of_op(exporter):
    model = Exported(everything, [torch.randn(4, 3)], ["B."], exporter)
    for rows in (1, 4, 9):
        model.check(torch.randn(rows, 3))
    assert sum(node.op_type == "Loop" for node in model.nodes()) == 2
    if exporter != "torchscript":  # which `verify=True` compares with
        x = torch.randn(5, 3)
        torch.testing.assert_close(model.program.exported_program.module()(x), everything(x))


@either
def test_lists_ragged_rows_and_optional_arguments(exporter):
    def shifted(xs, rows, by):
        return rows.with_values(rows.values + sum(xs) + (0 if by is None else by))

    op = ow.op("exported::shift(List[T[]] xs, T[B, *N] rows, T[N]? by = None) -> T[B, *N] out", onnx=shifted)(shifted)

    def model(x, offsets):
        rows = ow.Ragged(x, offsets, check=False)
        return op([x[0], x[1]], rows).values, op([x[0]], rows, x).values

    Exported(model, [torch.randn(4), torch.tensor([0, 1, 4])], ["N", "B"], exporter).check(
        torch.randn(7), torch.tensor([0, 2, 2, 7])
    )


@either
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_dimensions_that_are_solved_or_absent(exporter, is_dynamic):
    def middle(x, y, N, M, K):
        return x[M : M + N] + K

    signature = "exported::middle(T[2 * N + M] x, T[3 * M + 1] y, T[K]? z = None) -> T[N] out"
    op = ow.op(signature, onnx=middle)(middle)
    model = Exported(
        lambda x, y: op(x, y), [torch.randn(8), torch.randn(7)], ["A", "B"] if is_dynamic else (), exporter
    )
    model.check(*(torch.randn(size) for size in ((13, 10) if is_dynamic else (8, 7))))


@pytest.mark.parametrize("function", [torch.sub, lambda y, x: x - y, lambda a, b: a - b, lambda x, b=0: x - b])
def test_parameters_go_by_name_or_else_in_order(function):
    op = ow.op("exported::sub(T[N] x, T[N] y) -> T[N] out", onnx=function)(lambda x, y: x - y)
    Exported(op, torch.randn(2, 3).unbind(), exporter="torchscript").check(*torch.randn(2, 3))


@pytest.mark.parametrize(("function", "message"), [(3, "must be a function"), (lambda x, why: x, "parameter 'why'")])
def test_a_function_that_does_not_fit_is_refused_at_once(function, message):
    with pytest.raises(ow.SignatureError, match=f"the onnx= of exported::unfit .*{message}"):
        ow.op("exported::unfit(T[N] x) -> T[N] out", onnx=function)


@either
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[1:], r"does not give the op's results.*'out'"),
        (lambda x: x.float(), r"does not give the op's results.*int32"),
        (lambda x: (x, x), "must return out; got 2 values"),
        (lambda x: 1, "must give a tensor for 'out'"),
        (lambda x: ow.onnx_loop(2, lambda i, x: x[1:], [x])[0], "the body must return .* like its state"),
    ],
)
def test_wrong_results_are_named(exporter, function, message):
    op = ow.op("exported::wrong(int32[N] x) -> int32[N] out", onnx=function)(lambda x: x)
    with pytest.raises(Exception, match=message):
        Exported(op, [torch.zeros(3, dtype=torch.int32)], exporter=exporter)


@pytest.mark.parametrize(
    ("exporter", "op"),
    [
        ("dynamo", bare),
        ("torchscript", bare),
        ("torchscript", bare_),
        pytest.param("dynamo", bare_, marks=pytest.mark.long),
    ],
)
def test_without_it_the_error_says_to_add_it(exporter, op):
    with pytest.raises(Exception, match=f"{op.name} cannot be exported to ONNX. Add onnx="):
        Exported(lambda x: (op(y := x * 2), y)[op is bare_], [torch.ones(3)], exporter=exporter)


@pytest.mark.long
def test_a_write_to_a_view():
    Exported(lambda x: add_((y := x * 2)[:, 1], x[:, 0]) or y, [torch.randn(3, 3)], ["B."]).check(torch.randn(5, 3))


def test_a_function_around_a_write_is_followed(capfd):
    def through(op):
        class Around(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                op(y := torch.ones_like(x), x)
                return y

        return Exported(Around.apply, [torch.ones(3)], ["N"], "torchscript")

    through(add_).check(torch.randn(5))
    with pytest.warns(torch.jit.TracerWarning, match="may swap them"):
        through(lambda y, x: swap_(y, x * 2))
    with pytest.raises(RuntimeError):
        through(lambda y, x: bare_(y))
    assert "Add onnx=" in capfd.readouterr().err  # the exporter only prints an error from within a Function


def test_what_the_torchscript_exporter_cannot_follow_is_an_error():
    traced = torch.jit.trace(Model(scale), torch.ones(3))
    with pytest.raises(ow.Error, match="the module before it is traced"):
        torch.onnx.export(traced, (torch.ones(3),), io.BytesIO(), dynamo=False)
    with pytest.raises(ow.Error, match="Export with dynamo=True"):
        Exported(lambda x: add_((y := x * 2).t(), x) or y, [torch.ones(3, 3)], exporter="torchscript")


@pytest.mark.long
def test_what_the_default_exporter_cannot_follow_is_an_error():
    program = torch.export.export(Model(lambda x: add_(y := x * 2, x) or y), (torch.ones(3),))
    with pytest.raises(Exception, match=r"exported::add_ writes in place.*before run_decompositions"):
        torch.onnx.export(program.run_decompositions(), verbose=False)

    def capturing(x):
        return ow.onnx_loop(3, lambda i, total: total + x, [x])[0]

    with pytest.raises(Exception, match="reads 'x' from outside"):
        Exported(ow.op("exported::times4(T[N] x) -> T[N] out", onnx=capturing)(lambda x: 4 * x), [torch.ones(3)])


@pytest.mark.long
def test_a_translation_of_the_programs_own_comes_first():
    def negated(model):
        return model(torch.ones(3))[0].tolist() == [-1] * 3

    class Hidden(torch.autograd.Function):
        forward, symbolic = staticmethod(lambda ctx, x: bare(x)), staticmethod(lambda g, x: g.op("Neg", x))

    assert negated(Exported(Hidden.apply, [torch.ones(3)], exporter="torchscript"))
    torch.onnx.register_custom_op_symbolic(scale.name, lambda g, x, a: g.op("Neg", x), 9)
    try:
        assert negated(Exported(scale, [torch.ones(3)], exporter="torchscript"))
    finally:
        torch.onnx.unregister_custom_op_symbolic(scale.name, 9)
    from onnxscript import opset18

    table = {scale.torch_op: lambda x, a=2.0: opset18.Neg(x), bare.torch_op: lambda x: opset18.Identity(x)}
    assert negated(Exported(lambda x: bare(scale(x)), [torch.ones(3)], custom_translation_table=table))


def test_all_else_keeps_the_op_itself():
    op = ow.op("exported::kept(T[N] x) -> T[N] out", onnx=lambda x: 1 / 0)(lambda x: x + 1)
    x = torch.ones(3)
    program = torch.export.export(Model(op), (x,)).run_decompositions()
    assert op.torch_op in [node.target for node in program.graph.nodes]
    assert "exported::kept" in str(torch.jit.trace(Model(op), x).graph)
    assert torch.compile(Model(op), backend="aot_eager", fullgraph=True)(x).tolist() == op(x).tolist() == [2] * 3


@pytest.mark.long
def test_it_travels_with_the_op_and_needs_no_package(python, tmp_path):
    op = ow.op("exported::sent(T[N] x) -> T[N] out", onnx=lambda x: -x)(lambda x: -x)
    (tmp_path / "op.pickle").write_bytes(pickle.dumps(op))
    script = """
import io, pickle, sys, torch, opweld.compat
op = pickle.load(open("op.pickle", "rb"))
print([name for name in ("onnx", "onnxscript", "torch.onnx") if name in sys.modules])
model = torch.nn.Module()
model.forward = lambda x: op(x)
torch.onnx.export(model, (torch.ones(3),), file := io.BytesIO(), dynamo=False)
print(b"Neg" in file.getvalue())
"""
    assert python(script) == "[]\nTrue\n"


@either
def test_under_inference_mode_and_with_gradients(exporter):
    layer = torch.nn.Linear(3, 3)
    with torch.inference_mode():
        Exported(lambda x: extremes(x * 2), [torch.randn(2, 3)], exporter=exporter).check(torch.randn(2, 3))
    model = Model(lambda x: extremes(layer(x)))
    model.layer = layer
    Exported(model, [torch.randn(2, 3)], exporter=exporter).check(torch.randn(2, 3))


@pytest.mark.long
def test_torchs_own_control_flow():
    def collatz(x):
        return torch.while_loop(lambda x: x.max() > 1, lambda x: (x / 2,), (x,))[0]

    op = ow.op("exported::shrink(T[N] x) -> T[N] out", onnx=collatz)(lambda x: x / 2 ** x.max().log2().ceil())
    Exported(op, [torch.rand(3) + 9], ["N"]).check(torch.rand(5) + 100)


def test_the_loop_for_a_torch_that_has_no_translation_of_it(monkeypatch):
    from torch.onnx._internal.exporter._torchlib import _torchlib_registry as library

    others = [each for each in library.get_torchlib_ops() if "while_loop" not in str(each.fx_target)]
    monkeypatch.setattr(library, "_registry", others)
    model = Exported(lambda x: halve(x, x.shape[0] - 1), [torch.randn(4)], ["N"])
    model.check(torch.randn(1))
    model.check(torch.randn(6))


def test_a_loop_outside_an_export_is_a_plain_one():
    assert _halved(torch.tensor([8.0]), 3).item() == 3.5
    with pytest.raises(TypeError, match="state must be a tuple of tensors"):
        ow.onnx_loop(1, lambda i, x: x, torch.ones(2))
