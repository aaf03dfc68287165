"""Converts clouds to what the searches compute in: float32, with three dimensions or more.

At map coordinates, float32 values are half a metre apart. So a float64 cloud is first moved to an origin of its own,
which is found on the device. The caller has checked the shapes, and all tensors are contiguous.
"""

from __future__ import annotations

from pathlib import Path

import torch

import opweld as ow
from opweld.ops._clouds import Clouds

_kernels = ow.Module(Path("origins.cu"))

_SAMPLES = 32  # as in origins.cu
_BLOCK = 256


def in_float32(points: Clouds, *queries: Clouds, hidden: float = 0) -> list[Clouds]:
    """The points and the queries in float32, both moved to the points' origins.

    Points whose squared length was under ``hidden`` become NaN, which needs three dimensions. A row of queries may hold
    several points.
    """
    dims = points.dims
    origins = points.values.new_empty(points.clouds, dims, dtype=torch.float64)
    find = _kernels["find_origins", points.values.dtype, points.bounds_dtype]
    find[points.clouds, _SAMPLES](*points[:3], dims, origins)

    def moved(batch: Clouds) -> Clouds:
        out = torch.empty_like(batch.values, dtype=torch.float32)
        kernel = _kernels["move_points", batch.values.dtype, batch.bounds_dtype]
        total = out.numel() // dims
        kernel[-(-total // _BLOCK), _BLOCK](*batch, dims, total, total // max(batch.rows, 1), origins, hidden, out)
        return batch._replace(values=out)

    return [moved(batch) for batch in (points, *queries)]


def in_three_dimensions(batch: Clouds) -> Clouds:
    """float32 points of one or two dimensions, padded with zeros, which change no distance. Others as they are."""
    if batch.dims >= 3:
        return batch
    out = batch.values.new_empty(*batch.values.shape[:-1], 3)
    total = out.numel() // 3
    _kernels.pad_points[-(-total // _BLOCK), _BLOCK](batch.values, batch.dims, total, out)
    return batch._replace(values=out)
