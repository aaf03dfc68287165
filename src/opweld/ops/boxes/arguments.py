"""What the box operators take, and how their kernels are built."""

from __future__ import annotations

from pathlib import Path

import torch

import opweld as ow
from opweld.ops._clouds import Batch, Clouds

# Whose results to give, as in box.h.
EXACT, MARGIN, UPRIGHT = range(3)
# What to make of two boxes' common area, as in areas.h.
AREA, IOU_BEV, IOU_3D = range(3)

FLOATS = ("float32", "float64")
MOST_BOXES = 2**29


def kernels_of(name: str) -> ow.Module:
    """No compiler may fuse a product and a sum of its own accord, or devices would differ."""
    source = Path(__file__).with_name(name)
    return ow.Module(
        source.with_suffix(".cu"),
        cpu=source.with_suffix(".cpp"),
        flags=["-fmad=false"],
        cpu_flags=["-ffp-contract=off"],
    )


def alike(a: Batch, b: Batch) -> tuple[Batch, Batch]:
    """Both in float64 if either is."""
    return (a, b) if a.dtype == b.dtype else (a.to(torch.float64), b.to(torch.float64))


def check_count(op: str, boxes: Clouds) -> None:
    if max(boxes.rows, boxes.clouds) >= MOST_BOXES:
        raise ValueError(f"{op}: a batch must have fewer than 2²⁹ boxes and clouds, got {boxes.rows} in {boxes.clouds}")
