"""The hashed grid of ``grid.h``, built on the GPU."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._clouds import Clouds

_kernels = ow.Module(Path("grid.cu"))

_OCTAVES = 256


class Lists(NamedTuple):
    """As kernel arguments. With the defaults there is no grid, and a kernel looks at every disc."""

    listed: torch.Tensor | None = None  # the discs, list by list
    spans: torch.Tensor | None = None
    usual_radius: torch.Tensor | None = None
    buckets: int = 0


def sort_into_lists(discs: torch.Tensor, boxes: Clouds) -> Lists:
    """``discs`` has a row for each box.

    This calls torch's sort, so a replayed host side must ``ow.skip_replay()`` first.
    """
    rows = boxes.rows
    buckets, blocks = 1 << (rows - 1).bit_length(), -(-rows // _OCTAVES)
    zeros = discs.new_zeros(2 * (_OCTAVES + buckets + boxes.clouds + 1), dtype=torch.int32)
    histogram, spans = zeros[: 2 * _OCTAVES], zeros[2 * _OCTAVES :]
    usual_radius, lists, listed = discs.new_empty(1), zeros.new_empty(rows), torch.empty_like(discs)
    striding = min(blocks, 4 * ow.device_info(discs).multiprocessors), _OCTAVES
    _kernels.count_radii[striding](discs, rows, histogram)
    _kernels.choose_lists[striding](discs, *boxes[1:], rows, histogram, buckets, usual_radius, lists)
    _kernels.fill_lists[blocks, _OCTAVES](discs, *lists.sort(stable=True), rows, listed, spans)
    return Lists(listed, spans, usual_radius, buckets)
