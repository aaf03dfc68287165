"""The exporter of `dynamo=False`. It traces real calls, so the stand-in runs in the op's place."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from opweld.errors import Error
from opweld.pytorch import argument_types, private, writes
from opweld.pytorch.callbacks import outputs
from opweld.pytorch.onnx import private as exporter
from opweld.pytorch.onnx.stand_in import StandIn, missing
from opweld.signature.model import NUMBERS, Signature

_has_stand_in: dict[str, bool] = {}
"""By name, for each op that a trace has recorded."""

# Marks a tensor that an op with no stand-in wrote in place. Otherwise the exporter would drop the write silently.
_library = torch.library.Library("_opweld", "FRAGMENT")
_library.define("written(Tensor tensor, str op) -> Tensor")
_library.impl("written", lambda tensor, _: tensor.clone(), "CompositeExplicitAutograd")


class Tracing:
    """An op's kernel for the dispatcher's Tracer key, which only `torch.jit.trace` and this exporter reach."""

    def __init__(self, signature: Signature, op: Any, stand_in: StandIn | None) -> None:
        self._signature = signature
        self._op = op
        self._stand_in = stand_in
        self._exported_name = signature.qualified_name.removesuffix("_")  # as the exporter looks an op up

    def register(self, library: torch.library.Library) -> None:
        if exporter.TRACER_KEY is not None:
            self._record = torch.library.get_kernel(self._op, exporter.TRACER_KEY)
            library.impl(self._signature.name, self._kernel, "Tracer", with_keyset=True)

    def before(self, dispatch: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps calls of the op's Python name, so that the dispatcher does not turn traced sizes into constants."""
        if self._stand_in is None or not any(item.kind in NUMBERS for item in self._signature.arguments):
            return dispatch

        @private.never_compiled
        def keeping_sizes(*given: Any) -> Any:
            if not (torch.jit.is_tracing() and self._uses_stand_in()):
                return dispatch(*given)
            with exporter.untraced():
                checked = argument_types.checked(self._signature, given)
            kept = [old if isinstance(old, torch.Tensor) else new for old, new in zip(given, checked, strict=True)]
            return self._run_stand_in(kept) if any(map(operator.is_not, kept, checked)) else dispatch(*given)

        return keeping_sizes

    @private.never_compiled
    def _kernel(self, keyset: Any, *arguments: Any) -> Any:
        if self._uses_stand_in():
            return self._run_stand_in(self._signature.complete(arguments))
        # The error waits until the exporter translates the op: an enclosing Function may have its own symbolic.
        _has_stand_in[self._signature.qualified_name] = self._stand_in is not None
        exporter.add_onnx_fallback(self._exported_name, _refuse)
        results = self._record.call_boxed(keyset, *arguments)
        if self._signature.writes and exporter.is_exporting_to_onnx() and not self._has_own_symbolic():
            exporter.add_onnx_fallback("_opweld::written", _refuse_write)
            for _, tensor in writes.written(self._signature, arguments):
                with torch.no_grad():
                    exporter.retrace(tensor, torch.ops._opweld.written(tensor, self._signature.qualified_name))
        return results

    def _uses_stand_in(self) -> bool:
        return self._stand_in is not None and exporter.is_exporting_to_onnx() and not self._has_own_symbolic()

    def _has_own_symbolic(self) -> bool:
        """Whether the program has told the exporter how to translate the op."""
        return exporter.onnx_symbolic(self._exported_name) not in (None, _refuse)

    def _run_stand_in(self, arguments: Sequence[Any]) -> Any:
        assert self._stand_in
        if len(outputs(self._signature)) > 1 and not private.forward_gradients_enabled():
            warnings.warn(
                f"{self._signature.qualified_name} is called inside a torch.autograd.Function. If that returns several "
                "tensors, the TorchScript exporter may swap them. Check their order, or export with dynamo=True",
                torch.jit.TracerWarning,
                stacklevel=1,
            )
        with torch.no_grad():
            return self._stand_in(arguments)


def _refuse(context: Any, *_: Any, **__: Any) -> NoReturn:
    name = context.original_node.kind()
    if _has_stand_in.get(name):
        raise Error(
            f"{name} was already traced into TorchScript. Give torch.onnx.export the module before it is traced"
        )
    raise missing(name)


def _refuse_write(context: Any, tensor: Any, name: Any) -> NoReturn:
    raise missing(name.node().s("value"))


def loop(
    trips: torch.Tensor,
    step: Callable[..., Sequence[torch.Tensor]],
    should_continue: Callable[..., torch.Tensor | None],
    state: Sequence[torch.Tensor],
) -> list[Any]:
    """Traces the first step as the block of a loop, then runs every step untraced to get the example's results."""
    graph, value_of, trace_as = exporter.trace_in_progress()

    def add(kind: str, *inputs: Any, count: int = 1) -> Any:
        return graph.insertNode(graph.create(kind, inputs, count))

    def traced_as(value: Any, tensor: torch.Tensor) -> torch.Tensor:
        with exporter.untraced():
            tensor = tensor.clone()
        value.inferTypeFrom(tensor)
        trace_as(tensor, value)
        return tensor

    def condition(tensors: Sequence[torch.Tensor]) -> Any:
        holds = should_continue(*tensors)
        return always if holds is None else add("aten::Bool", value_of(holds)).output().setType(always.type())

    integer, always = graph.insertConstant(0).type(), graph.insertConstant(True)
    count = add("aten::Int", value_of(trips)).output().setType(integer)
    node = add("prim::Loop", count, condition(state), *map(value_of, state), count=len(state))
    block, after = node.addBlock(), graph.insertPoint()
    with exporter.untraced():
        zero = torch.zeros_like(trips)
    graph.setInsertPoint(block)
    try:
        index = traced_as(add("prim::NumToTensor", block.addInputToBlock().setType(integer)).output(), zero)
        stepped = step(index, *(traced_as(block.addInputToBlock(), tensor) for tensor in state))
        for value in (condition(stepped), *map(value_of, stepped)):
            block.registerOutput(value)
    finally:
        graph.setInsertPoint(after)
    with exporter.untraced():
        for i in range(int(trips)):
            if (holds := should_continue(*state)) is not None and not holds:
                break
            state = step(zero + i, *state)
    return [traced_as(value, tensor) for value, tensor in zip(node.outputs(), state, strict=True)]
