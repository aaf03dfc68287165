"""Farthest point sampling by a ratio, with the originals' results."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

import opweld as ow
from opweld.compat._graphs.batches import Division
from opweld.compat._graphs.order import arranged, random_starts, restored
from opweld.ops._clouds import POINTS
from opweld.ops.sampling.sampling import Rules, sample_into

# The originals' GPU kernel deals a cloud out to 256 threads, and its distances start at 50,000.
_ON_GPU = (256, Rules(repeat=True, ceiling=5e4))
_ON_CPU = (1, Rules(repeat=True))
_MOST_SAMPLES = 2**31 - 1


@ow.op(
    "opweld_graphs::fps(U[N, D] src, int64[P]? of_src, bool is_ptr, int? batch_size, float ratio, float64[R]? ratios,"
    " bool in_float64, bool random_start, Generator? generator = None) -> int64[?K] rows",
    types=POINTS,
    requires="D >= 1",
)
def fps(
    src: Tensor,
    of_src: Tensor | None,
    is_ptr: bool,
    batch_size: int | None,
    ratio: float,
    ratios: Tensor | None,
    in_float64: bool,
    random_start: bool,
    generator: torch.Generator | None,
) -> Tensor:
    """``ratios``, one or one for each cloud, take the place of ``ratio``. Counts are found in float32 or float64."""
    division = Division.of("fps: ptr" if is_ptr else "fps", src, of_src, is_ptr, batch_size)
    shares = np.array([ratio]) if ratios is None else ratios.cpu().numpy()
    samples = Division(_offsets_of_samples(division.lengths, shares, np.float64 if in_float64 else np.float32))
    idx = src.new_empty(int(samples.offsets[-1]), dtype=torch.int32)
    if len(idx) == 0:
        return idx.long()
    dense = division.is_even and samples.is_even
    points, places = division.clouds(src, dense), samples.clouds(idx, dense)
    lanes, rules = _ON_GPU if src.is_cuda else _ON_CPU
    starts = random_starts(points, lanes, generator) if random_start else None
    sample_into(arranged(points, lanes), idx, rules, quotas=places.bounds, starts=starts)
    return restored(places, points, lanes)


def _offsets_of_samples(lengths: np.ndarray, shares: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    if len(shares) not in (1, len(lengths)):
        raise ValueError(f"fps: ratio must be one number, or one for each of {len(lengths)} clouds; got {len(shares)}")
    if not ((shares > 0) & (shares <= _MOST_SAMPLES)).all():
        raise ValueError(f"fps: ratio must be positive and finite, got {shares}")
    counts = np.ceil(lengths.astype(dtype) * shares.astype(dtype))
    if counts.sum(dtype=np.float64) > _MOST_SAMPLES:
        raise ValueError(f"fps: a batch may give {_MOST_SAMPLES} samples; ratio {shares} asks for more")
    return np.concatenate([[0], counts.astype(np.int64).cumsum()])
