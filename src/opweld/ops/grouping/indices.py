"""Checking indices on the CPU, where a kernel cannot name the one that is wrong."""

from __future__ import annotations

import torch

from opweld.ops._clouds import Clouds


def check_indices(op: str, points: Clouds, idx: Clouds) -> None:
    """Raises unless every index is -1 or a point of its cloud. The CUDA kernels assert the same."""
    values = idx.values
    if values.numel() == 0:
        return
    if points.bounds is None or idx.bounds is None:
        lowest, highest = values.aminmax()
        if int(lowest) >= -1 and int(highest) < points.size:
            return
        lengths = torch.full((len(values),), points.size)
    else:
        lengths = _lengths(op, points).repeat_interleave(_lengths(op, idx))
    values = values.reshape(len(values), -1)
    wrong = (values.amin(1) < -1) | (values.amax(1) >= lengths)
    if points.bounds_dtype == torch.int32:
        wrong &= lengths > 0  # OpenPCDet marks an empty ball with index 0, even where the cloud has no point 0
    if wrong.any():
        row = int(wrong.nonzero()[0])
        lowest, highest = values[row].aminmax()
        raise IndexError(
            f"{op}: index {int(lowest if lowest < -1 else highest)} in idx[{row}] is out of range for a cloud of "
            f"{int(lengths[row])} points; -1 stands for none"
        )


def _lengths(op: str, batch: Clouds) -> torch.Tensor:
    assert batch.bounds is not None
    lengths = batch.bounds if batch.bounds_dtype == torch.int32 else batch.bounds.diff()
    if int(lengths.sum()) != batch.size or (lengths < 0).any():
        raise ValueError(f"{op}: a batch's counts must add up to its {batch.size} rows, got {lengths.tolist()}")
    return lengths
