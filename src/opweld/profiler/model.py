"""The records of a profile: one for each kernel, and one for each line."""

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
    """One line of source. A figure is None where it does not apply; with several accesses, it is the worst one's."""

    kernel: str
    file: str
    line: int
    text: str
    executions: int
    """How often a warp ran it, in one launch."""
    active_lanes: float
    """The average number of a warp's 32 lanes that are active: in the line's accesses, if it has any."""
    sectors_per_request: float | None
    """The sectors of global memory that one access touches. A sector is 32 bytes, so 32 floats in a row need 4."""
    bank_ways: float | None
    """The degree of its bank conflicts in shared memory; 1 is no conflict."""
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
    """How many blocks were traced. The totals are scaled up from those."""
    lines: Sequence[Line] = field(repr=False)
    source: Mapping[tuple[str, int], str] = field(repr=False)
    """The text of those lines and of the lines around them, by file and number."""
    arch: str = ""
    resources: Resources | None = None
    """With `registers`, `spill_bytes`, `local_bytes` and `shared_bytes`. None if it could not be built for a GPU."""
    seconds: float | None = None
    """The measured time on a GPU, with a cold cache. None for CPU tensors."""
    peak_bandwidth: float | None = None
    """That GPU's peak memory bandwidth, in bytes a second."""
    tensor_bytes: int = 0
    """The total size of the call's tensors. It bounds the traffic when an access's tensor is unknown."""
    notes: Sequence[str] = ()

    @property
    def accesses(self) -> list[Access]:
        return [access for line in self.lines for access in line.accesses]

    @property
    def bytes_read(self) -> int:
        """The global memory read, in whole sectors, whether or not a cache would serve them."""
        return round(SECTOR_BYTES * sum(a.cost for a in self.accesses if a.space == "global" and a.kind == "load"))

    @property
    def bytes_written(self) -> int:
        """The global memory written or updated by atomics, in whole sectors."""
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
        """The share of the peak bandwidth used. Each tensor counts at most once as read and once as written."""
        if not (self.seconds and self.peak_bandwidth):
            return None
        moved: dict[tuple[str, int, bool], float] = collections.defaultdict(float)
        for a in (access for access in self.accesses if access.space == "global"):
            moved[a.memory, a.memory_bytes, a.kind == "load"] += SECTOR_BYTES * a.cost
        least = sum(min(total, size or self.tensor_bytes or total) for (_, size, _), total in moved.items())
        return least / self.seconds / self.peak_bandwidth
