"""The default exporter. It takes an exported program apart once more, and the stand-in is traced there.

So the first trace holds the op itself, and a program that was exported beforehand goes the same way.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.pytorch import private
from opweld.pytorch.onnx.stand_in import StandIn, missing
from opweld.signature.model import Signature


def register(library: torch.library.Library, signature: Signature, op: Any, stand_in: StandIn | None) -> None:
    """The rule is asked only while a graph is functionalized, which is early enough to see writes in place."""
    if private.FunctionalMode:
        rule = functools.partial(_rule, signature, stand_in)
        torch.library.register_torch_dispatch(op, private.FunctionalMode, rule, lib=library)


def refuse_hidden_write(name: str) -> None:
    """For the fake kernel of an op that writes. The exporter reaches it only if the rule was passed by."""
    if private.onnx_translations() is not None:
        raise Error(f"{name} writes in place. Give torch.onnx.export the program as it was before run_decompositions")


@private.never_compiled
def _rule(
    signature: Signature, stand_in: StandIn | None, mode: Any, op: Any, types: Any, given: Sequence[Any], keywords: Any
) -> Any:
    registry = private.onnx_translations()
    if registry is None or _keeps_the_op(signature, op, registry):
        return mode.__torch_dispatch__(op, types, given, keywords)
    if stand_in is None:
        raise missing(signature.qualified_name)

    from opweld.pytorch.onnx import translations  # which needs the exporter's own packages

    translations.add_to(registry)
    with mode:
        results = stand_in(signature.complete(tuple(given)))
    if private.is_making_a_graph():
        tracer = private.graph_tracer()
        translations.inline_constants(tracer.graph, tracer.root)
    return results


def _keeps_the_op(signature: Signature, op: Any, registry: Any) -> bool:
    """`custom_translation_table=` comes first, and a run that makes no graph only looks for writes."""
    return not signature.writes and (registry.is_registered(op) or not private.is_making_a_graph())
