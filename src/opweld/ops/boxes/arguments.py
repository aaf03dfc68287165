"""What the box operators take, and how their kernels are built."""

from __future__ import annotations

from pathlib import Path

import opweld as ow
from opweld.ops._clouds import Clouds

# The rule for overlaps, as in box.h.
EXACT, MARGIN, UPRIGHT = range(3)
# What to compute from two boxes' common area, as in areas.h.
AREA, IOU_BEV, IOU_3D = range(3)

FLOATS = ("float32", "float64")
MOST_BOXES = 2**29


def kernels_of(name: str) -> ow.Module:
    """The module of ``name``.cu and ``name``.cpp. Automatic fused multiply-adds are off, so that all devices agree."""
    source = Path(__file__).with_name(name)
    return ow.Module(
        source.with_suffix(".cu"),
        cpu=source.with_suffix(".cpp"),
        flags=["-fmad=false"],
        cpu_flags=["-ffp-contract=off"],
    )


def check_count(op: str, boxes: Clouds) -> None:
    if max(boxes.rows, boxes.clouds) >= MOST_BOXES:
        raise ValueError(f"{op}: a batch must have fewer than 2²⁹ boxes and clouds, got {boxes.rows} in {boxes.clouds}")
