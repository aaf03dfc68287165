"""Interpolating between three points.

The sum over taps and channels of ``weight * features * grad`` is linear in each of the three. Interpolation and its
two gradients are that sum's three derivatives, so each one's backward is the other two.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Batch, Clouds, all_ragged
from opweld.ops.grouping import planes, rows
from opweld.ops.grouping.any_layout import accumulator, weight_gradient
from opweld.ops.grouping.copies import narrowed
from opweld.ops.grouping.grouping import INDICES
from opweld.ops.onnx import grouping as onnx

_BATCHES = (Tensor, ow.Ragged)


def three_interpolate(features: Batch, idx: Batch, weight: Batch) -> Batch:
    """For each query, the weighted sum of three points' features. Differentiable in ``features`` and ``weight``.

    ``[B, C, N]`` features with ``[B, Q, 3]`` indices and weights give ``[B, C, Q]``. Ragged ``[B, *N, C]`` with
    ``[B, *Q, 3]`` give ``[B, *Q, C]``. An index of -1 adds nothing, whatever its weight. The sum is taken in
    float32, or float64 for such features, and the result has the features' dtype.
    """
    if isinstance(features, Tensor) and isinstance(idx, Tensor) and isinstance(weight, Tensor):
        return _dense(features, idx, weights_for(features, weight))
    ragged = all_ragged("three_interpolate", features=features, idx=idx, weight=weight)
    return (_ragged if ragged else _dense)(features, idx, weights_for(features, weight))


def weights_for(features: Any, weight: Any) -> Any:
    """``weight`` in the dtype that ``features`` are summed in. Invalid arguments are left for the op to report."""
    if isinstance(features, _BATCHES) and isinstance(weight, _BATCHES):
        dtype = accumulator(features.dtype)
        if weight.dtype != dtype and weight.dtype.is_floating_point:
            return weight.to(dtype)
    return weight


@ow.op(
    "opweld::three_interpolate(T[B, C, N] features, I[B, Q, 3] idx, acc(T)[B, Q, 3] weight) -> T[B, C, Q] out",
    types=INDICES,
    backward=lambda grad_out, features, idx, weight, N, needs: {
        "features": spread_planes(grad_out, idx, weight, N) if "features" in needs else None,
        "weight": _dot_planes(features, idx, grad_out) if "weight" in needs else None,
    },
    onnx=onnx.interpolate,
    replay=True,
    pure=True,
    capturable=True,
    **planes.TUNED,
)
def _dense(features: Tensor, idx: Tensor, weight: Tensor, B: int, C: int, Q: int, reuse: int, waves: int) -> Tensor:
    out = features.new_empty(B, C, Q)
    planes.gather_into("three_interpolate", out, features, idx, weight, fitted=planes.Fitted(reuse, waves))
    return out


@ow.op(
    "opweld::spread_planes(T[B, C, Q] grad, I[B, Q, 3] idx, acc(T)[B, Q, 3] weight, int N) -> T[B, C, N] sums",
    types=INDICES,
    backward=lambda grad_sums, grad, idx, weight, needs: {
        "grad": _dense(grad_sums, idx, weight) if "grad" in needs else None,
        "weight": _dot_planes(grad_sums, idx, grad) if "weight" in needs else None,
    },
    replay=True,
    pure=True,
    capturable=True,
    **planes.TUNED,
)
def spread_planes(grad: Tensor, idx: Tensor, weight: Tensor, B: int, C: int, N: int, reuse: int, waves: int) -> Tensor:
    """The gradient of a dense interpolation's features."""
    sums = weight.new_empty(B, C, N)
    planes.scatter_into("three_interpolate", sums, grad, idx, weight, clear=True, fitted=planes.Fitted(reuse, waves))
    return narrowed(sums, grad.dtype)


@ow.op(
    "opweld::dot_planes(T[B, C, N] features, I[B, Q, 3] idx, T[B, C, Q] grad) -> acc(T)[B, Q, 3] dots",
    types=INDICES,
    backward=lambda grad_dots, features, idx, grad, N, needs: {
        "features": spread_planes(grad, idx, grad_dots, N) if "features" in needs else None,
        "grad": _dense(features, idx, grad_dots) if "grad" in needs else None,
    },
    replay=True,
    pure=True,
    capturable=True,
)
def _dot_planes(features: Tensor, idx: Tensor, grad: Tensor) -> Tensor:
    return weight_gradient(grad, planes.clouds_of(features), Clouds.of(idx))


