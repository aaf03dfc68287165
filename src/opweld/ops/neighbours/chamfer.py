"""Each point's squared distance to the other cloud."""

from __future__ import annotations

from torch import Tensor

import opweld as ow
from opweld.ops._clouds import POINTS, Batch, Clouds, all_ragged, floating_values, in_common_dtype
from opweld.ops.neighbours.distances import distance_gradients
from opweld.ops.neighbours.nearest import TUNED, Fitted, nearest_both_ways
from opweld.ops.onnx import neighbours as onnx


def chamfer(a: Batch, b: Batch) -> tuple[Batch, Batch]:
    """The squared distance from each point of ``a`` to its nearest in ``b``, and from each of ``b`` to ``a``.

    ``a`` is ``[B, N, D]`` and ``b`` is ``[B, M, D]``, or both are ragged. The results are float32 ``[B, N]`` and
    ``[B, M]``, and differentiable in both clouds. They are inf where ``knn`` would find no neighbour.
    """
    op = _ragged if all_ragged("chamfer", a=a, b=b) else _dense
    floating_values(a, "chamfer", "a")
    floating_values(b, "chamfer", "b")
    dist2_a, _, dist2_b, _ = op(*in_common_dtype(a, b))
    return dist2_a, dist2_b


def _backward(
    grad_dist2_a: Batch, grad_dist2_b: Batch, a: Batch, b: Batch, idx_a: Batch, idx_b: Batch
) -> dict[str, Tensor]:
    b_as_points, a_as_queries = distance_gradients(grad_dist2_a, b, a, idx_a)
    a_as_points, b_as_queries = distance_gradients(grad_dist2_b, a, b, idx_b)
    return {"a": a_as_points + a_as_queries, "b": b_as_points + b_as_queries}


@ow.op(
    "opweld::chamfer(U[B, N, D] a, U[B, M, D] b)"
    " -> (float32[B, N] dist2_a, int32[B, N] idx_a, float32[B, M] dist2_b, int32[B, M] idx_b)",
    types=POINTS,
    requires="D >= 1",
    backward=_backward,
    batch="B",
    onnx=onnx.chamfer,
    replay=True,
    pure=True,
    capturable=True,
    **TUNED,
)
def _dense(a: Tensor, b: Tensor, most_scanned_pairs: int, busy_threads: int) -> tuple[Tensor, ...]:
    return nearest_both_ways("chamfer", Clouds.of(a), Clouds.of(b), Fitted(most_scanned_pairs, busy_threads))


@ow.op(
    "opweld::chamfer_ragged(U[B, *N, D] a, U[B, *M, D] b)"
    " -> (float32[B, *N] dist2_a, int32[B, *N] idx_a, float32[B, *M] dist2_b, int32[B, *M] idx_b)",
    types=POINTS,
    requires="D >= 1",
    backward=_backward,
    onnx=onnx.chamfer_ragged,
    replay=True,
    pure=True,
    capturable=True,
    **TUNED,
)
def _ragged(a: ow.Ragged, b: ow.Ragged, most_scanned_pairs: int, busy_threads: int) -> tuple[Tensor, ...]:
    return nearest_both_ways("chamfer", Clouds.of(a), Clouds.of(b), Fitted(most_scanned_pairs, busy_threads))
