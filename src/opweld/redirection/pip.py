"""`opweld pip install`: runs pip under the redirection, and shows the build output that pip would hide."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from opweld.errors import Error
from opweld.packaging.warning import CHANNEL
from opweld.redirection import termination
from opweld.redirection.settings import Settings

_FLUSH_TIMEOUT_S = 2
_ADVICE = """opweld: pip failed. The usual causes:
  - The setup.py imports a package that is missing. pip builds in this environment, so install that package first.
  - The project requires another version of torch. Pass --no-deps to install it beside your torch.
  - An extension that you do not need fails to build. Pass --skip NAME to leave it out."""


def install(words: Sequence[str], skip: tuple[str, ...]) -> int:
    """Returns pip's exit status."""
    if not importlib.util.find_spec("pip"):
        raise Error(f"{sys.executable} has no pip; `python -m ensurepip` installs it")
    # An isolated build would see neither this torch nor opweld. pip's cache must not mix its wheels with torch's.
    command = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-cache-dir", *words]
    with tempfile.TemporaryDirectory(prefix="opweld-") as folder, _stderr_channel(folder) as channel:
        command += ["--constraint", _pin_torch(folder)]
        environment = {"FORCE_CUDA": "1", **os.environ, **Settings(skip).variables(), CHANNEL: channel}
        # With a terminal for its output, pip would draw a spinner over the progress bar.
        output = subprocess.PIPE if sys.stdout.isatty() else None
        with subprocess.Popen(command, env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=output) as pip:
            termination.forward_to(pip)
            if pip.stdout:
                _relay(pip.stdout, sys.stdout.buffer)
    if pip.returncode == 1:
        print(_ADVICE, file=sys.stderr)
    return pip.returncode if pip.returncode >= 0 else 128 - pip.returncode


def _pin_torch(folder: str) -> str:
    """Writes a constraints file that keeps pip from replacing the installed torch. Returns its path."""
    path = Path(folder, "constraints.txt")
    path.write_text(f"torch=={importlib.metadata.version('torch').partition('+')[0]}\n")
    return str(path)


@contextlib.contextmanager
def _stderr_channel(folder: str) -> Iterator[str]:
    """Yields a path through which any process can write to this process's stderr."""
    terminal = None
    with contextlib.suppress(OSError):
        terminal = os.ttyname(sys.stderr.fileno())
    if terminal and os.access(terminal, os.W_OK):
        yield terminal
        return
    os.mkfifo(path := os.path.join(folder, "stderr"))
    keeps_open = os.open(path, os.O_RDWR)
    relay = threading.Thread(target=_relay, args=(open(path, "rb"), sys.stderr.buffer), daemon=True)  # noqa: SIM115
    relay.start()
    try:
        yield path
    finally:
        os.close(keeps_open)
        relay.join(_FLUSH_TIMEOUT_S)


def _relay(source: IO[bytes], sink: IO[bytes]) -> None:
    with source:
        for line in source:
            sink.write(line)
            sink.flush()
