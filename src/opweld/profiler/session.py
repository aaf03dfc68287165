"""Gathers what the launches of one `ow.profile()` cost."""

from __future__ import annotations

import collections
import itertools
import linecache
import re
import statistics
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from opweld import _native
from opweld.errors import Error
from opweld.profiler.counts import Grid, Place, Tally
from opweld.profiler.model import KernelProfile, Line
from opweld.source.text import INLINE, Source
from opweld.toolchain.resources import Resources

_LAUNCHES_FOLLOWED = 4
"""How many calls of a function are traced for each shape."""
_SHAPES_FOLLOWED = 8
_SECONDS_A_FUNCTION = 5
_LONGEST_GAP = 8
"""Lines that did not run are shown where they lie between two that did, up to so many."""
_HEAD = r"__global__|__device__"
_VARIABLE = r"^[\w\s]*(?:__shared__|__constant__|__device__(?![^;=]*\())[^;]*;\s*(?://|$)"
"""Matches the declaration of a shared, constant or device variable, which has code only on the CPU."""
_TRUNCATED = "Its threads were traced for only a part of their run, so the totals are too low."

_counting = threading.RLock()


class Origin(NamedTuple):
    """An op's entry, a module's function or an extension's."""

    label: str
    source: Source | None
    resources: Callable[[str, str], Resources | None]
    """Builds for an architecture, and returns the named kernel's resources. An empty name means the entry itself."""
    is_kernel: bool


@dataclass
class Seen:
    """One kernel in one grid."""

    origin: Origin
    first: Grid
    resources: Resources | None = None
    tally: Tally = field(default_factory=Tally)
    launches: int = 0
    seconds: list[float] = field(default_factory=list)
    peak_bandwidth: float | None = None
    tensor_bytes: int = 0
    notes: list[str] = field(default_factory=list)


class Session:
    def __init__(self, arch: Callable[[], str]) -> None:
        """`arch` is asked only once a kernel has run, as it may start CUDA."""
        self._arch = arch
        self.notes: dict[str, None] = {}
        self._seen: dict[tuple[object, ...], Seen] = {}
        self._calls: dict[Origin, dict[Hashable, tuple[int, list[Seen]]]] = collections.defaultdict(dict)
        """For each function and shape: how many calls were traced, and the kernels that the last one launched."""
        self._spent: dict[Origin, float] = collections.defaultdict(float)

    def note(self, text: str) -> None:
        """Adds a note to the report, once."""
        self.notes[text] = None

    def count(self, origin: Origin, shape: Hashable, prepare: Callable[[], Callable[[], object]]) -> list[Seen]:
        """Traces a call, unless enough like it have been traced. `prepare` builds the profiled code, and returns a
        function that runs it on copies of the tensors.

        Returns the call's kernels if it was traced. Nothing that goes wrong here stops the real call.
        """
        with _counting:
            calls = self._calls[origin]
            followed, launched = calls.get(shape, (0, []))
            if shape not in calls and len(calls) == _SHAPES_FOLLOWED:
                self.note(f"{origin.label} was called in more than {_SHAPES_FOLLOWED} shapes; later ones are left out.")
                return []
            is_followed = followed < (_LAUNCHES_FOLLOWED if self._spent[origin] < _SECONDS_A_FUNCTION else 1)
            if is_followed:
                launched = [seen for grid in self._follow(origin, prepare) if (seen := self._add(origin, grid))]
                calls[shape] = followed + 1 if launched else _LAUNCHES_FOLLOWED, launched
            for seen in launched:
                seen.launches += 1
            return launched if is_followed else []

    def _follow(self, origin: Origin, prepare: Callable[[], Callable[[], object]]) -> list[Grid]:
        try:
            run = prepare()
        except Error as error:
            self.note(f"{origin.label} is left out, as it does not build for the CPU: {_first_line(error)}")
            return []
        started = time.monotonic()
        grids, failure = _counted(run, runs_all=not origin.is_kernel)
        if origin.is_kernel and any(grid.has_stalled for grid in grids):
            grids, failure = _counted(run, runs_all=True)
        self._spent[origin] += time.monotonic() - started
        if failure:
            self.note(f"{origin.label} was profiled only in part: {_first_line(failure)}")
        return [grid for grid in grids if grid.counts]

    def _add(self, origin: Origin, grid: Grid) -> Seen | None:
        key = grid.library, grid.kernel, grid.grid, grid.block, grid.shared
        if key not in self._seen:
            if sum(other[:2] == key[:2] for other in self._seen) == _SHAPES_FOLLOWED:
                self.note(f"{grid.kernel} has more than {_SHAPES_FOLLOWED} grids; later ones are left out.")
                return None
            seen = self._seen[key] = Seen(origin, grid)
            try:
                seen.resources = origin.resources(self._arch(), grid.kernel)
            except Error as error:
                seen.notes.append(f"There are no figures for {self._arch()}: {_first_line(error)}")
            else:
                if seen.resources is None:
                    seen.notes.append(f"There are no figures for {self._arch()}: the compiler may not know that GPU.")
        seen = self._seen[key]
        seen.tally.add(grid)
        if grid.is_cut and _TRUNCATED not in seen.notes:
            seen.notes.append(_TRUNCATED)
        return seen

    def kernels(self) -> list[KernelProfile]:
        with _counting:
            return [self._profile(seen) for seen in self._seen.values()]

    def _profile(self, seen: Seen) -> KernelProfile:
        grid, counts = seen.first, seen.tally.by_line()
        name = grid.kernel or seen.origin.label
        shown = _shown(counts, seen.origin.source)
        lines = [Line.of(name, *shown[place], counts[place]) for place in counts]
        lines = [line for line in lines if line.accesses or not re.search(_VARIABLE, line.text)]
        notes = list(seen.notes)
        if left_out := sorted({shown[place][1] for place in seen.tally.left_out if place in shown}):
            listed = ", ".join(map(str, left_out))
            notes.append(f"The accesses of libraries, wgmma and tensor copies are not counted: line {listed}.")
        return KernelProfile(
            name,
            grid.grid,
            grid.block,
            grid.shared,
            seen.launches,
            grid.followed,
            lines,
            {(file, number): text for file, number, text in shown.values()},
            self._arch(),
            seen.resources,
            statistics.median_low(seen.seconds) if seen.seconds else None,
            seen.peak_bandwidth,
            seen.tensor_bytes,
            notes,
        )


