"""Softmax along each row."""

from __future__ import annotations

import torch

import opweld as ow
from opweld.ops.onnx import rows as onnx
from opweld.ops.ragged.reductions import ragged_sum, spread
from opweld.ops.ragged.rows import SETTINGS, Fitted, Kind, over_rows


@ow.op(
    "opweld::ragged_softmax(T[B, *N, ...] x) -> T[B, *N, ...] out",
    backward=lambda out, grad_out: {"x": _backward(out, grad_out)},
    onnx=onnx.softmax,
    **SETTINGS,
)
def ragged_softmax(x: ow.Ragged, least_tile: int, most_tile: int, more_resident: int) -> torch.Tensor:
    """Softmax over the items of each row, separately for each element of an item."""
    return over_rows(
        Kind.SOFTMAX, Fitted(least_tile, most_tile, more_resident), x, torch.empty_like(x.values), x.values
    )


def _second_order(weights: ow.Ragged, incoming: ow.Ragged, grad_out: ow.Ragged) -> dict[str, torch.Tensor]:
    def expected(values: torch.Tensor) -> torch.Tensor:
        return spread(ragged_sum(weights.with_values(weights.values * values)), weights, False).values

    first, second = incoming.values, grad_out.values
    return {
        "weights": second * (first - expected(first)) - first * expected(second),
        "incoming": _backward(weights, weights.with_values(second)).values,
    }


@ow.op(
    "opweld::ragged_softmax_backward(T[B, *N, ...] weights, T[B, *N, ...] incoming) -> T[B, *N, ...] out",
    backward=_second_order,
    **SETTINGS,
)
def _backward(
    weights: ow.Ragged, incoming: ow.Ragged, least_tile: int, most_tile: int, more_resident: int
) -> torch.Tensor:
    out = torch.empty_like(weights.values)
    return over_rows(
        Kind.SOFTMAX_GRADIENT,
        Fitted(least_tile, most_tile, more_resident),
        weights,
        out,
        weights.values,
        incoming.values,
    )
