"""Comparing every query with every point, a part at a time, so that memory does not grow with their product."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld.ops.onnx.sizes import count_to, fixed, lengthened

_PAIRS = 2**18  # in a part, so that its temporaries stay in a core's cache
_FEW_AXES = 8


def is_finite(points: Tensor) -> Tensor:
    return (points.abs() < torch.inf).all(points.dim() - 1)


def finite_or(points: Tensor, fill: float) -> Tensor:
    return torch.where(is_finite(points)[..., None], points, fill)


def planes_of(points: Tensor) -> tuple[Tensor, ...]:
    """``[..., D]`` as ``squared_distances`` takes it: runtimes are slow to sum along a short axis."""
    axes = fixed(points.shape[-1])
    return points.unbind(-1) if axes and 1 < axes <= _FEW_AXES else (points,)


def squared_distances(planes: Sequence[Tensor], queries: Tensor) -> Tensor:
    """``[..., N]``, from the planes of ``[..., N, D]`` points to ``[..., D]`` queries."""
    if len(planes) == 1:
        gaps = planes[0] - queries.unsqueeze(-2)
        return (gaps * gaps).sum(-1)
    along = (plane - queries[..., axis : axis + 1] for axis, plane in enumerate(planes))
    return functools.reduce(operator.add, (gap * gap for gap in along))


def places_of(is_chosen: Tensor) -> Tensor:
    """The flat indices of the true elements. Index 0 is always included, since runtimes mishandle empty tensors."""
    return (is_chosen.flatten() | (count_to(is_chosen.numel(), is_chosen) == 0)).nonzero()[:, 0]


def in_parts(
    compute: Callable[..., Sequence[Tensor]],
    queries: Sequence[Tensor],
    others: Sequence[Tensor],
    results: Sequence[tuple[torch.dtype, Sequence[Any]]],
    pairs: Any,
) -> list[Tensor]:
    """``compute(*queries, *others)``, for some rows of the queries at a time.

    Args:
        compute: gives a row of each result for each query. It must accept a padding query of zeros.
        queries: each ``[M, ...]``.
        others: what every part reads.
        results: the dtype of each, and the shape of its rows.
        pairs: how many pairs one query makes.
    """
    first = queries[0]
    M = first.shape[0]
    state = [first.new_zeros(M + 1, *shape, dtype=dtype) for dtype, shape in results]
    # A step copies the results, so it gets at least as much work as that copy.
    each = (_PAIRS + state[0].numel()) // (pairs + 1) + 1
    each = M // (M // each + 1) + 1

    def step(i: Tensor, *tensors: Tensor) -> list[Tensor]:
        so_far, (lanes, *rest) = tensors[: len(results)], tensors[len(results) :]
        rows = lanes + i * lanes.shape[0]
        spare = so_far[0].shape[0] - 1  # the row for what lies past the end
        rows = torch.where(rows < spare, rows, spare)
        parts = compute(*(each.index_select(0, rows) for each in rest[: len(queries)]), *rest[len(queries) :])
        return [
            whole.scatter(0, rows.view(-1, *[1] * (part.dim() - 1)).expand_as(part), part.to(whole.dtype))
            for whole, part in zip(so_far, parts, strict=True)
        ]

    read = (count_to(each, first), *(lengthened(query, 0, 1, 0) for query in queries), *others)
    return [whole[:-1] for whole in ow.onnx_loop(M // each + 1, step, state, read)]
