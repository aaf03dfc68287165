"""Support for the default exporter: the stand-in replaces the op while the exporter decomposes the program.

The first trace still holds the op itself, so a module and a saved `ExportedProgram` are handled alike.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.pytorch import private
from opweld.pytorch.onnx import private as exporter
from opweld.pytorch.onnx.stand_in import StandIn, missing
from opweld.signature.model import Signature


def register(library: torch.library.Library, signature: Signature, op: Any, stand_in: StandIn | None) -> None:
    """The rule runs only while a graph is functionalized, which is early enough to see writes in place."""
    if exporter.FunctionalMode:
        rule = functools.partial(_rule, signature, stand_in)
        torch.library.register_torch_dispatch(op, exporter.FunctionalMode, rule, lib=library)


def refuse_hidden_write(name: str) -> None:
    """Called by an in-place op's fake kernel, which an export reaches only if the op was already functionalized."""
    if exporter.onnx_translations() is not None:
        raise Error(f"{name} writes in place. Give torch.onnx.export the program as it was before run_decompositions")


@private.never_compiled
def _rule(
    signature: Signature, stand_in: StandIn | None, mode: Any, op: Any, types: Any, given: Sequence[Any], keywords: Any
) -> Any:
    registry = exporter.onnx_translations()
    if registry is None or _keeps_the_op(signature, op, registry):
        return mode.__torch_dispatch__(op, types, given, keywords)
    if stand_in is None:
        raise missing(signature.qualified_name)

    from opweld.pytorch.onnx import translations  # imports onnxscript, which is optional

    translations.add_to(registry)
    with mode:
        results = stand_in(signature.complete(tuple(given)))
    if private.is_making_a_graph():
        tracer = exporter.graph_tracer()
        translations.inline_constants(tracer.graph, tracer.root)
    return results


def _keeps_the_op(signature: Signature, op: Any, registry: Any) -> bool:
    """True if `custom_translation_table=` has the op, or in the pass that only looks for in-place writes."""
    return not signature.writes and (registry.is_registered(op) or not private.is_making_a_graph())
