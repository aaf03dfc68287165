"""OpenPCDet's stacked batches: clouds end to end, with an int32 count each."""

from __future__ import annotations

from torch import Tensor

from opweld.ops._clouds import Clouds


def stacked(values: Tensor, counts: Tensor, name: str) -> Clouds:
    """``name`` is that of the counts. On a GPU, checking them would mean waiting; the kernels stay in bounds."""
    if counts.is_cpu:
        listed = counts.tolist()
        if sum(listed) != len(values) or min(listed, default=0) < 0:
            raise ValueError(f"{name} must be counts that add up to {len(values)} rows, got {listed}")
    elif not counts.shape[0] and values.shape[0]:
        raise ValueError(f"{name} must be counts that add up to {len(values)} rows, got none")
    return Clouds.stacked(values, counts)
