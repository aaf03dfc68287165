"""Grouping and interpolation. Every layout gathers whole rows of a table whose first row is zeros."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld.ops.onnx.sizes import OUT_OF_RANGE, count_to, fixed
from opweld.ops.onnx.spans import Spans


def gather(features: Tensor, idx: Tensor) -> Tensor:
    """``[B, C, M]`` or ``[B, C, M, k]``, like ``idx``."""
    return _channels_second(_from_planes(features, idx))


def gather_rows(features: Tensor, point_bounds: Tensor | None, idx: Tensor, query_bounds: Tensor | None) -> Tensor:
    """``[M, C]`` or ``[M, C, k]``. Without bounds, the rows form one cloud."""
    return _channels_second(_from_rows(features, point_bounds, idx, query_bounds))


def gather_ragged(features: ow.Ragged, idx: ow.Ragged) -> Tensor:
    return gather_rows(features.values, features.offsets, idx.values, idx.offsets)


def interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return _weighted(_from_planes(features, idx), idx, weight).transpose(1, 2)


def interpolate_rows(
    features: Tensor,
    idx: Tensor,
    weight: Tensor,
    point_bounds: Tensor | None = None,
    query_bounds: Tensor | None = None,
) -> Tensor:
    return _weighted(_from_rows(features, point_bounds, idx, query_bounds), idx, weight)


def interpolate_ragged(features: ow.Ragged, idx: ow.Ragged, weight: ow.Ragged) -> Tensor:
    return interpolate_rows(features.values, idx.values, weight.values, features.offsets, idx.offsets)


def around(points: Tensor, centres: Tensor, features: Tensor, idx: Tensor) -> Tensor:
    places = _centred(_from_planes(points.transpose(1, 2), idx), centres, idx).to(features.dtype)
    return places if fixed(features.shape[1]) == 0 else torch.cat([places, gather(features, idx)], 1)


def around_rows(
    points: Tensor, point_bounds: Tensor, centres: Tensor, query_bounds: Tensor, features: Tensor, idx: Tensor
) -> Tensor:
    rows = _rows(points, point_bounds, idx, query_bounds)
    places = _centred(_take(points, rows), centres, idx).to(features.dtype)
    return places if fixed(features.shape[1]) == 0 else torch.cat([places, _channels_second(_take(features, rows))], 1)


def around_ragged(points: ow.Ragged, centres: ow.Ragged, features: ow.Ragged, idx: ow.Ragged) -> Tensor:
    return around_rows(points.values, points.offsets, centres.values, idx.offsets, features.values, idx.values)


def _from_planes(features: Tensor, idx: Tensor) -> Tensor:
    """The shape of ``idx``, then the channels."""
    B, C, N = features.shape
    table = torch.cat([features.new_zeros(B, 1, C), features.transpose(1, 2)], 1).flatten(0, 1)
    return table[_in_table(idx, _beside(count_to(B, idx) * (N + 1), idx), N)]


def _from_rows(features: Tensor, point_bounds: Tensor | None, idx: Tensor, query_bounds: Tensor | None) -> Tensor:
    return _take(features, _rows(features, point_bounds, idx, query_bounds))


def _rows(features: Tensor, point_bounds: Tensor | None, idx: Tensor, query_bounds: Tensor | None) -> Tensor:
    if point_bounds is None or query_bounds is None:
        return _in_table(idx, 0, features.shape[0])
    clouds = Spans.of(query_bounds).clouds(idx.shape[0])
    return _in_table(idx, *(_beside(each[clouds], idx) for each in Spans.of(point_bounds)))


def _take(features: Tensor, rows: Tensor) -> Tensor:
    return torch.cat([features.new_zeros(1, features.shape[1]), features])[rows]


def _beside(numbers: Tensor, idx: Tensor) -> Tensor:
    """Reshapes 1-D ``numbers`` to broadcast along the first dimension of ``idx``."""
    return numbers[(..., *[None] * (idx.dim() - 1))]


def _in_table(idx: Tensor, start: Any, count: Any) -> Tensor:
    idx = idx.long()
    return torch.where(idx == -1, 0, torch.where((idx >= 0) & (idx < count), idx + (start + 1), OUT_OF_RANGE))


def _weighted(taps: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    weight = torch.where(idx < 0, 0.0, weight)
    return (taps.to(weight.dtype) * weight[..., None]).sum(idx.dim() - 1).to(taps.dtype)


def _centred(neighbours: Tensor, centres: Tensor, idx: Tensor) -> Tensor:
    return _channels_second(torch.where(idx[..., None] < 0, 0.0, neighbours - centres.unsqueeze(-2)))


def _channels_second(gathered: Tensor) -> Tensor:
    return gathered.movedim(gathered.dim() - 1, 1)  # the TorchScript exporter would write a -1 into the file
