"""The k nearest points to each query."""

from __future__ import annotations

import operator

import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import POINTS, Batch, Clouds, all_ragged, floating_values, in_common_dtype
from opweld.ops.neighbours.distances import distance_gradients
from opweld.ops.neighbours.nearest import TUNED, Fitted, nearest_into
from opweld.ops.onnx import neighbours as onnx

_MOST_NEIGHBOURS = 2**30


def knn(points: Batch, queries: Batch, k: int) -> tuple[Batch, Batch]:
    """For each query, the squared distances and the indices of the ``k`` nearest points, nearest first.

    ``points`` is ``[B, N, D]`` and ``queries`` is ``[B, Q, D]``, or both are ragged. The results are float32 and
    int32 ``[B, Q, k]``; indices are local to each cloud, and the lowest wins a tie. A missing neighbour is inf
    and -1. A point with a NaN or infinite coordinate is nobody's neighbour, and has none. The distances are
    differentiable in both clouds.
    """
    if not isinstance(k, (int, torch.SymInt)) and hasattr(k, "__index__"):
        k = operator.index(k)
    if isinstance(k, bool) or not isinstance(k, (int, torch.SymInt)):
        raise TypeError(f"knn: k must be an int, got {type(k).__name__}")
    if not 0 <= k <= _MOST_NEIGHBOURS:
        raise ValueError(f"knn: k must be between 0 and {_MOST_NEIGHBOURS}, got {k}")
    op = _ragged if all_ragged("knn", points=points, queries=queries) else _dense
    floating_values(points, "knn", "points")
    floating_values(queries, "knn", "queries")
    return op(*in_common_dtype(points, queries), k)


def _backward(grad_dist2: Batch, points: Batch, queries: Batch, idx: Batch) -> dict[str, Tensor]:
    return dict(zip(("points", "queries"), distance_gradients(grad_dist2, points, queries, idx), strict=True))


@ow.op(
    "opweld::knn(U[B, N, D] points, U[B, Q, D] queries, int k) -> (float32[B, Q, k] dist2, int32[B, Q, k] idx)",
    types=POINTS,
    requires="D >= 1",
    backward=_backward,
    batch="B",
    onnx=onnx.knn,
    replay=True,
    pure=True,
    capturable=True,
    **TUNED,
)
def _dense(
    points: Tensor, queries: Tensor, k: int, most_scanned_pairs: int, busy_threads: int
) -> tuple[Tensor, Tensor]:
    return _search(Clouds.of(points), Clouds.of(queries), k, Fitted(most_scanned_pairs, busy_threads))


@ow.op(
    "opweld::knn_ragged(U[B, *N, D] points, U[B, *Q, D] queries, int k)"
    " -> (float32[B, *Q, k] dist2, int32[B, *Q, k] idx)",
    types=POINTS,
    requires="D >= 1",
    backward=_backward,
    onnx=onnx.knn_ragged,
    replay=True,
    pure=True,
    capturable=True,
    **TUNED,
)
def _ragged(
    points: ow.Ragged, queries: ow.Ragged, k: int, most_scanned_pairs: int, busy_threads: int
) -> tuple[Tensor, Tensor]:
    return _search(Clouds.of(points), Clouds.of(queries), k, Fitted(most_scanned_pairs, busy_threads))


def _search(points: Clouds, queries: Clouds, k: int, fitted: Fitted) -> tuple[Tensor, Tensor]:
    shape = (*queries.values.shape[:-1], k)
    dist2, idx = (queries.values.new_empty(shape, dtype=dtype) for dtype in (torch.float32, torch.int32))
    nearest_into("knn", dist2, idx, points, queries, k, fitted)
    return dist2, idx
