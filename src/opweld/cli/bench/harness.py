"""Timing, result checks and tables, shared by all the suites."""

from __future__ import annotations

import contextlib
import importlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import opweld as ow

Work = Callable[[], object]


@dataclass(frozen=True)
class Settings:
    device: str
    """`cpu` or `cuda`."""
    data: Path | None = None
    """A folder of real scans; without it, suites generate their clouds."""
    quick: bool = False
    """Small sizes and no slow peers: shows that a suite runs, and measures nothing worth keeping."""


@dataclass
class Table:
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, *cells: str | float | None) -> None:
        """Numbers are shown to three digits, and None as a dash."""
        self.rows.append(
            tuple("-" if cell is None else cell if isinstance(cell, str) else _digits(cell) for cell in cells)
        )

    def peer(self, module: str) -> Any:
        """The module if it can be imported; else None, and the table says so."""
        try:
            return importlib.import_module(module)
        except ImportError:
            if (note := f"{module} is not installed: skipped.") not in self.notes:
                self.notes.append(note)
            return None


def _digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


def ratio(numerator: float | None, denominator: float | None) -> str | None:
    return None if numerator is None or not denominator else f"{_digits(numerator / denominator)}×"


def require_equal(what: str, got: Any, expected: Any, tolerance: float = 0.0) -> None:
    """Nothing is timed until its result is right. NaN never passes."""
    got, expected = torch.as_tensor(got).cpu(), torch.as_tensor(expected).cpu()
    try:
        torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, check_dtype=False)
    except AssertionError as error:
        raise ow.Error(f"{what} gave a different result, so it was not timed: {error}") from None


@contextlib.contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def wall_times(works: Mapping[str, Work], device: str = "cpu", seconds: float = 0.3) -> dict[str, float]:
    """Median seconds a call, host and device together, taking the contenders in turns for `seconds` each."""

    def batch(work: Work, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    first = {name: min(batch(work, 1), batch(work, 1)) for name, work in works.items()}
    calls = {name: max(1, min(2000, int(0.005 / once))) for name, once in first.items()}
    samples: dict[str, list[float]] = {name: [] for name in works}
    while due := [n for n, taken in samples.items() if len(taken) < 3 or sum(taken) * calls[n] < seconds]:
        for name in due:
            samples[name].append(batch(works[name], calls[name]))
    return {name: statistics.median(taken) for name, taken in samples.items()}


def gpu_time(work: Work, graph: bool = True, seconds: float = 0.03) -> float:
    """Median seconds on the GPU, between events, with a warm L2.

    With `graph`, calls are replayed from a CUDA graph, which leaves the host out. Work that waits for the GPU
    or ignores torch's stream cannot be captured: without `graph` it is queued back to back instead.
    """

    def timed(run: Work) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    work()
    once = timed(work)
    calls = max(1, min(20, int(0.002 / once)))

    def run() -> None:
        for _ in range(calls):
            work()

    if graph:
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            run()
    repeats = max(3, min(30, int(seconds / (once * calls))))
    return statistics.median(timed(captured.replay if graph else run) for _ in range(repeats)) / calls


def times_in_new_process(file: Path, route: str, *more: str, environment: Mapping[str, str]) -> dict[str, float]:
    """Runs the file, whose last line of output is its times as JSON, with `equal` for whether its result was right."""
    # Not as a script, which would put benchmarks/ first in sys.path, where its jittor.py would hide Jittor.
    script = f"import runpy; runpy.run_path({str(file)!r}, run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", script, route, *more], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ow.Error(f"{route} did not run: {(done.stderr.strip().splitlines() or ['no output'])[-1]}")
    times: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    if not times["equal"]:
        raise ow.Error(f"{route} gave a wrong result")
    return times
