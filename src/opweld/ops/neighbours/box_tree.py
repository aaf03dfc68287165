"""The host side of box_tree.cu: a tree of boxes over each cloud of a batch."""

from __future__ import annotations

from pathlib import Path

import torch

import opweld as ow
from opweld.ops._clouds import Clouds

_kernels = ow.Module(Path("box_tree.cu"))

# As in box_tree.h and box_tree.cu.
_LEAF_BITS, _BLOCK_LEVEL, _SLICES, _THREADS = 4, 4, 16, 1024
_LEAF_FLOATS, _FAMILY_FLOATS = 64, 32
_MOST_BOXES_AT_ONCE = 31  # enough to fill a GPU; odd, so that unused numbers spread evenly


def build_box_trees(batch: Clouds) -> tuple[torch.Tensor, int, int]:
    """Returns the trees, the float at which their nodes follow their leaves, and the most levels that one has."""
    rows, clouds, bound = batch.rows, batch.clouds, batch.bounds_dtype
    levels = ((batch.size - 1).bit_length() - _LEAF_BITS + 1) // 2 if batch.size > 1 << _LEAF_BITS else 1
    leaves = rows >> _LEAF_BITS
    nodes_at = (leaves + clouds) * _LEAF_FLOATS
    trees = batch.values.new_empty(nodes_at + (leaves * 5 // 8 + 4 * clouds) * _FAMILY_FLOATS)
    if levels > _BLOCK_LEVEL:
        # Levels take turns at two buffers. The first cut of a cloud reads the cloud itself.
        spare = trees.new_empty(nodes_at) if levels > _BLOCK_LEVEL + 1 else None
        for level in range(levels, _BLOCK_LEVEL, -1):
            source, target = (spare, trees) if (level - _BLOCK_LEVEL) % 2 else (trees, spare)
            numbers = (leaves >> 2 * level) + clouds
            blocks = min(numbers, _MOST_BOXES_AT_ONCE) * (_SLICES + 1)
            _kernels["cut_large", bound][blocks, _THREADS](*batch, numbers, level, source, target, trees, nodes_at)
    _kernels["cut_small", bound][(leaves >> 2 * _BLOCK_LEVEL) + clouds, _THREADS](*batch, trees, nodes_at)
    return trees, nodes_at, levels
