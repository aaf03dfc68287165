"""Workarounds for two bugs of the default exporter that affect most models with point operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import ir

from opweld.pytorch.onnx import private as exporter

_DROPPED = 1.001e-8  # with room for rounding


def add_to(registry: Any) -> None:
    aten = torch.ops.aten
    repairs: dict[Any, Callable[..., Any]] = {
        aten.add.Tensor: _keep_small_term,
        aten.index.Tensor: _widen,
        aten.index_put.default: _widen,
    }
    for op, repair in repairs.items():
        exporter.wrap_onnx_translations(registry, op, repair)


def _keep_small_term(add: Callable[..., Any], a: Any, b: Any, **keywords: Any) -> Any:
    """ONNX Script's optimizer drops a term of up to 1e-8, unless it has a dimension.

    PointNet++ weights neighbours by `1 / (distance + 1e-8)`, so each point that was sampled would give NaN.
    """
    term = exporter.node_in_translation().args[1]
    if isinstance(term, torch.fx.Node) and term.target is torch.ops.aten.scalar_tensor.default:  # unless float32
        term = term.args[0]
    if isinstance(term, float) and 0 < abs(term) <= _DROPPED and isinstance(a, ir.Value) and a.shape:
        (b,) = exporter.add_onnx_node("Constant", value=ir.tensor([term], dtype=a.dtype))
    return add(a, b, **keywords)


def _widen(index: Callable[..., Any], tensor: Any, indices: Sequence[Any], *rest: Any, **keywords: Any) -> Any:
    """Casts int32 indices, which the exporter would pass to ONNX operators that only accept int64."""

    def widened(value: Any) -> Any:
        if value is None or value.dtype != ir.DataType.INT32:
            return value
        (wide,) = exporter.add_onnx_node("Cast", value, to=int(ir.DataType.INT64))
        wide.dtype, wide.shape = ir.DataType.INT64, value.shape
        return wide

    return index(tensor, [widened(value) for value in indices], *rest, **keywords)
