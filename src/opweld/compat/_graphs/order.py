"""Rearranges points to reproduce the originals' rounding and tie-breaking. ``order.cu`` explains how."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Clouds

_kernels = ow.Module(Path("order.cu"))

_BLOCK = 256


def arranged(points: Clouds, lanes: int = 1) -> Clouds:
    """A copy with the first two axes swapped, sorted by ``index % lanes``. With one lane, the order stays."""
    values, total = points.values, points.values.numel()
    out = torch.empty_like(values)
    _kernels["arrange", values.dtype][-(-total // _BLOCK), _BLOCK](*points, points.dims, lanes, total, out)
    return points._replace(values=out)


def random_starts(points: Clouds, lanes: int, generator: torch.Generator | None) -> Tensor:
    """A random first sample for each cloud. On a GPU, a seed picks the same points as in the originals."""
    draws = torch.rand(points.clouds, dtype=points.values.dtype, device=points.values.device, generator=generator)
    starts = torch.empty_like(draws, dtype=torch.int64)
    _kernels["draw_starts", draws.dtype][-(-points.clouds // _BLOCK), _BLOCK](draws, *points[1:], lanes, starts)
    return starts


def restored(places: Clouds, points: Clouds, lanes: int) -> Tensor:
    """Converts indices into the arranged ``points`` back to rows of the original batch."""
    rows = places.values.new_empty(places.rows, dtype=torch.int64)
    _kernels.restore[-(-places.rows // _BLOCK), _BLOCK](*places, *points[1:3], lanes, places.rows, rows)
    return rows
