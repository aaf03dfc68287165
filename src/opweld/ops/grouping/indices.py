"""Checking indices on the CPU, where an error can name the one that is wrong."""

from __future__ import annotations

import functools
from pathlib import Path

import opweld as ow
from opweld.ops._clouds import Clouds


def check_indices(op: str, points: Clouds, idx: Clouds) -> None:
    """Raises unless every index is -1 or a point of its cloud. The CUDA kernels assert the same."""
    values = idx.values
    if count := values.numel():
        rows, has_bounds = values.shape[0], points.bounds is not None and idx.bounds is not None
        check = _named(op)[op, values.dtype, points.bounds_dtype]
        check(points.bounds, points.size, values, idx.bounds, rows, count // rows, idx.clouds, has_bounds)


@functools.cache
def _named(op: str) -> ow.Module:
    """An error begins with the name of the C++ function that threw it, so that function is named after the op."""
    return ow.Module(cpu=Path("indices.cpp"), defines={"OP": op})
