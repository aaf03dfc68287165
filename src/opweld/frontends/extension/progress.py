"""Waits for the files of a build, and shows how far a long one has come."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

_QUIET_S = 3
_LONG_S = 30


def wait(label: str, jobs: Mapping[Path, futures.Future[Any]], advice: str = "") -> None:
    """Raises the first error as soon as there is one. `advice` is given if the build takes long."""
    done, waiting = futures.wait(jobs.values(), _QUIET_S, futures.FIRST_EXCEPTION)
    for job in done:
        job.result()
    if not waiting:
        return
    due = time.monotonic() + _LONG_S
    with _display(label, len(jobs)) as show:
        while waiting:
            if advice and time.monotonic() >= due:
                print(f"opweld: {advice}", file=sys.stderr, flush=True)
                advice = ""
            show(len(jobs) - len(waiting), ", ".join(path.name for path, job in jobs.items() if job.running()))
            done, waiting = futures.wait(waiting, _LONG_S, futures.FIRST_COMPLETED)
            for job in done:
                job.result()


@contextlib.contextmanager
def _display(label: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """A progress bar on a terminal or in a notebook; elsewhere an occasional line, to keep logs short."""
    from rich import console, markup, progress

    errors = console.Console(stderr=True)
    if errors.is_terminal or errors.is_jupyter:
        counts = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
        columns = f"opweld: building {markup.escape(label)}", *counts, "{task.description}"
        with progress.Progress(*columns, console=errors, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=total)
            yield lambda done, names: bar.update(task, completed=done, description=markup.escape(names[:60]))
        return
    last = -float("inf")

    def say(done: int, names: str) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_S:
            last = time.monotonic()
            print(f"opweld: building {label}: {done} of {total} files done", file=sys.stderr, flush=True)

    yield say
