"""Rounds float64 clouds to float32, in which the searches compute, without losing their detail.

At map coordinates float32 has steps of half a metre. So each cloud is first moved to an origin of its own, which
is found on the device. The caller, a host side, vouches for shapes, and that all is contiguous.
"""

from __future__ import annotations

from pathlib import Path

import torch

import opweld as ow
from opweld.ops._clouds import Clouds

_kernels = ow.Module(Path("origins.cu"))

_WITNESSES = 32  # as in origins.cu
_BLOCK = 256


def in_float32(points: Clouds, *queries: Clouds, hidden: float = 0) -> list[Clouds]:
    """The points and the queries, moved alike. Points whose squared length was under ``hidden`` become NaN.

    A row of queries may hold several points.
    """
    origins = points.values.new_empty(points.clouds, 3, dtype=torch.float64)
    _kernels["find_origins", points.values.dtype, points.bounds_dtype][points.clouds, _WITNESSES](*points[:3], origins)

    def moved(batch: Clouds) -> Clouds:
        out = torch.empty_like(batch.values, dtype=torch.float32)
        kernel = _kernels["move_points", batch.values.dtype, batch.bounds_dtype]
        total = out.numel() // 3
        kernel[-(-total // _BLOCK), _BLOCK](*batch, total, total // max(batch.rows, 1), origins, hidden, out)
        return batch._replace(values=out)

    return [moved(batch) for batch in (points, *queries)]
