"""Farthest point sampling by a ratio, with the originals' results."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

import opweld as ow
from opweld.compat._graphs.batches import Partition
from opweld.compat._graphs.order import arranged, random_starts, restored
from opweld.ops._clouds import POINTS
from opweld.ops.sampling.sampling import Rules, sample_into

# The originals' GPU kernel splits a cloud among 256 threads, and its distances start at 50,000.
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
    """``ratios`` replaces ``ratio``, and has one element or one for each cloud.

    ``in_float64`` says whether the sample counts are computed in float64 or in float32.
    """
    partition = Partition.of("fps: ptr" if is_ptr else "fps", src, of_src, is_ptr, batch_size)
    ratios_by_cloud = np.array([ratio]) if ratios is None else ratios.cpu().numpy()
    samples = Partition(
        _offsets_of_samples(partition.lengths, ratios_by_cloud, np.float64 if in_float64 else np.float32)
    )
    idx = src.new_empty(int(samples.offsets[-1]), dtype=torch.int32)
    if len(idx) == 0:
        return idx.long()
    dense = partition.has_equal_lengths and samples.has_equal_lengths
    points, places = partition.clouds(src, dense), samples.clouds(idx, dense)
    lanes, rules = _ON_GPU if src.is_cuda else _ON_CPU
    starts = random_starts(points, lanes, generator) if random_start else None
    sample_into(arranged(points, lanes), idx, rules, quotas=places.bounds, starts=starts)
    return restored(places, points, lanes)


def _offsets_of_samples(lengths: np.ndarray, ratios_by_cloud: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    if len(ratios_by_cloud) not in (1, len(lengths)):
        raise ValueError(
            f"fps: ratio must be one number, or one for each of {len(lengths)} clouds; got {len(ratios_by_cloud)}"
        )
    if not ((ratios_by_cloud > 0) & (ratios_by_cloud <= _MOST_SAMPLES)).all():
        raise ValueError(f"fps: ratio must be positive and finite, got {ratios_by_cloud}")
    counts = np.ceil(lengths.astype(dtype) * ratios_by_cloud.astype(dtype))
    if counts.sum(dtype=np.float64) > _MOST_SAMPLES:
        raise ValueError(f"fps: a batch may give {_MOST_SAMPLES} samples; ratio {ratios_by_cloud} asks for more")
    return np.concatenate([[0], counts.astype(np.int64).cumsum()])
