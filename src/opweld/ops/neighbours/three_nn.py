"""The three nearest points to each query."""

from __future__ import annotations

import torch

import opweld as ow
from opweld.ops._clouds import POINTS_AND_QUERIES, Batch, Clouds, all_ragged, coordinates
from opweld.ops.neighbours.nearest import TUNED, USUAL, Fitted, nearest_into
from opweld.ops.onnx import neighbours as onnx


def three_nn(points: Batch, queries: Batch) -> tuple[Batch, Batch]:
    """For each query, the squared distances and the indices of the three nearest points, nearest first.

    ``points`` is ``[B, N, 3]`` and ``queries`` is ``[B, Q, 3]``, or both are ragged. The results are float32
    and int32 ``[B, Q, 3]``; indices are local to each cloud, and the lowest wins a tie. A missing neighbour
    is inf and -1. A point with a NaN or infinite coordinate is nobody's neighbour, and has none.
    """
    op = _ragged if all_ragged("three_nn", points=points, queries=queries) else _dense
    return op(coordinates(points, "three_nn", "points"), coordinates(queries, "three_nn", "queries"))


@ow.op(
    "opweld::three_nn(U[B, N, 3] points, V[B, Q, 3] queries) -> (float32[B, Q, 3] dist2, int32[B, Q, 3] idx)",
    types=POINTS_AND_QUERIES,
    onnx=onnx.knn,
    replay=True,
    pure=True,
    capturable=True,
    **TUNED,
)
def _dense(
    points: torch.Tensor, queries: torch.Tensor, B: int, N: int, Q: int, most_scanned_pairs: int, busy_threads: int
) -> tuple[torch.Tensor, torch.Tensor]:
    return _search(Clouds(points, None, N, B), Clouds(queries, None, Q, B), Fitted(most_scanned_pairs, busy_threads))


@ow.op(
    "opweld::three_nn_ragged(U[B, *N, 3] points, V[B, *Q, 3] queries)"
    " -> (float32[B, *Q, 3] dist2, int32[B, *Q, 3] idx)",
    types=POINTS_AND_QUERIES,
    onnx=onnx.knn_ragged,
    replay=True,
    pure=True,
    capturable=True,
    **TUNED,
)
def _ragged(
    points: ow.Ragged, queries: ow.Ragged, most_scanned_pairs: int, busy_threads: int
) -> tuple[torch.Tensor, torch.Tensor]:
    return _search(Clouds.of(points), Clouds.of(queries), Fitted(most_scanned_pairs, busy_threads))


def _search(points: Clouds, queries: Clouds, fitted: Fitted) -> tuple[torch.Tensor, torch.Tensor]:
    dist2, idx = results_for(queries.values)
    three_nn_into(dist2, idx, points, queries, missing=-1, global_indices=False, fitted=fitted)
    return dist2, idx


def results_for(queries: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Allocates ``dist2`` and ``idx``."""
    return torch.empty_like(queries, dtype=torch.float32), torch.empty_like(queries, dtype=torch.int32)


def three_nn_into(
    dist2: torch.Tensor,
    idx: torch.Tensor,
    points: Clouds,
    queries: Clouds,
    *,
    missing: int,
    global_indices: bool,
    fitted: Fitted = USUAL,
) -> None:
    """Write three neighbours for each query into ``dist2`` (float32) and ``idx`` (int32).

    An absent neighbour is inf and ``missing``: -1 for opweld, 0 for OpenPCDet and pointnet2_ops.
    ``global_indices`` adds the cloud's first row to every index, missing ones too, as OpenPCDet's stack form
    does. Both batches have the same layout. The caller has checked the shapes, and all tensors are contiguous.
    """
    nearest_into("three_nn", dist2, idx, points, queries, 3, fitted, missing=missing, global_indices=global_indices)
