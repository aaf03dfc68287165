"""What a build has to say to whoever runs it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator

CHANNEL = "OPWELD_BUILD_OUTPUT"
"""Names a terminal or a pipe that leads past pip, which hides a build's output."""


@functools.cache
def warn(message: str) -> None:
    """Once a process: many functions may lack the same thing."""
    print(f"opweld: warning: {message}", file=sys.stderr)


@contextlib.contextmanager
def past_pip() -> Iterator[bool]:
    """Sends stderr to the channel. Gives whether there is one."""
    try:
        # Not blocking, or a pipe whose reader has gone would be waited for.
        descriptor = os.open(os.environ.get(CHANNEL, ""), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        descriptor = None
    if descriptor is None:
        yield False
        return
    os.set_blocking(descriptor, True)
    with open(descriptor, "w", buffering=1, errors="replace") as channel, contextlib.redirect_stderr(channel):
        yield True
