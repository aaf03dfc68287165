"""The nearest-neighbour search behind three_nn, knn and chamfer. It chooses an algorithm and launches it.

The caller has checked the shapes, and all tensors are contiguous.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._clouds import Clouds
from opweld.ops._origins import in_float32, in_three_dimensions
from opweld.ops._tuning import when_asked
from opweld.ops.neighbours.arguments import check_batches
from opweld.ops.neighbours.box_tree import build_box_trees

_few = ow.Module(Path("few_nearest.cu"), cpu=Path("nearest.cpp"))
_many = ow.Module(Path("many_nearest.cu"))
_tiled = ow.Module(Path("tiled_scan.cu"))

_ALWAYS_SCAN = 128  # points in a cloud, up to which the GPU always uses brute force
_MOST_SCANNED = 8192  # and above which it never does
_FEW = 3  # the most neighbours that few_nearest.cu finds
_MOST_IN_ORDER = 64  # neighbours that the CPU keeps sorted while it searches

# As in the kernels.
_BLOCK, _MOST_ROWS = 128, 8
_TILE_BLOCK, _TILE_QUERIES, _TILE_POINTS = 256, 64, 128


class Fitted(NamedTuple):
    most_scanned_pairs: int = 2**23
    busy_threads: int = 2**16


USUAL = Fitted()
TUNED = when_asked(USUAL, most_scanned_pairs=(0, 2**28), busy_threads=(2**14, 2**18))


def nearest_into(
    op: str,
    dist2: torch.Tensor,
    idx: torch.Tensor,
    points: Clouds,
    queries: Clouds,
    k: int,
    fitted: Fitted,
    *,
    missing: int = -1,
    global_indices: bool = False,
) -> None:
    """Writes ``k`` neighbours for each query. Stacked batches and the last two arguments are for three_nn alone."""
    check_batches(op, points, queries)
    total = queries.rows
    if total == 0 or queries.clouds == 0 or k == 0:
        return
    if points.values.dtype == torch.float64 or queries.values.dtype == torch.float64:
        points, queries = in_float32(points, queries)
    points, queries = in_three_dimensions(points), in_three_dimensions(queries)
    dims, bound, kept = points.dims, points.bounds_dtype, 1 if k == 1 else _FEW
    search = (*points[:3], *queries, k, dist2, idx)
    if not ow.uses_cuda_source(idx):
        kept = kept if k <= _FEW else -(-k // 4) * 4 if k <= _MOST_IN_ORDER else 0
        if dims == 3:
            _few["search_clouds_cpu", kept, bound](*search, missing, global_indices)
        else:
            _few["scan_clouds_cpu", kept](*search, dims)
    elif dims == 3 and _trees_pay(points, queries, fitted):
        trees = build_box_trees(points)
        where = (total, trees.floats, trees.nodes_at)
        if k <= _FEW:
            launch = _few["search_boxes", kept, bound][-(-4 * total // _BLOCK), _BLOCK, _stack_bytes(trees.levels)]
            launch(*search, missing, global_indices, *where)
        else:
            _many["search_by_warps", _rows_for(k)][-(-32 * total // _BLOCK), _BLOCK](*search, *where)
    elif dims == 3 and k <= _FEW:
        team_bits = max(min(fitted.busy_threads // total, points.rows // points.clouds // 8, 32), 4).bit_length() - 1
        launch = _few["scan_clouds", kept, bound][-(-(total << team_bits) // _BLOCK), _BLOCK]
        launch(*search, missing, global_indices, total, team_bits)
    else:
        _scan_tiles(dist2, idx, points, queries, k, fitted)


def nearest_both_ways(op: str, a: Clouds, b: Clouds, fitted: Fitted) -> tuple[torch.Tensor, ...]:
    """``dist2`` and ``idx`` of the nearest point of ``b`` to each of ``a``, then of ``a`` to each of ``b``."""
    check_batches(op, a, b)
    from_a, from_b = (
        [side.values.new_empty(side.values.shape[:-1], dtype=dtype) for dtype in (torch.float32, torch.int32)]
        for side in (a, b)
    )
    # float64 clouds are searched one way at a time, since each way has its own origins.
    together = a.dims <= 3 and a.values.dtype == torch.float32 and a.rows and b.rows and a.clouds
    if together:
        a, b = in_three_dimensions(a), in_three_dimensions(b)
    if together and not ow.uses_cuda_source(a.values):
        _few["search_both_ways_cpu"](*a[:3], *from_a, *b[:3], *from_b, a.clouds)
    elif together and _trees_pay(a, b, fitted) and _trees_pay(b, a, fitted):
        trees = build_box_trees(a, b)
        grid = (-(-4 * max(a.rows, b.rows) // _BLOCK), 2)
        launch = _few["search_both_ways"][grid, _BLOCK, _stack_bytes(trees.levels)]
        launch(*a[:3], a.rows, *from_a, *b[:3], b.rows, *from_b, a.clouds, *trees[:3])
    else:
        nearest_into(op, from_a[0], from_a[1], b, a, 1, fitted)
        nearest_into(op, from_b[0], from_b[1], a, b, 1, fitted)
    return (*from_a, *from_b)


def _trees_pay(points: Clouds, queries: Clouds, fitted: Fitted) -> bool:
    mean = points.rows // points.clouds
    is_small = mean * queries.rows <= fitted.most_scanned_pairs or mean <= _ALWAYS_SCAN
    return not is_small or points.typical_size > _MOST_SCANNED


def _stack_bytes(levels: int) -> int:
    """The shared memory for a block's stacks, with an entry for each thread and level."""
    return levels * _BLOCK * 4


def _rows_for(k: int) -> int:
    """Rows of 32 in a warp's shortlist."""
    return min(1 << ((k - 1) // 32).bit_length(), _MOST_ROWS)


def _scan_tiles(
    dist2: torch.Tensor, idx: torch.Tensor, points: Clouds, queries: Clouds, k: int, fitted: Fitted
) -> None:
    total, clouds, rows = queries.rows, queries.clouds, _rows_for(k)
    blocks = clouds * -(-queries.size // _TILE_QUERIES) if queries.bounds is None else total // _TILE_QUERIES + clouds
    # If there are too few queries to fill the GPU, each cloud is split into parts, each much longer than k.
    parts = max(min(fitted.busy_threads // (blocks * _TILE_BLOCK), points.typical_size // max(_TILE_POINTS, 8 * k)), 1)
    found = (dist2, idx) if parts == 1 else (dist2.new_empty(total, parts * k), idx.new_empty(total, parts * k))
    _tiled["scan_tiles", rows][(blocks, parts), _TILE_BLOCK](*points[:3], *queries, k, *found, points.dims)
    if parts > 1:
        _tiled["merge_parts", rows][-(-32 * total // _BLOCK), _BLOCK](*found, parts * k, k, dist2, idx, total)
