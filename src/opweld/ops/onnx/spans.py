"""Ragged and stacked batches, to and from the dense form in which the stand-ins search."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from opweld.ops.onnx.sizes import count_to, lengthened


class Spans(NamedTuple):
    """Where each cloud lies among the rows of its batch. Both are int64 ``[B]``."""

    starts: Tensor
    counts: Tensor

    @classmethod
    def of(cls, bounds: Tensor) -> Spans:
        """From int64 offsets, or int32 counts."""
        if bounds.dtype == torch.int64:
            return cls(bounds[:-1], bounds[1:] - bounds[:-1])
        counts = bounds.long()
        return cls(counts.cumsum(0) - counts, counts)

    def places(self) -> Tensor:
        """0 up to and including the longest cloud's length, so that every cloud gets at least one padding item."""
        return count_to(lengthened(self.counts, 0, 1, 0).max() + 1, self.counts)

    def padded(self, values: Tensor, fill: float = torch.nan) -> Tensor:
        """``[N, ...]`` to ``[B, places, ...]``. No search finds a point of NaN."""
        places = self.places()
        rows = torch.where(places < self.counts[:, None], self.starts[:, None] + places, values.shape[0])
        return lengthened(values, 0, 1, fill)[rows]

    def unpadded(self, padded: Tensor, rows: Any) -> Tensor:
        clouds = self.clouds(rows)
        return padded[clouds, count_to(rows, clouds) - self.starts[clouds]]

    def clouds(self, rows: Any) -> Tensor:
        """Each row's cloud. It counts the clouds that have begun, since ONNX has no search."""
        is_filled, numbers = self.counts > 0, count_to(self.counts.shape[0], self.counts)
        nowhere = torch.zeros_like(numbers)
        begins = numbers.new_zeros(rows + 1).scatter(0, torch.where(is_filled, self.starts, rows), nowhere + 1)
        ranks = torch.where(is_filled, is_filled.long().cumsum(0), nowhere)
        by_rank = numbers.new_zeros(numbers.shape[0] + 1).scatter(0, ranks, numbers)
        return by_rank[begins.cumsum(0)[:-1]]