def _counted(run: Callable[[], object], runs_all: bool) -> tuple[list[Grid], Exception | None]:
    failure = None
    _native.begin_profile(runs_all)
    try:
        run()
    except Exception as error:
        failure = error.with_traceback(None)
    finally:
        grids = _native.end_profile()
    return [Grid(*fields) for fields in grids], failure


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].removesuffix(". Run it under ow.checked() to find the line")


def _shown(counted: Iterable[Place], source: Source | None) -> Mapping[Place, tuple[str, int, str]]:
    """For the counted lines and those around them: the user's own file and line number, and the text."""
    shown = {}
    for file, places in itertools.groupby(counted, lambda place: place[0]):
        linecache.checkcache(file)
        held = source.text.split("\n") if source and file == source.name else linecache.getlines(file)
        texts = {number: text.rstrip().expandtabs(4) for number, text in enumerate(held, 1)}
        wanted = _with_surroundings([number for _, number in places], texts)
        located = _in_python_file(source, wanted) if source and file == INLINE else [(file, n) for n in wanted]
        for number, (name, own) in zip(wanted, located, strict=True):
            shown[file, number] = name, own, texts.get(number, "")
    return shown


def _in_python_file(source: Source, numbers: list[int]) -> list[Place]:
    """Where these lines of a string are. If some were edited by the program, all keep the others' numbering."""
    places = source.locate("\n".join(f"{INLINE}:{number}" for number in numbers)).split("\n")
    located = [(name, int(own)) for name, _, own in (place.rpartition(":") for place in places)]
    offsets = [own - number for number, (name, own) in zip(numbers, located, strict=True) if name == source.file]
    return [(source.file, number + offsets[0]) for number in numbers] if offsets else located


def _with_surroundings(numbers: list[int], texts: Mapping[int, str]) -> list[int]:
    """Adds the lines in short gaps, and the heads and closing braces of functions."""
    wanted = set(numbers)
    for before, number in itertools.pairwise([-_LONGEST_GAP, *numbers]):
        heads = (n for n in range(number, number - _LONGEST_GAP, -1) if re.search(_HEAD, texts.get(n, "")))
        wanted.update(range(before if number - before <= _LONGEST_GAP else next(heads, number), number))
        wanted.update(itertools.takewhile(lambda n: texts.get(n, "").strip() == "}", itertools.count(number + 1)))
    return sorted(wanted)
