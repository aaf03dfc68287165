"""What the tuner needs of one call, of an op or of a module's kernel."""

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
        """Several threads call it at once."""

    def difference(self, candidate: Values) -> str | None:
        """How its results differ from those of the first candidate that was given."""

    def times(self, candidates: Sequence[Values], rounds: int) -> list[list[float]]:
        """For each, the seconds of every round. They take turns."""


class Case(Protocol):
    device: str
    """By name, as stored choices have it."""
    size_class: str
    unused: Collection[str]
    """The tuned names that make no difference on this device."""
    is_deterministic: bool

    @property
    def hindrance(self) -> str | None:
        """Why nothing can be timed now."""

    def obstacle(self, candidate: Values) -> str | None:
        """Why it does not fit this call."""

    def runs(self) -> contextlib.AbstractContextManager[Runs]:
        """At its end, arguments and random streams are as they were."""


class Geometry(NamedTuple):
    """A size is None where its expression has no value."""

    grid: Sequence[int | None]
    block: Sequence[int | None]
    shared: int | None
    cluster: int | None = 1

    def obstacle(self, most_shared: int) -> str | None:
        grid, block = ([size for size in sizes if size is not None] for sizes in (self.grid, self.block))
        if None in (*self.grid, *self.block) or self.shared is None or not self.cluster:
            return "a size of its launch divides by zero or overflows"
        if min(block) < 1 or math.prod(block) > 1024 or max(block[2:], default=1) > 64:
            return f"the block {tuple(block)} is not of 1 to 1024 threads"
        if not all(0 <= size <= most for size, most in zip(grid, _MOST_BLOCKS, strict=False)):
            return f"the grid {tuple(grid)} is beyond a GPU's limits"
        if not 0 <= self.shared <= most_shared:
            return f"it needs {self.shared} bytes of shared memory, and a block has {most_shared}"
        return f"a cluster of {self.cluster} does not divide the grid" if grid[0] % self.cluster else None
