"""Runs a compiler so that Ctrl-C leaves none of its processes behind, whichever thread waits for it."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

from opweld.toolchain import build_log

_POLL_S = 0.05
_thread = threading.local()


def run(command: Sequence[str | Path], scratch: Path | None, tools: Path | None = None) -> tuple[int, str]:
    """The exit status, and all that it printed. Its temporary files go to `scratch`, and `tools` leads its PATH."""
    path = {"PATH": f"{tools}{os.pathsep}{os.environ.get('PATH', os.defpath)}"} if tools else {}
    build_log.command(command, f'PATH={shlex.quote(str(tools))}:"$PATH" ' if tools else "")
    cancelled = getattr(_thread, "cancelled", None)
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"LC_ALL": "C"} | path | ({"TMPDIR": str(scratch)} if scratch else {}),
        start_new_session=True,
    ) as process:
        try:
            while not (cancelled and cancelled.is_set()):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output = process.communicate(timeout=cancelled and _POLL_S)[0]
                    return process.returncode, output.decode(errors="replace")
            raise CancelledError
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise


def jobs() -> int:
    """How many builds to run at once."""
    given = os.environ.get("MAX_JOBS", "")
    return int(given) if given.isdecimal() and int(given) else len(os.sched_getaffinity(0))


@contextlib.contextmanager
def build_pool(jobs: int, stops_at_an_error: bool = False) -> Iterator[ThreadPoolExecutor]:
    """Threads for builds. By default, running builds finish after an error, so they are cached. Ctrl-C ends them."""
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(jobs, initializer=setattr, initargs=(_thread, "cancelled", cancelled))
    try:
        try:
            yield pool
        except Exception:
            pool.shutdown(not stops_at_an_error, cancel_futures=True)
            raise
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
