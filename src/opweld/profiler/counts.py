"""Turns the runtime's counts for each instruction into counts for each line of source."""

from __future__ import annotations

import bisect
import collections
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from opweld.toolchain import elf, line_table
from opweld.toolchain.request import INCLUDE

Place = tuple[str, int]
"""A file and a line, as the compiler had them."""

_USES = (None, "load", "store", "atomic")
# These stand in for NVIDIA's libraries and copy engines, and reach memory in another order than those do.
_UNLIKE_A_GPU = tuple(str(INCLUDE / path) for path in ("cpu/mma.h", "cpu/libraries/", "cpu/cooperative_groups/memcpy"))
_UNLIKE_A_GPU += tuple(str(INCLUDE / "opweld/emulate/ptx" / name) for name in ("tensor_copies.h", "warpgroups.h"))


class Count(NamedTuple):
    """`Counts` of csrc/cpu/profile/profiler.h."""

    code: int
    use: int
    is_shared: bool
    bytes: int
    requests: float
    lanes: float
    units: float
    least: float
    conflicts: float
    stride: int | None
    memory: str
    memory_bytes: int


class Grid(NamedTuple):
    """`GridProfile` of csrc/cpu/profile/profiler.h."""

    library: str
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int
    followed: int
    is_cut: bool
    has_stalled: bool
    counts: Sequence[tuple[Any, ...]]


@dataclass(frozen=True)
class Access:
    """One load, store or atomic of the source, with its totals for a launch."""

    kind: Literal["load", "store", "atomic"]
    space: Literal["global", "shared"]
    memory: str
    """The name of the tensor or the shared variable, where that is known."""
    bytes: int
    """How many bytes one lane accesses."""
    requests: float
    """How often a warp made it."""
    lanes: float
    cost: float
    """Sectors of global memory, or passes over the banks of shared memory."""
    least_cost: float
    waste: float
    """The cost beyond the least. In shared memory it counts neighbouring accesses as one, as a GPU's compiler would."""
    stride: int | None
    """The bytes between neighbouring lanes' addresses in its worst request. None if they are scattered."""
    memory_bytes: int = 0


@dataclass
class LineCounts:
    executions: float = 0
    lanes: float = 0
    """The active lanes, summed over the executions."""
    accesses: list[Access] = field(default_factory=list)


class _Copy(NamedTuple):
    """One copy of a line's code. Inlining can make several."""

    place: Place
    address: int


class Tally:
    """The sums over some launches of one kernel."""

    def __init__(self) -> None:
        self.launches = 0
        self.left_out: set[Place] = set()
        """The lines whose accesses are a library's."""
        self._steps: dict[_Copy, dict[int, tuple[float, float]]] = collections.defaultdict(dict)
        """The executions and lanes of each of its basic blocks."""
        self._accesses: dict[tuple[Place, int, bool], Access] = {}

    def add(self, grid: Grid) -> None:
        self.launches += 1
        code = _code_of(grid.library)
        for count in map(Count._make, grid.counts):
            if count.use:
                self._add_access(code, count)
                continue
            for copy in code.copies_after(count.code):
                executions, lanes = self._steps[copy].get(count.code, (0, 0))
                self._steps[copy][count.code] = executions + count.requests, lanes + count.lanes

    def _add_access(self, code: _Code, count: Count) -> None:
        rows = line_table.rows_before(code.functions, count.code - 1)
        if not (row := next((row for row in rows if not line_table.is_library(row.file)), None)):
            return
        if rows[0].file.startswith(_UNLIKE_A_GPU):
            self.left_out.add((row.file, row.line))
            return
        kind: Any = _USES[count.use]
        space: Any = "shared" if count.is_shared else "global"
        waste = count.conflicts if count.is_shared else count.units - count.least
        totals = count.requests, count.lanes, count.units, count.least, waste
        access = Access(kind, space, count.memory, count.bytes, *totals, count.stride, count.memory_bytes)
        key = (row.file, row.line), count.code, count.is_shared
        self._accesses[key] = _summed([self._accesses[key], access], 1) if key in self._accesses else access

    def by_line(self) -> dict[Place, LineCounts]:
        """The counts of each line in an average launch."""
        lines: dict[Place, LineCounts] = collections.defaultdict(LineCounts)
        for (place, _), blocks in self._steps.items():
            executions, lanes = max(blocks.values(), key=lambda pair: (pair[0], -pair[1]))
            lines[place].executions += executions / self.launches
            lines[place].lanes += lanes / self.launches
        for (place, _, _), access in self._accesses.items():
            lines[place].accesses.append(_summed([access], self.launches))
        return dict(sorted(lines.items()))


def _summed(accesses: Sequence[Access], launches: int) -> Access:
    worst = max(accesses, key=lambda access: access.cost / access.least_cost)
    names = "requests", "lanes", "cost", "least_cost", "waste"
    sums: dict[str, Any] = {name: sum(getattr(access, name) for access in accesses) / launches for name in names}
    return replace(worst, **sums)


class _Code:
    """Maps each basic block of a library to the lines of user source that it has code for."""

    def __init__(self, library: Path) -> None:
        self.functions = line_table.functions_of(library)
        # A relocation lies just inside its call, which is a block's first instruction.
        self._blocks = [address - 1 for address in elf.references(library.read_bytes(), b"__sanitizer_cov_trace_pc")]
        self._copies: dict[int, set[_Copy]] = collections.defaultdict(set)
        for rows in (rows for rows in self.functions if rows[0].address):
            self._read(rows)

    def _read(self, rows: Sequence[line_table.Row]) -> None:
        """Reads one function's rows. A line may have been inlined several times; a new copy starts wherever the line is
        entered at the column where its first copy started.
        """
        first_columns: dict[Place, int] = {}
        latest: dict[Place, _Copy] = {}
        before: Place | None = None
        for row, following in itertools.pairwise(rows):
            if row.address == following.address or not row.line or line_table.is_library(row.file):
                continue
            place = row.file, row.line
            if first_columns.setdefault(place, row.column) == row.column and place != before:
                latest[place] = _Copy(place, row.address)
            before = place
            # The compiler may reload a register before a block's call. So a row that holds such calls belongs to their
            # blocks alone, and any other row to the block that it lies in.
            first, end = (bisect.bisect_left(self._blocks, at) for at in (row.address, following.address))
            for block in range(first, end) or range(max(first - 1, 0), first):
                if self._blocks[block] >= rows[0].address - 1:  # or else this is the function's prologue
                    self._copies[block].add(latest[place])

    def copies_after(self, return_address: int) -> Iterable[_Copy]:
        """The line copies in the basic block whose step hook returns to this address."""
        return self._copies.get(bisect.bisect_left(self._blocks, return_address - 1) - 1, ())


@functools.lru_cache(maxsize=8)
def _code_of(library: str) -> _Code:
    return _Code(Path(library))
