"""What the default exporter lacks for a stand-in: constants that appear so late, and in torch 2.10 a loop."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from onnxscript import ir

from opweld.pytorch import private

_DROPPED = 1.001e-8  # with room for rounding

_library = torch.library.Library("_opweld", "FRAGMENT")
_library.define("constant(str digits, int[] shape, ScalarType dtype, Device device) -> Tensor")


def _constant(digits: str, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.tensor(list(bytes.fromhex(digits)), dtype=torch.uint8, device=device).view(dtype).reshape(shape)


_library.impl("constant", _constant, "CompositeExplicitAutograd")
private.register_fake(
    _library, "constant", lambda _, shape, dtype, device: torch.empty(shape, dtype=dtype, device=device)
)


def add_to(registry: Any) -> None:
    """The registry serves one export."""
    constant, add = torch.ops._opweld.constant.default, torch.ops.aten.add.Tensor
    if registry.is_registered(constant):
        return
    private.add_onnx_translation(registry, constant, _as_constant)
    if not registry.is_registered(private.while_loop()):
        private.add_onnx_translation(registry, private.while_loop(), _as_loop)
    usual = next(entry.onnx_function for entry in registry.get_decomps(add) if not entry.is_complex)
    private.add_onnx_translation(registry, add, functools.partial(_keeping_small_terms, usual))


@contextlib.contextmanager
def constants_inline() -> Iterator[None]:
    """The program has no place for a new tensor by now, so each that is traced within becomes a call."""
    tracer = private.graph_tracer()
    before = next(reversed(tracer.graph.nodes), None)
    yield
    for node in itertools.takewhile(lambda node: node is not before, reversed(tracer.graph.nodes)):
        tensor = getattr(tracer.root, node.target, None) if node.op == "get_attr" else None
        if isinstance(tensor, torch.Tensor):
            with private.without_dispatch_modes():
                digits = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes().hex()
            node.op, node.target = "call_function", torch.ops._opweld.constant.default
            node.args = (digits, list(tensor.shape), tensor.dtype, tensor.device)


def _as_constant(digits: str, shape: Sequence[int], dtype: int, device: str) -> Any:
    from onnx import TensorProto

    tensor = TensorProto(dims=shape, data_type=dtype, raw_data=bytes.fromhex(digits))
    return private.add_onnx_node("Constant", value=ir.serde.deserialize_tensor(tensor))[0]


def _keeping_small_terms(add: Callable[..., Any], a: Any, b: Any, **keywords: Any) -> Any:
    """ONNX Script's optimizer drops a term of up to 1e-8, unless it has a dimension.

    PointNet++ weights neighbours by `1 / (distance + 1e-8)`, so each point that was sampled would give NaN.
    """
    source = b.producer().meta.get("node") if isinstance(b, ir.Value) and b.producer() else None
    term = source.args[0] if source and source.target is torch.ops.aten.scalar_tensor.default else b  # for float64
    if isinstance(term, float) and 0 < abs(term) <= _DROPPED and isinstance(a, ir.Value) and a.shape:
        (b,) = private.add_onnx_node("Constant", value=ir.tensor([term], dtype=a.dtype))
    return add(a, b, **keywords)


def _as_loop(condition: Any, body: Any, state: Sequence[Any], fixed: Sequence[Any]) -> Any:
    """`condition` and `body` are functions of the ONNX model."""

    def value(role: str, dtype: Any, shape: Any) -> Any:
        return ir.Value(name=f"{body.name}_{role}", type=ir.TensorType(dtype), shape=shape)

    def call(function: Any, inputs: Sequence[Any]) -> Any:
        outputs = [value(f"{function.name}_{i}", out.dtype, out.shape) for i, out in enumerate(function.outputs)]
        return ir.Node(function.domain, function.name, [*inputs, *fixed], outputs=outputs)

    unread = [value("trip", ir.DataType.INT64, ir.Shape([])), value("goes_on", ir.DataType.BOOL, ir.Shape([]))]
    before = [value(f"state_{i}", given.dtype, given.shape) for i, given in enumerate(state)]
    step = call(body, before)
    test = call(condition, step.outputs)
    graph = ir.Graph([*unread, *before], [*test.outputs, *step.outputs], nodes=[step, test], name=body.name)
    (begins,) = private.add_onnx_node(condition.name, *state, *fixed, _domain=condition.domain)
    return private.add_onnx_node("Loop", None, begins, *state, _num_outputs=len(state), body=graph)
