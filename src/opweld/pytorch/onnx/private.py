"""The private Python names of torch's two ONNX exporters."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from opweld.pytorch.lookup import Missing, find, in_c, require

FunctionalMode: Any = find("torch._subclasses.functional_tensor", "FunctionalTensorMode")
_get_trace, _set_trace = in_c("_get_tracing_state"), in_c("_set_tracing_state")
_key_named = in_c("_parse_dispatch_key")
TRACER_KEY: Any = _key_named("Tracer") if _key_named else None
_EXPORTER, _OLD_EXPORTER = "torch.onnx._internal.exporter", "torch.onnx._internal.torchscript_exporter"


def is_exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def onnx_translations() -> Any:
    """The default exporter's registry, if this thread is within its decomposition. torch hands it to no hook."""
    return _callers_variable("decompose_with_registry", "registry") if is_exporting_to_onnx() else None


def node_in_translation() -> torch.fx.Node:
    """Within a translation, the node that it is for."""
    function = "_handle_call_function_node_with_lowering"
    return _callers_variable(function, "node") or Missing(f"{_EXPORTER}._core.{function}")()


def is_tracing_fixed_shapes() -> bool:
    """Whether the TorchScript exporter is tracing, and was given no `dynamic_axes`."""
    return torch.jit.is_tracing() and _callers_variable("_model_to_graph", "dynamic_axes") == {}


def _callers_variable(function: str, name: str) -> Any:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == function)
    return next((frame.f_locals.get(name) for frame in frames), None)


def add_onnx_translation(registry: Any, op: Any, translation: Callable[..., Any]) -> None:
    """`registry.register_op`, for a function that ONNX could give no signature."""
    entry = require(f"{_EXPORTER}._registration", "OnnxDecompMeta")
    registry._register(op, entry(translation, op, None, skip_signature_inference=True))


def wrap_onnx_translations(registry: Any, op: Any, wrapper: Callable[..., Any]) -> None:
    """The exporter chooses among an op's translations as before, and then calls `wrapper(chosen, *arguments)`."""
    entries = registry.functions.get(op.name(), [])
    entries[:] = map(copy.copy, entries)  # some outlive the registry
    for entry in entries:
        entry.onnx_function = functools.partial(wrapper, entry.onnx_function)


def add_onnx_node(kind: str, *inputs: Any, **attributes: Any) -> Sequence[Any]:
    """Within a translation. Returns the node's outputs."""
    return require(f"{_EXPORTER}._torchlib.ops.hop", "call_op")(kind, *inputs, **attributes)


def while_loop() -> Any:
    """The op behind `torch.while_loop`, which takes what the body reads as arguments and so needs no Dynamo."""
    return require("torch._higher_order_ops.while_loop", "while_loop_op")


@functools.cache
def allow_bare_outputs() -> None:
    """The exporter of torch 2.10 takes a graph's output for a tuple, and that of a loop's condition is none."""
    core, handle = importlib.import_module(f"{_EXPORTER}._core"), require(f"{_EXPORTER}._core", "_handle_output_node")

    def handle_either(node: Any, *arguments: Any, **keywords: Any) -> Any:
        is_bare = isinstance(node.args[0], torch.fx.Node)
        return handle(types.SimpleNamespace(args=(node.args,)) if is_bare else node, *arguments, **keywords)

    vars(core)["_handle_output_node"] = handle_either


def graph_tracer() -> Any:
    """What `make_fx` is recording this thread's calls with."""
    return require("torch.fx.experimental.proxy_tensor", "get_proxy_mode")().tracer


def without_dispatch_modes() -> contextlib.AbstractContextManager[Any]:
    return require("torch.utils._python_dispatch", "_disable_current_modes")()


def onnx_symbolic(name: str) -> Callable[..., Any] | None:
    """The function by which the TorchScript exporter would translate an op."""
    group = require(f"{_OLD_EXPORTER}.registration", "registry").get_function_group(name)
    return group and group.get(require(f"{_OLD_EXPORTER}._globals", "GLOBALS").export_onnx_opset_version)


def add_onnx_fallback(name: str, symbolic: Callable[..., Any]) -> None:
    """Any other function that the program registers for the op, before or after, comes first."""
    registry = find(f"{_OLD_EXPORTER}.registration", "registry")
    if registry and registry.get_function_group(name) is None:
        registry.register(name, 1, symbolic)


def trace_in_progress() -> tuple[Any, Callable[[torch.Tensor], Any], Callable[[torch.Tensor, Any], None]]:
    """The graph of `torch.jit.trace`, and how to get and set the value that stands for a tensor in it."""
    return _get_trace().graph(), require("torch._C", "_get_value_trace"), require("torch._C", "_set_value_trace")


def retrace(tensor: torch.Tensor, new: torch.Tensor) -> None:
    """Writes to a traced tensor, which from now on stands for the new value. The trace holds no write."""
    _, value_of, trace_as = trace_in_progress()
    with untraced():
        tensor.copy_(new)
    trace_as(tensor, value_of(new))


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """`torch.jit.trace` sees nothing within it, so sizes are plain numbers."""
    if not torch.jit.is_tracing():
        yield
        return
    trace = _get_trace()
    _set_trace(None)
    try:
        yield
    finally:
        _set_trace(trace)