def _rows_backward(
    grad_out: Tensor,
    features: Tensor,
    point_bounds: Tensor | None,
    idx: Tensor,
    query_bounds: Tensor | None,
    weight: Tensor,
    needs: frozenset[str],
) -> dict[str, Tensor | None]:
    return {
        "features": _spread_rows(grad_out, idx, weight, features.shape[0], point_bounds, query_bounds)
        if "features" in needs
        else None,
        "weight": _dot_rows(features, idx, grad_out, point_bounds, query_bounds) if "weight" in needs else None,
    }


@ow.op(
    "opweld::three_interpolate_ragged(T[B, *N, C] features, I[B, *Q, 3] idx, acc(T)[B, *Q, 3] weight)"
    " -> T[B, *Q, C] out",
    types=INDICES,
    backward=lambda grad_out, features, idx, weight, needs: _rows_backward(
        grad_out.values, features.values, features.offsets, idx.values, idx.offsets, weight.values, needs
    ),
    onnx=onnx.interpolate_ragged,
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def _ragged(features: ow.Ragged, idx: ow.Ragged, weight: ow.Ragged, Q: int, C: int, block: int) -> Tensor:
    out = features.values.new_empty(Q, C)
    rows.gather_into("three_interpolate", out, Clouds.of(features), Clouds.of(idx), weight.values, block=block)
    return out


_OFFSETS = "int64[B]? point_bounds = None, int64[B]? query_bounds = None"


@ow.op(
    f"opweld::interpolate_rows(T[N, C] features, I[Q, 3] idx, acc(T)[Q, 3] weight, {_OFFSETS}) -> T[Q, C] out",
    types=INDICES,
    backward=_rows_backward,
    onnx=onnx.interpolate_rows,
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def interpolate_rows(
    features: Tensor, idx: Tensor, weight: Tensor, point_bounds: Tensor | None, query_bounds: Tensor | None, block: int
) -> Tensor:
    """Interpolation for a ragged batch in plain tensors; without bounds, for one cloud."""
    out = features.new_empty(idx.shape[0], features.shape[1])
    points, queries = rows.clouds_of(features, point_bounds), rows.clouds_of(idx, query_bounds)
    rows.gather_into("three_interpolate", out, points, queries, weight, block=block)
    return out


@ow.op(
    f"opweld::spread_rows(T[Q, C] grad, I[Q, 3] idx, acc(T)[Q, 3] weight, int N, {_OFFSETS}) -> T[N, C] sums",
    types=INDICES,
    backward=lambda grad_sums, grad, idx, weight, point_bounds, query_bounds, needs: {
        "grad": interpolate_rows(grad_sums, idx, weight, point_bounds, query_bounds) if "grad" in needs else None,
        "weight": _dot_rows(grad_sums, idx, grad, point_bounds, query_bounds) if "weight" in needs else None,
    },
    replay=True,
    pure=True,
    capturable=True,
    **rows.TUNED,
)
def _spread_rows(
    grad: Tensor,
    idx: Tensor,
    weight: Tensor,
    N: int,
    point_bounds: Tensor | None,
    query_bounds: Tensor | None,
    block: int,
) -> Tensor:
    sums = weight.new_zeros(N, grad.shape[1])
    points, queries = rows.clouds_of(sums, point_bounds), rows.clouds_of(idx, query_bounds)
    rows.scatter_into("three_interpolate", points, grad, queries, weight, block=block)
    return narrowed(sums, grad.dtype)


@ow.op(
    f"opweld::dot_rows(T[N, C] features, I[Q, 3] idx, T[Q, C] grad, {_OFFSETS}) -> acc(T)[Q, 3] dots",
    types=INDICES,
    backward=lambda grad_dots, features, idx, grad, point_bounds, query_bounds, N, needs: {
        "features": _spread_rows(grad, idx, grad_dots, N, point_bounds, query_bounds) if "features" in needs else None,
        "grad": interpolate_rows(features, idx, grad_dots, point_bounds, query_bounds) if "grad" in needs else None,
    },
    replay=True,
    pure=True,
    capturable=True,
)
def _dot_rows(
    features: Tensor, idx: Tensor, grad: Tensor, point_bounds: Tensor | None, query_bounds: Tensor | None
) -> Tensor:
    return weight_gradient(grad, rows.clouds_of(features, point_bounds), rows.clouds_of(idx, query_bounds))
