"""A build's warnings, and a way to show them although pip hides a build's output."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator

CHANNEL = "OPWELD_BUILD_OUTPUT"
"""The environment variable that names a terminal or a pipe which pip does not capture."""


@functools.cache
def warn(message: str) -> None:
    """Prints each message once, since many functions may fail for the same reason."""
    print(f"opweld: warning: {message}", file=sys.stderr)


@contextlib.contextmanager
def past_pip() -> Iterator[bool]:
    """Sends stderr to the channel. Yields whether there is one."""
    try:
        # A blocking open would hang on a pipe whose reader has gone.
        descriptor = os.open(os.environ.get(CHANNEL, ""), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        descriptor = None
    if descriptor is None:
        yield False
        return
    os.set_blocking(descriptor, True)
    with open(descriptor, "w", buffering=1, errors="replace") as channel, contextlib.redirect_stderr(channel):
        yield True
