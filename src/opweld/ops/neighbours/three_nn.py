"""The three nearest points to each query."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._clouds import POINTS_AND_QUERIES, Batch, Clouds, all_ragged, coordinates
from opweld.ops._origins import in_float32
from opweld.ops._tuning import when_asked
from opweld.ops.neighbours.arguments import check_batches
from opweld.ops.neighbours.box_tree import build_box_trees

_kernels = ow.Module(Path("three_nn.cu"), cpu=Path("three_nn.cpp"))

_ALWAYS_SCAN = 128  # points in a cloud
_MOST_SCANNED = 8192
_BLOCK = 128


class Fitted(NamedTuple):
    most_scanned_pairs: int = 2**23
    busy_threads: int = 2**16


_USUAL = Fitted()
_TUNED = when_asked(_USUAL, most_scanned_pairs=(0, 2**28), busy_threads=(2**14, 2**18))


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
    replay=True,
    pure=True,
    capturable=True,
    **_TUNED,
)
def _dense(
    points: torch.Tensor, queries: torch.Tensor, B: int, N: int, Q: int, most_scanned_pairs: int, busy_threads: int
) -> tuple[torch.Tensor, torch.Tensor]:
    return _search(Clouds(points, None, N, B), Clouds(queries, None, Q, B), Fitted(most_scanned_pairs, busy_threads))


@ow.op(
    "opweld::three_nn_ragged(U[B, *N, 3] points, V[B, *Q, 3] queries)"
    " -> (float32[B, *Q, 3] dist2, int32[B, *Q, 3] idx)",
    types=POINTS_AND_QUERIES,
    replay=True,
    pure=True,
    capturable=True,
    **_TUNED,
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
    """Room for ``dist2`` and ``idx``."""
    return torch.empty_like(queries, dtype=torch.float32), torch.empty_like(queries, dtype=torch.int32)


def three_nn_into(
    dist2: torch.Tensor,
    idx: torch.Tensor,
    points: Clouds,
    queries: Clouds,
    *,
    missing: int,
    global_indices: bool,
    fitted: Fitted = _USUAL,
) -> None:
    """Write three neighbours for each query into ``dist2`` (float32) and ``idx`` (int32).

    An absent neighbour is inf and ``missing``: -1 for opweld, 0 for OpenPCDet and pointnet2_ops.
    ``global_indices`` adds the cloud's first row to every index, missing ones too, as OpenPCDet's stack form
    does. Both batches have the same layout. The caller, a host side, vouches for shapes, and that all is
    contiguous.
    """
    check_batches("three_nn", points, queries)
    total = queries.rows
    if total == 0 or queries.clouds == 0:
        return
    if points.values.dtype == torch.float64 or queries.values.dtype == torch.float64:
        points, queries = in_float32(points, queries)
    values, bounds, size, clouds = points
    bound, mean = points.bounds_dtype, points.rows // clouds
    search = (bounds, size, *queries, missing, global_indices, dist2, idx)
    if not ow.uses_cuda_source(idx):
        _kernels["search_clouds_cpu", bound](values, *search)
    elif mean <= _ALWAYS_SCAN or (mean * total <= fitted.most_scanned_pairs and points.typical_size <= _MOST_SCANNED):
        team_bits = max(min(fitted.busy_threads // total, mean // 8, 32), 4).bit_length() - 1
        _kernels["scan_clouds", bound][-(-(total << team_bits) // _BLOCK), _BLOCK](values, *search, total, team_bits)
    else:
        trees, nodes_at, levels = build_box_trees(points)
        stacks = levels * _BLOCK * 4  # a box a level may wait
        _kernels["search_boxes", bound][-(-4 * total // _BLOCK), _BLOCK, stacks](*search, total, trees, nodes_at)
