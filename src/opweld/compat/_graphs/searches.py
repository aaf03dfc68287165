"""Nearest neighbours and neighbours within a radius, as edges, with the originals' results."""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor

import opweld as ow
from opweld import ops
from opweld.compat._graphs.batches import Partition, SearchInputs, is_same_tensor
from opweld.compat._graphs.edges import edges_of
from opweld.compat._graphs.order import arranged, restored
from opweld.ops._clouds import POINTS_AND_QUERIES, Clouds
from opweld.ops.neighbours.ball_query import ball_query_into

_INPUTS = "U[N, D] x, V[M, D] y, int64[P]? of_x, int64[Q]? of_y, bool is_ptr"
_NEAREST_LANES = 1024  # the threads among which the originals' GPU kernel splits a cloud
_MOST_INITIAL_ENTRIES = 2**24  # a table of neighbours up to this size is allocated at its full width at once


@ow.op(
    f"opweld_graphs::knn({_INPUTS}, int? batch_size, int k, bool cosine, bool loops, bool flip) -> int64[2, ?E] edges",
    types=POINTS_AND_QUERIES,
    requires="k >= 0",
    pure=True,
)
def knn(
    x: Tensor,
    y: Tensor,
    of_x: Tensor | None,
    of_y: Tensor | None,
    is_ptr: bool,
    batch_size: int | None,
    k: int,
    cosine: bool,
    loops: bool,
    flip: bool,
) -> Tensor:
    """Without ``loops`` it looks for one neighbour more, and drops the query's own row if that is among them."""
    if x.numel() == 0 or y.numel() == 0 or k + (not loops) == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    partitions = SearchInputs(x, y, of_x, of_y, is_ptr, batch_size).partitions("knn")
    if cosine:
        x, y = (_directions(x),) * 2 if is_same_tensor(x, y) else (_directions(x), _directions(y))
    points, queries = _clouds(x, y, partitions)
    k = min(k + (not loops), int(partitions[0].lengths.max()))
    return edges_of(_nearest(points, queries, k), points, queries, k, loops, flip)


@ow.op(
    f"opweld_graphs::radius({_INPUTS}, int? batch_size, float r, int max_num_neighbors, bool loops, bool flip)"
    " -> int64[2, ?E] edges",
    types=POINTS_AND_QUERIES,
    requires="r >= 0 and max_num_neighbors >= 0",
    pure=True,
)
def radius(
    x: Tensor,
    y: Tensor,
    of_x: Tensor | None,
    of_y: Tensor | None,
    is_ptr: bool,
    batch_size: int | None,
    r: float,
    max_num_neighbors: int,
    loops: bool,
    flip: bool,
) -> Tensor:
    if x.numel() == 0 or y.numel() == 0 or max_num_neighbors == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    partitions = SearchInputs(x, y, of_x, of_y, is_ptr, batch_size).partitions("radius")
    points, queries = _clouds(x, y, partitions)
    limit = ctypes.c_float(r * r).value  # squared before it is rounded
    wanted = min(max_num_neighbors + (not loops), int(partitions[0].lengths.max()))
    # A huge max_num_neighbors means all of them. So the table starts narrow, and widens while a row is full.
    k = min(wanted, max(_MOST_INITIAL_ENTRIES // len(y), 65))
    while True:
        idx = y.new_empty(len(y), k, dtype=torch.int32)
        ball_query_into(idx, points, queries, r, k, marks=k, repeats=False, limit=limit)
        if k == wanted or idx[:, -1].max() < 0:
            return edges_of(idx, points, queries, max_num_neighbors, loops, flip)
        k = min(4 * k, wanted)


@ow.op(
    f"opweld_graphs::nearest({_INPUTS}) -> int64[N] rows",
    types=POINTS_AND_QUERIES,
    requires="D >= 1",
    pure=True,
)
def nearest(x: Tensor, y: Tensor, of_x: Tensor | None, of_y: Tensor | None, is_ptr: bool) -> Tensor:
    """Here ``x`` holds the queries."""
    if len(x) == 0:
        return x.new_empty(0, dtype=torch.int64)
    in_x, in_y = SearchInputs(x, y, of_x, of_y, is_ptr).partitions("nearest")
    if (unmatched := (in_x.lengths > 0) & (in_y.lengths == 0)).any():
        raise ValueError(f"nearest: cloud {unmatched.argmax()} has points in x but none in y")
    lanes = _NEAREST_LANES if x.is_cuda else 1
    points, queries = _clouds(y, x, (in_y, in_x), lanes)
    return restored(queries._replace(values=_nearest(points, queries, 1)), points, lanes)


def _clouds(x: Tensor, y: Tensor, partitions: tuple[Partition, Partition], lanes: int = 1) -> tuple[Clouds, Clouds]:
    """The points and the queries, arranged."""
    dense = partitions[0].has_equal_lengths and partitions[1].has_equal_lengths
    points = arranged(partitions[0].clouds(x, dense), lanes)
    if lanes == 1 and partitions[0] is partitions[1] and is_same_tensor(x, y):
        return points, points
    return points, arranged(partitions[1].clouds(y, dense))


def _directions(x: Tensor) -> Tensor:
    """Unit vectors, whose distance grows with their angle. A zero vector becomes NaN."""
    x = x.double()
    return (x / x.norm(dim=1, keepdim=True)).float()


def _nearest(points: Clouds, queries: Clouds, k: int) -> Tensor:
    if points.bounds is None or queries.bounds is None:
        return ops.knn(points.values, queries.values, k)[1]
    batches = (
        ow.Ragged(points.values, points.bounds, check=False),
        ow.Ragged(queries.values, queries.bounds, check=False),
    )
    return ops.knn(*batches, k)[1].values
