"""ONNX translations that stand-ins need and the default exporter lacks: late constants, loops and strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import ir

from opweld.errors import Error
from opweld.pytorch import private
from opweld.pytorch.onnx import private as exporter
from opweld.pytorch.onnx import repairs

_library = torch.library.Library("_opweld", "FRAGMENT")
_library.define("constant(str digits, int[] shape, ScalarType dtype, Device device) -> Tensor")


def _constant(digits: str, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.tensor(list(bytes.fromhex(digits)), dtype=torch.uint8, device=device).view(dtype).reshape(shape)


_library.impl("constant", _constant, "CompositeExplicitAutograd")
private.register_fake(
    _library, "constant", lambda _, shape, dtype, device: torch.empty(shape, dtype=dtype, device=device)
)


def add_to(registry: Any) -> None:
    """Each export has its own registry, so this runs once for each."""
    constant = torch.ops._opweld.constant.default
    if registry.is_registered(constant):
        return
    if not registry.is_registered(exporter.while_loop()):
        exporter.allow_bare_outputs()
    lacking: dict[Any, Any] = {
        constant: _as_constant,
        exporter.while_loop(): _as_loop,
        torch.ops.aten.sym_stride.int: _as_stride,
    }
    for op, translation in lacking.items():
        if not registry.is_registered(op):
            exporter.add_onnx_translation(registry, op, translation)
    repairs.add_to(registry)


def inline_constants(graph: torch.fx.Graph, root: torch.nn.Module) -> None:
    """Turns the graph's constant tensors, which `root` holds, into calls: it is too late to add them to the program."""
    for node in graph.find_nodes(op="get_attr"):
        held = getattr(root, node.target, None)
        if isinstance(held, torch.fx.GraphModule) and held.graph.find_nodes(op="get_attr"):
            inline_constants(held.graph, held)
            held.recompile()
        elif isinstance(held, torch.Tensor):
            with exporter.without_dispatch_modes():
                digits = held.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes().hex()
            with graph.inserting_before(node):
                arguments = (digits, list(held.shape), held.dtype, held.device)
                call = graph.call_function(torch.ops._opweld.constant.default, arguments)
            call.meta = node.meta
            node.replace_all_uses_with(call)
            graph.erase_node(node)


def _as_constant(digits: str, shape: Sequence[int], dtype: int, device: str) -> Any:
    from onnx import TensorProto

    tensor = TensorProto(dims=shape, data_type=dtype, raw_data=bytes.fromhex(digits))
    return exporter.add_onnx_node("Constant", value=ir.serde.deserialize_tensor(tensor))[0]


def _as_stride(tensor: Any, dim: int) -> Any:
    """torch sometimes reads a size that a loop needs from a tensor's stride."""
    example: Any = exporter.node_in_translation().all_input_nodes[0].meta["val"]
    if not example.is_contiguous():
        raise Error("ONNX has no strides. Make the tensors that a loop reads contiguous")
    (later,) = exporter.add_onnx_node("Shape", tensor, start=dim + 1)
    return exporter.add_onnx_node("ReduceProd", later, keepdims=0)[0]


def _as_loop(condition: Any, body: Any, state: Sequence[Any], fixed: Sequence[Any]) -> Any:
    """torch 2.10 cannot translate `while_loop`. `condition` and `body` are functions of the ONNX model."""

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
    (begins,) = exporter.add_onnx_node(condition.name, *state, *fixed, _domain=condition.domain)
    return exporter.add_onnx_node("Loop", None, begins, *state, _num_outputs=len(state), body=graph)
