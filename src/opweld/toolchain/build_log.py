"""What OPWELD_VERBOSE prints. A build's commands are printed together when it ends, so threads do not mix them."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from opweld.toolchain import switches

_thread = threading.local()


def say(message: str) -> None:
    if is_on():
        _write(message)


@contextlib.contextmanager
def building(label: str, folder: Path) -> Iterator[None]:
    """Logs the start, the commands and the end of one build. Builds may be nested."""
    if not is_on():
        yield
        return
    _write(f"building {label}")
    outer = getattr(_thread, "lines", None)
    lines = _thread.lines = []
    start = time.perf_counter()
    try:
        yield
    except BaseException:
        _write(f"failed to build {label} after {time.perf_counter() - start:.2f} s", lines)
        raise
    else:
        _write(f"built {label} in {time.perf_counter() - start:.2f} s: {folder}", lines)
    finally:
        _thread.lines = outer


def command(words: Sequence[str | Path], lead: str = "") -> None:
    """Adds a line to this thread's build: `lead` as it is, then the words, quoted for a shell."""
    if (lines := getattr(_thread, "lines", None)) is not None:
        import shlex

        lines.append(lead + shlex.join(map(str, words)))


def is_on() -> bool:
    return switches.is_on("OPWELD_VERBOSE")


def _write(head: str, lines: Sequence[str] = ()) -> None:
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):  # a closed stderr must not fail a build
            sys.stderr.write("\n  ".join([f"opweld: {head}", *lines]) + "\n")
            sys.stderr.flush()
