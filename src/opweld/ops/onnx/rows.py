"""The operators on ragged rows, each of which is padded to the longest."""

from __future__ import annotations

import torch
from torch import Tensor

import opweld as ow
from opweld.ops.onnx.spans import Spans


def total(x: ow.Ragged) -> Tensor:
    return _padded(x, 0).sum(1)


def mean(x: ow.Ragged) -> Tensor:
    sums = total(x)
    return sums / Spans.of(x.offsets).counts[(..., *[None] * (sums.dim() - 1))].to(sums.dtype)


def maximum(x: ow.Ragged) -> Tensor:
    """ONNX does not specify how a maximum treats NaN, so that is done here."""
    padded = _padded(x, -torch.inf)
    return torch.where((padded != padded).any(1), torch.nan, padded.amax(1))


def softmax(x: ow.Ragged) -> Tensor:
    padded = _padded(x, -torch.inf)
    powers = (padded - padded.amax(1, keepdim=True)).exp()
    return Spans.of(x.offsets).unpadded(powers / powers.sum(1, keepdim=True), x.values.shape[0])


def _padded(x: ow.Ragged, fill: float) -> Tensor:
    return Spans.of(x.offsets).padded(x.values if x.dtype == torch.float64 else x.values.float(), fill)
