"""What a kernel's code may assume about the launches that it serves."""

from __future__ import annotations

import math
from typing import NamedTuple

LANES = 32
MOST_THREADS = 1024
USUAL_GRID = 1 << 21
"""With at most this many blocks along x, `blockIdx.x * blockDim.x + threadIdx.x` fits an int."""


class BlockLayout(NamedTuple):
    block: tuple[int, int, int] = (0, 0, 0)
    """Zero for a size that may be anything."""
    step: int = 1
    """What `blockDim.x` is a multiple of."""
    grid: int = USUAL_GRID
    """The most blocks along x."""

    @staticmethod
    def of(block: tuple[int, int, int], grid: int) -> BlockLayout:
        """Sizes are compiled in if they are powers of two, so that data-dependent sizes share few builds."""
        x, y, z = (size if size & size - 1 == 0 else 0 for size in block)
        return BlockLayout(
            (x, y, z), x or (1 if block[0] % LANES else LANES), USUAL_GRID if grid <= USUAL_GRID else ANY.grid
        )

    @property
    def threads(self) -> int:
        """Zero unless the number is fixed."""
        return math.prod(self.block)

    @property
    def most_warps(self) -> int:
        return -(-(self.threads or MOST_THREADS) // LANES)

    @property
    def has_full_warps(self) -> bool:
        x, y, z = self.block
        return (x or self.step) * (y or 1) * (z or 1) % LANES == 0

    def bounds(self, variable: str, axis: int) -> tuple[int, int]:
        """The range of `threadIdx`, `blockIdx`, `blockDim` or `gridDim` along an axis, inclusive."""
        if variable in ("threadIdx", "blockDim"):
            least, most = self.block[axis] or 1, self.block[axis] or (MOST_THREADS, MOST_THREADS, 64)[axis]
        else:
            least, most = 1, (self.grid, 65535, 65535)[axis]
        return (0, most - 1) if variable.endswith("Idx") else (least, most)

    def __str__(self) -> str:
        x, y, z = (str(size or "any") for size in self.block)
        return f"blocks of ({x if self.block[0] or self.step == 1 else f'{self.step} n'}, {y}, {z})"


ANY = BlockLayout(grid=(1 << 31) - 1)
FOR_A_WHEEL = (BlockLayout((0, 1, 1), LANES), BlockLayout((0, 0, 1), 16), ANY)
"""The layouts that a wheel is built for. A launch uses the first that fits."""
