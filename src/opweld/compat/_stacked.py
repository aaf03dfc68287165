"""OpenPCDet's stacked batches: clouds end to end, with an int32 count each."""

from __future__ import annotations

from pathlib import Path

from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Clouds

# A launch takes no strings, so one build holds all the names that its errors may need.
_NAMES = (
    "features_batch_cnt",
    "idx_batch_cnt",
    "known_batch_cnt",
    "new_xyz_batch_cnt",
    "num_sampled_points",
    "unknown_batch_cnt",
    "xyz_batch_cnt",
)
_kernels = ow.Module(cpu=Path("_stacked.cpp"), defines={"NAMES": ", ".join(f'"{name}"' for name in _NAMES)})


def stacked(values: Tensor, counts: Tensor, name: str) -> Clouds:
    """``name`` names the counts in errors. They are checked only on the CPU, since on a GPU that would need a wait.

    The kernels stay in bounds whatever the counts are.
    """
    if counts.is_cpu:
        _kernels.check_counts(counts, counts.shape[0], values.shape[0], _NAMES.index(name))
    elif not counts.shape[0] and values.shape[0]:
        raise ValueError(f"{name} must be counts that add up to {len(values)} rows, got none")
    return Clouds.stacked(values, counts)
