"""Whether a build is being installed on this machine, or is a wheel for others."""

from __future__ import annotations

import os
import re
from pathlib import Path

_ANCESTORS = 4
"""A build may be started by `opweld build`, that by pip's hook, and that by pip."""


def is_local_install() -> bool:
    """pip and uv ask a project for the same wheel either way, so only their own command lines tell."""
    process = os.getppid()
    for _ in range(_ANCESTORS):
        try:
            words = os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).split("\0")
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except OSError:
            return False
        if (verdict := installs(words)) is not None:
            return verdict
    return False


def may_be_copied() -> bool:
    """An install with named GPUs is often made for another machine, as in an image. `opweld pip install`'s is not."""
    return "OPWELD_REDIRECT" not in os.environ


def installs(words: list[str]) -> bool | None:
    """None for a command line that is not an installer's."""
    if not any(re.search(r"(?:^|/|^-m)(?:pip[\d.]*|uv|__pip-runner__\.py)$", word) for word in words[:4]):
        return None
    verdicts = {"install": True, "sync": True, "add": True, "wheel": False, "build": False, "run": False}
    return next((verdicts[word] for word in words if word in verdicts), None)


def given_by_user(variable: str) -> str:
    """Its value when this process started: a setup.py may have set it since."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return os.environ.get(variable, "")
    return next((entry.partition("=")[2] for entry in entries if entry.startswith(f"{variable}=")), "")
