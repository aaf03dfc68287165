"""The host side of box_tree.cu: a tree of boxes over each cloud of a batch."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._clouds import Clouds

_kernels = ow.Module(Path("box_tree.cu"))

# As in box_tree.h and box_tree.cu.
_LEAF_BITS, _BLOCK_LEVEL, _SLICES, _THREADS = 4, 4, 16, 1024
_LEAF_FLOATS, _FAMILY_FLOATS = 64, 32
_MOST_BOXES_AT_ONCE = 31  # enough to fill a GPU; odd, so that unused numbers spread evenly


class Trees(NamedTuple):
    floats: torch.Tensor
    nodes_at: int  # where a batch's nodes follow its leaves
    second_at: int  # where the second batch's trees start
    levels: int  # the most that a tree has


def build_box_trees(*batches: Clouds) -> Trees:
    """The trees of one batch, or of two with as many clouds, in the same launches."""
    first, last, sides = batches[0], batches[-1], len(batches)
    size, clouds, bound = max(first.size, last.size), first.clouds, first.bounds_dtype
    levels = ((size - 1).bit_length() - _LEAF_BITS + 1) // 2 if size > 1 << _LEAF_BITS else 1
    leaves = max(first.rows, last.rows) >> _LEAF_BITS
    nodes_at = (leaves + clouds) * _LEAF_FLOATS
    second_at = nodes_at + (leaves * 5 // 8 + 4 * clouds) * _FAMILY_FLOATS
    trees = first.values.new_empty(sides * second_at)
    given, written = (*first[:3], *last), (trees, nodes_at, second_at)
    if levels > _BLOCK_LEVEL:
        # Levels take turns at two buffers. The first cut of a cloud reads the cloud itself.
        spare = trees.new_empty((sides - 1) * second_at + nodes_at) if levels > _BLOCK_LEVEL + 1 else None
        for level in range(levels, _BLOCK_LEVEL, -1):
            source, target = (spare, trees) if (level - _BLOCK_LEVEL) % 2 else (trees, spare)
            numbers = (leaves >> 2 * level) + clouds
            blocks = min(numbers, _MOST_BOXES_AT_ONCE) * (_SLICES + 1)
            _kernels["cut_large", bound][(blocks, sides), _THREADS](*given, numbers, level, source, target, *written)
    _kernels["cut_small", bound][((leaves >> 2 * _BLOCK_LEVEL) + clouds, sides), _THREADS](*given, *written)
    return Trees(*written, levels)
