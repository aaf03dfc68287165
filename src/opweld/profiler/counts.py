"""From the runtime's counts, which are by instruction, to lines of source."""

from __future__ import annotations

import bisect
import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from opweld.toolchain import elf, line_table
from opweld.toolchain.request import INCLUDE

Place = tuple[str, int]
"""A file and a line, as the compiler had them."""

_USES = (None, "load", "store", "atomic")
# These stand in for NVIDIA's libraries and copy engines, and reach memory in another order than those do.
_UNLIKE_A_GPU = tuple(str(INCLUDE / path) for path in ("cpu/mma.h", "cpu/libraries/", "cpu/cooperative_groups/memcpy"))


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
    stride: int | None
    memory: str
    memory_bytes: int


class Grid(NamedTuple):
    """`GridProfile` there."""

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
    """Of one lane."""
    requests: float
    """How often a warp made it."""
    lanes: float
    cost: float
    """Sectors of global memory, or passes over the banks of shared memory."""
    least_cost: float
    stride: int | None
    """In bytes from lane to lane, at its worst request. None if they are scattered."""
    memory_bytes: int = 0


class Statement(NamedTuple):
    executions: float
    lanes: float


class LineCounts(NamedTuple):
    statements: list[Statement]
    accesses: list[Access]


class Tally:
    """The sums over some launches of one kernel."""

    def __init__(self) -> None:
        self.launches = 0
        self.left_out: set[Place] = set()
        """The lines whose accesses are a library's."""
        self._statements: dict[tuple[Place, int], Statement] = {}
        self._accesses: dict[tuple[Place, int, bool], Access] = {}

    def add(self, grid: Grid) -> None:
        self.launches += 1
        code = _code_of(grid.library)
        for count in map(Count._make, grid.counts):
            if count.use:
                self._add_access(code, count)
                continue
            for key in code.statements_after(count.code):
                executions, lanes = self._statements.get(key, (0, 0))
                self._statements[key] = Statement(executions + count.requests, lanes + count.lanes)

    def _add_access(self, code: _Code, count: Count) -> None:
        rows = line_table.rows_before(code.functions, count.code - 1)
        if not (row := next((row for row in rows if not line_table.is_library(row.file)), None)):
            return
        if rows[0].file.startswith(_UNLIKE_A_GPU):
            self.left_out.add((row.file, row.line))
            return
        kind: Any = _USES[count.use]
        space: Any = "shared" if count.is_shared else "global"
        totals = count.requests, count.lanes, count.units, count.least
        access = Access(kind, space, count.memory, count.bytes, *totals, count.stride, count.memory_bytes)
        key = (row.file, row.line), count.code, count.is_shared
        self._accesses[key] = _summed([self._accesses[key], access], 1) if key in self._accesses else access

    def by_line(self) -> dict[Place, LineCounts]:
        """For an average launch."""
        lines: dict[Place, LineCounts] = collections.defaultdict(lambda: LineCounts([], []))
        for (place, _), (executions, lanes) in self._statements.items():
            lines[place].statements.append(Statement(executions / self.launches, lanes / self.launches))
        for (place, _, _), access in self._accesses.items():
            lines[place].accesses.append(_summed([access], self.launches))
        return dict(sorted(lines.items()))


def _summed(accesses: Sequence[Access], launches: int) -> Access:
    worst = max(accesses, key=lambda access: access.cost / access.least_cost)
    names = "requests", "lanes", "cost", "least_cost"
    return replace(worst, **{name: sum(getattr(access, name) for access in accesses) / launches for name in names})


class _Code:
    """Where a library's basic blocks and the user's statements begin."""

    def __init__(self, library: Path) -> None:
        self.functions = line_table.functions_of(library)
        # A relocation lies just inside its call, which is a block's first instruction.
        self._blocks = [address - 1 for address in elf.references(library.read_bytes(), b"__sanitizer_cov_trace_pc")]
        self._statements: dict[int, set[tuple[Place, int]]] = collections.defaultdict(set)
        for rows in (rows for rows in self.functions if rows[0].address):
            for block, row in self._in_blocks(rows):
                self._statements[block].add(((row.file, row.line), row.column))

    def _in_blocks(self, rows: Sequence[line_table.Row]) -> Iterator[tuple[int, line_table.Row]]:
        first = bisect.bisect_left(self._blocks, rows[0].address - 1)
        if first < len(self._blocks) and self._blocks[first] < rows[-1].address:
            for row in (row for row in rows if row.starts_statement and not line_table.is_library(row.file)):
                yield max(bisect.bisect_right(self._blocks, row.address) - 1, first), row

    def statements_after(self, return_address: int) -> Iterable[tuple[Place, int]]:
        """Those of the block that made this call, each with its column."""
        return self._statements.get(bisect.bisect_left(self._blocks, return_address - 1) - 1, ())


@functools.lru_cache(maxsize=8)
def _code_of(library: str) -> _Code:
    return _Code(Path(library))
