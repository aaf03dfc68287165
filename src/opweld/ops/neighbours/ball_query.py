"""Ball query: the first k points within a radius of each centre."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch

import opweld as ow
from opweld.ops._clouds import POINTS_AND_QUERIES, Batch, Clouds, all_ragged, coordinates
from opweld.ops._origins import in_float32, in_three_dimensions
from opweld.ops._tuning import when_asked
from opweld.ops.neighbours.arguments import check_batches, squared_radius
from opweld.ops.onnx import neighbours as onnx

_MOST_GRIDDED = 6  # dimensions on the GPU; in more, the three that a grid holds rule out too few points

_kernels = ow.Module(Path("ball_query.cu"), cpu=Path("ball_query.cpp"), defines={"MOST_GRIDDED": _MOST_GRIDDED})

_LEAST_CHUNK_BITS, _MOST_CHUNK_BITS = 11, 22  # a bucket has 23 bits for its length
_CELL_WIDTH = 2.02  # in radii: the ball's diameter, and a margin for rounding


class Fitted(NamedTuple):
    longest_scan: int = 2048  # points in a cloud, up to which brute force beats building grids
    longest_unboxed: int = 2**16  # points in a cloud, up to which buckets get no bounding boxes
    chunks_bits: int = 6  # a cloud has up to 64 chunks, which bounds the look-ups of a search


_USUAL = Fitted()
_TUNED = when_asked(_USUAL, longest_scan=(256, 16384), longest_unboxed=(0, 2**22), chunks_bits=(4, 8))


def ball_query(points: Batch, centres: Batch, radius: float, k: int, pad: str = "first") -> Batch:
    """For each centre, the ``k`` lowest indices of the points nearer than ``radius``.

    ``points`` is ``[B, N, D]`` and ``centres`` is ``[B, M, D]``, or both are ragged. The result is int32
    ``[B, M, k]``, ascending and local to each cloud. A row with fewer hits is padded with its first, or with -1 if
    ``pad`` is "none". A row with no hit is all -1. A point with a NaN or infinite coordinate is in no ball.
    """
    is_ragged = all_ragged("ball_query", points=points, centres=centres)
    if pad == "first":
        op = _ragged if is_ragged else _dense
    elif pad == "none":
        op = _ragged_unpadded if is_ragged else _dense_unpadded
    else:
        raise ValueError(f'ball_query: pad must be "first" or "none", got {pad!r}')
    return op(coordinates(points, "ball_query", "points"), coordinates(centres, "ball_query", "centres"), radius, k)


def _define(name: str, ragged: bool, repeats: bool) -> Any:
    star = "*" if ragged else ""

    @ow.op(
        f"opweld::{name}(U[B, {star}N, D] points, V[B, {star}M, D] centres, float radius, int k)"
        f" -> int32[B, {star}M, k] idx",
        types=POINTS_AND_QUERIES,
        requires="k >= 0 and D >= 1",
        onnx=functools.partial(onnx.ball_query_ragged if ragged else onnx.ball_query, repeats=repeats),
        replay=True,
        pure=True,
        capturable=True,
        **_TUNED,
    )
    def query(
        points: Batch, centres: Batch, radius: float, k: int, longest_scan: int, longest_unboxed: int, chunks_bits: int
    ) -> torch.Tensor:
        queries, fitted = Clouds.of(centres), Fitted(longest_scan, longest_unboxed, chunks_bits)
        idx = queries.values.new_empty(*queries.values.shape[:-1], k, dtype=torch.int32)
        ball_query_into(idx, Clouds.of(points), queries, radius, k, marks=k, repeats=repeats, fitted=fitted)
        return idx

    return query


_dense = _define("ball_query", ragged=False, repeats=True)
_ragged = _define("ball_query_ragged", ragged=True, repeats=True)
_dense_unpadded = _define("ball_query_unpadded", ragged=False, repeats=False)
_ragged_unpadded = _define("ball_query_unpadded_ragged", ragged=True, repeats=False)


def ball_query_into(
    idx: torch.Tensor,
    points: Clouds,
    centres: Clouds,
    radius: float,
    k: int,
    *,
    marks: int,
    repeats: bool = True,
    limit: float | None = None,
    fitted: Fitted = _USUAL,
) -> None:
    """Writes a ball query into ``idx``: int32, ``k`` for each centre, local to its cloud.

    A row with no hit gets -1 in its first ``marks`` slots, and the rest is not written. opweld passes ``k``,
    OpenPCDet's stack form 1, and its batch form and pointnet2_ops 0. A row with fewer than ``k`` hits is padded with
    its first hit if ``repeats`` is set, and otherwise with -1. ``limit`` overrides the squared radius, for an original
    that rounds it differently.

    Both batches have the same layout. The caller has checked the shapes, and all tensors are contiguous.
    """
    limit = squared_radius("ball_query", radius) if limit is None else limit
    check_batches("ball_query", points, centres)
    queries = centres.rows
    if queries == 0 or k == 0 or centres.clouds == 0:
        return
    if points.values.dtype == torch.float64 or centres.values.dtype == torch.float64:
        points, centres = in_float32(points, centres)
    points, centres = in_three_dimensions(points), in_three_dimensions(centres)
    scale = 1 / (_CELL_WIDTH * math.sqrt(limit)) if limit else 1.0
    values, bounds, size, _ = points
    bound, typical, dims = points.bounds_dtype, points.typical_size, points.dims
    search = (values, bounds, size, *centres, limit, k, marks, repeats, idx)
    if not ow.uses_cuda_source(idx):
        _kernels["search_clouds_cpu", bound, dims > 3](*search, scale, dims)
    elif dims > _MOST_GRIDDED or (dims > 3 and typical <= fitted.longest_scan):
        quads = 1 if dims <= 4 else 2 if dims <= 8 else 4
        _kernels["scan_wide", bound, quads][-(-queries // 32), 256](*search, queries, dims)
    elif typical <= fitted.longest_scan:
        _kernels["scan_clouds", bound][-(-queries // 32), 256](*search, queries)
    else:
        plan = _plan_grids(points.rows, typical, ow.device_info(idx).max_shared, fitted)
        grids = (dims, scale, *plan.layout, values.new_empty(plan.words))
        _kernels["build_grids", plan.shared > 0, plan.boxed][plan.chunks, 1024, plan.shared](values, *grids)
        _kernels["search_grids", bound, plan.boxed, dims > 3][-(-queries // 4), 128](*search, queries, *grids)


class _Grids(NamedTuple):
    """A hashed grid for each chunk of a batch's rows."""

    chunks: int
    layout: tuple[int, int, int]  # the rows in all, and the logarithms of a chunk's rows and of its buckets
    boxed: bool  # whether a search tests a bucket's bounding box first, which pays only in large clouds
    words: int  # of scratch
    shared: int  # bytes for a chunk's counters; 0 if they do not fit, and go in the scratch


@functools.lru_cache(64)
def _plan_grids(rows: int, typical: int, max_shared: int, fitted: Fitted) -> _Grids:
    chunk_bits = min(max(_LEAST_CHUNK_BITS, (typical - 1).bit_length() - fitted.chunks_bits), _MOST_CHUNK_BITS)
    chunks = -(-rows >> chunk_bits)
    boxed = typical > fitted.longest_unboxed
    counter_words = 2 if boxed else 1
    # Two buckets per point if their counters fit in shared memory, and at least one for every two points.
    fitting_bits = ((max_shared - 64) // (4 * counter_words)).bit_length() - 1
    bucket_bits = max(min(chunk_bits + 1, fitting_bits), chunk_bits - 1)
    shared = 4 * counter_words << bucket_bits if bucket_bits <= fitting_bits else 0
    words = 4 * rows + (2 if shared else 2 + counter_words) * (chunks << bucket_bits)
    return _Grids(chunks, (rows, chunk_bits, bucket_bits), boxed, words, shared)
