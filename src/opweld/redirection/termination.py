"""Stops the compilers when `opweld pip install` is terminated.

Each compiler has its own process group, so no signal reaches it: the build that started it has to kill it. The
command passes the signal to pip, pip's death signals the build, and the build exits through its cleanup code.
"""

from __future__ import annotations

import ctypes
import signal
import subprocess
import sys
from collections.abc import Callable

_PR_SET_PDEATHSIG = 1


def forward_to(pip: subprocess.Popen[bytes]) -> None:
    """Called by the command."""
    _handle(pip.send_signal)


def exit_with_parent() -> None:
    """Called by the build, which is a child of pip."""
    _handle(_exit)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


def _handle(action: Callable[[int], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, lambda received, _: action(received))


def _exit(number: int) -> None:
    # A signal to the whole process group is followed by a second one when pip dies, which must not end the cleanup.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(128 + number)
