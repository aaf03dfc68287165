"""OpenPCDet's stacked batches: clouds end to end, with an int32 count each."""

from __future__ import annotations

import functools
from pathlib import Path

from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Clouds


def stacked(values: Tensor, counts: Tensor, name: str) -> Clouds:
    """``name`` names the counts in errors. They are checked only on the CPU, since on a GPU that would need a wait.

    The kernels stay in bounds whatever the counts are.
    """
    if counts.is_cpu:
        _checker_for(name).check_counts(counts, counts.shape[0], values.shape[0])
    elif not counts.shape[0] and values.shape[0]:
        raise ValueError(f"{name} must be counts that add up to {len(values)} rows, got none")
    return Clouds.stacked(values, counts)


@functools.cache
def _checker_for(name: str) -> ow.Module:
    return ow.Module(cpu=Path("_stacked.cpp"), defines={"COUNTS": f'"{name}"'})
