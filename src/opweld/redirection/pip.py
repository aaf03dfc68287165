"""`opweld pip install`: pip, redirected, with a way for its builds to reach the user."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import IO

from opweld.errors import Error
from opweld.packaging.warning import CHANNEL
from opweld.redirection.settings import Settings

_LAST_WORDS_S = 2
_ADVICE = (
    "opweld: pip failed. It builds in this environment, so what a setup.py imports must be installed here first; "
    "`--skip NAME` leaves an extension out"
)


def install(words: Sequence[str], skip: tuple[str, ...]) -> int:
    """Returns pip's exit status."""
    if not importlib.util.find_spec("pip"):
        raise Error(f"{sys.executable} has no pip; `python -m ensurepip` installs it")
    # An isolated build would see neither this torch nor opweld. pip's cache must not mix its wheels with torch's.
    command = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-cache-dir", *words]
    with _channel() as channel:
        environment = {"FORCE_CUDA": "1", **os.environ, **Settings(skip).variables(), CHANNEL: channel}
        # With a terminal for its output, pip would draw a spinner over the progress bar.
        output = subprocess.PIPE if sys.stdout.isatty() else None
        with subprocess.Popen(command, env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=output) as pip:
            if pip.stdout:
                _relay(pip.stdout, sys.stdout.buffer)
    if pip.returncode == 1:
        print(_ADVICE, file=sys.stderr)
    return pip.returncode if pip.returncode >= 0 else 128 - pip.returncode


@contextlib.contextmanager
def _channel() -> Iterator[str]:
    """A path by which any process can write to this one's stderr."""
    terminal = None
    with contextlib.suppress(OSError):
        terminal = os.ttyname(sys.stderr.fileno())
    if terminal and os.access(terminal, os.W_OK):
        yield terminal
        return
    with tempfile.TemporaryDirectory(prefix="opweld-") as folder:
        os.mkfifo(path := os.path.join(folder, "stderr"))
        keeps_open = os.open(path, os.O_RDWR)
        relay = threading.Thread(target=_relay, args=(open(path, "rb"), sys.stderr.buffer), daemon=True)  # noqa: SIM115
        relay.start()
        try:
            yield path
        finally:
            os.close(keeps_open)
            relay.join(_LAST_WORDS_S)


def _relay(source: IO[bytes], sink: IO[bytes]) -> None:
    with source:
        for line in source:
            sink.write(line)
            sink.flush()
