"""Where a build goes: into which folder, and whether it is installed on this machine or shipped to others."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

_ANCESTORS = 4
"""How many parent processes to look through: pip starts a hook, which starts `opweld build`, which builds."""


def check_writable(folder: Path) -> None:
    """Raises now, and not after the build, if the folder cannot be created or written to."""
    folder = folder.absolute()
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise type(error)(f"cannot write to the folder {folder}: {error.strerror}") from None


def is_local_install() -> bool:
    """pip and uv ask for the same wheel whether they install it or save it, so this reads their command lines."""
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
    """Whether this command line of pip or uv installs a package. None for any other command."""
    if not any(re.search(r"(?:^|/|^-m)(?:pip[\d.]*|uv|__pip-runner__\.py)$", word) for word in words[:4]):
        return None
    verdicts = {"install": True, "sync": True, "add": True, "wheel": False, "build": False, "run": False}
    return next((verdicts[word] for word in words if word in verdicts), None)


def given_by_user(variable: str) -> str:
    """The environment variable's value when this process started: a setup.py may have set it since."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return os.environ.get(variable, "")
    return next((entry.partition("=")[2] for entry in entries if entry.startswith(f"{variable}=")), "")
