"""The tuner's view of one call, to an op or to a module's kernel."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from opweld.tuner.space import Values

_MOST_BLOCKS = (2**31 - 1, 65535, 65535)


class Runs(Protocol):
    """Runs candidates on the call's arguments."""

    def build(self, candidate: Values) -> None:
        """Compiles a candidate. Several threads may call it at once."""

    def difference(self, candidate: Values) -> str | None:
        """Runs a candidate, and says how its results differ from the first one's. None if they agree."""

    def times(self, candidates: Sequence[Values], rounds: int) -> list[list[float]]:
        """Times the candidates in alternation. Returns, for each, the seconds of every round."""


class Case(Protocol):
    device: str
    """The device's model name, as in stored choices."""
    size_class: str
    unused: Collection[str]
    """The tuned names that make no difference on this device."""
    is_deterministic: bool

    @property
    def why_not_timed(self) -> str | None:
        """Why nothing can be timed now; None if it can."""

    def why_skipped(self, candidate: Values) -> str | None:
        """Why the candidate does not fit this call; None if it does."""

    def runs(self) -> contextlib.AbstractContextManager[Runs]:
        """On exit, the arguments and random generators are restored."""


class Geometry(NamedTuple):
    """A launch's sizes. One is None if its expression cannot be evaluated."""

    grid: Sequence[int | None]
    block: Sequence[int | None]
    shared: int | None
    cluster: int | None = 1

    def why_skipped(self, most_shared: int) -> str | None:
        grid, block = ([size for size in sizes if size is not None] for sizes in (self.grid, self.block))
        if None in (*self.grid, *self.block) or self.shared is None or not self.cluster:
            return "a size of its launch divides by zero or overflows"
        if min(block) < 1 or math.prod(block) > 1024 or max(block[2:], default=1) > 64:
            return f"its block is {tuple(block)}, but a block holds 1 to 1024 threads, at most 64 along z"
        if not all(0 <= size <= most for size, most in zip(grid, _MOST_BLOCKS, strict=False)):
            return f"the grid {tuple(grid)} is beyond a GPU's limits"
        if not 0 <= self.shared <= most_shared:
            return f"it needs {self.shared} bytes of shared memory, and a block has {most_shared}"
        return f"a cluster of {self.cluster} does not divide the grid" if grid[0] % self.cluster else None
