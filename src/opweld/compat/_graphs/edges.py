"""From a search's table of neighbours to PyTorch Geometric's list of edges."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Clouds

_kernels = ow.Module(Path("edges.cu"), cpu=Path("edges.cpp"))

_BLOCK = 256


def edges_of(idx: Tensor, points: Clouds, queries: Clouds, most: int, loops: bool, flip: bool) -> Tensor:
    """int64 ``[2, E]``, in the order of the table. It waits for the GPU once.

    Args:
        idx: int32, a row for each query: indices local to its cloud of ``points``, then -1s. It is not empty.
        most: how many edges a query may have.
        loops: whether a query may have an edge to the point with its own row number.
        flip: put the points in row 0, rather than the queries.
    """
    rows, k, is_cuda = queries.rows, idx.shape[-1], ow.uses_cuda_source(idx)
    hits, counts = idx.new_empty(rows, 2, dtype=torch.int64), idx.new_empty(rows, dtype=torch.int64)
    count = _kernels.count_edges[-(-rows // _BLOCK), _BLOCK] if is_cuda else _kernels.count_edges_cpu
    count(idx, *queries[1:], *points[1:3], rows, k, min(most, k), loops, hits, counts)
    ends = counts.cumsum(0)
    total = int(ends[-1])
    edges = ends.new_empty(2, total)
    arguments = (idx, rows, k, hits, ends, edges, *((total, 0) if flip else (0, total)))
    if is_cuda:
        lane_bits = min((total // rows).bit_length(), 5)
        _kernels.write_edges[-(-(rows << lane_bits) // _BLOCK), _BLOCK](*arguments, lane_bits)
    else:
        _kernels.write_edges_cpu(*arguments)
    return edges
