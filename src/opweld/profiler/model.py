"""What a profile says of a kernel and of a line."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opweld.profiler.counts import Access, LineCounts
from opweld.profiler.occupancy import Occupancy, occupancy
from opweld.toolchain.resources import Resources

SECTOR_BYTES = 32


@dataclass(frozen=True)
class Line:
    """A figure is None where it does not apply. Of several accesses on a line, it is that of the worst."""

    kernel: str
    file: str
    line: int
    text: str
    executions: int
    """How often a warp ran it, in one launch."""
    active_lanes: float
    """Of a warp's 32, on average: at its accesses if it has any."""
    sectors_per_request: float | None
    """Of global memory. A sector is 32 bytes, so a warp that reads 32 floats in a row needs 4."""
    bank_ways: float | None
    """Of shared memory; 1 is no conflict."""
    accesses: Sequence[Access] = field(repr=False)

    @staticmethod
    def of(kernel: str, file: str, line: int, text: str, counts: LineCounts) -> Line:
        accesses = counts.accesses
        executions = counts.executions or max(access.requests for access in accesses)
        lanes, requests = sum(access.lanes for access in accesses), sum(access.requests for access in accesses)
        active = lanes / requests if accesses else counts.lanes / executions
        sectors = [round(a.cost / a.requests, 4) for a in accesses if a.space == "global"]
        ways = [round(a.cost / a.least_cost, 4) for a in accesses if a.space == "shared"]
        worst = max(sectors, default=None), max(ways, default=None)
        return Line(kernel, file, line, text, max(round(executions), 1), round(active, 4), *worst, accesses)


@dataclass(frozen=True)
class KernelProfile:
    """A kernel in one grid. Totals are for an average launch."""

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_shared_bytes: int
    launches: int
    followed_blocks: int
    """The sample from which the totals are scaled up."""
    lines: Sequence[Line] = field(repr=False)
    source: Mapping[tuple[str, int], str] = field(repr=False)
    """The text of those lines and of the lines around them, by file and number."""
    arch: str = ""
    resources: Resources | None = None
    """With `registers`, `spill_bytes`, `local_bytes` and `shared_bytes`. None if it could not be built for a GPU."""
    seconds: float | None = None
    """On a GPU, with a cold cache."""
    peak_bandwidth: float | None = None
    """That GPU's, in bytes a second."""
    tensor_bytes: int = 0
    """Of the call's tensors together, where the accesses do not say which is which."""
    notes: Sequence[str] = ()

    @property
    def accesses(self) -> list[Access]:
        return [access for line in self.lines for access in line.accesses]

    @property
    def bytes_read(self) -> int:
        """In whole sectors of global memory, whichever cache would serve them."""
        return round(SECTOR_BYTES * sum(a.cost for a in self.accesses if a.space == "global" and a.kind == "load"))

    @property
    def bytes_written(self) -> int:
        """Likewise, with the atomics."""
        return round(SECTOR_BYTES * sum(a.cost for a in self.accesses if a.space == "global" and a.kind != "load"))

    @property
    def bank_conflicts(self) -> int:
        """Passes over shared memory beyond the fewest."""
        return round(sum(a.waste for a in self.accesses if a.space == "shared"))

    @property
    def occupancy(self) -> Occupancy | None:
        if self.resources is None:
            return None
        shared = self.resources.shared_bytes + self.dynamic_shared_bytes
        return occupancy(self.arch, math.prod(self.block), self.resources.registers, shared)

    @property
    def bandwidth_share(self) -> float | None:
        """Each tensor counts at most once as read and once as written, as a perfect cache would have it."""
        if not (self.seconds and self.peak_bandwidth):
            return None
        moved: dict[tuple[str, int, bool], float] = collections.defaultdict(float)
        for a in (access for access in self.accesses if access.space == "global"):
            moved[a.memory, a.memory_bytes, a.kind == "load"] += SECTOR_BYTES * a.cost
        least = sum(min(total, size or self.tensor_bytes or total) for (_, size, _), total in moved.items())
        return least / self.seconds / self.peak_bandwidth
