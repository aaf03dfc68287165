"""`opweld run`: replaces this process with the program, so arguments, signals and the exit status work as usual."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from opweld.errors import Error
from opweld.redirection.settings import Settings
from opweld.toolchain.request import is_real_architecture


def run(words: Sequence[str], settings: Settings, *, check: bool, profile: bool = False, arch: str = "") -> NoReturn:
    if arch and not is_real_architecture(arch):
        raise Error(f"--arch is a GPU architecture such as sm_80, not {arch!r}")
    command = _command(words)
    environment = os.environ | settings.variables() | ({"OPWELD_CHECK": "1"} if check else {})
    environment |= {"OPWELD_PROFILE": "1"} if profile else {}
    environment |= {"OPWELD_EMULATE": arch} if arch else {}
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(command[0], command, environment)


def _command(words: Sequence[str]) -> list[str]:
    first, *rest = words
    if first.startswith("--"):
        raise Error(f"`opweld run` has no option {first}. A script's own options go after its name")
    if first.startswith("-") or _is_python(first):
        return [sys.executable, *words]
    if first.endswith(".sh") and os.path.isfile(first) and not os.access(first, os.X_OK):
        return _command(["bash", *words])
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if program := shutil.which(first, path=folders):
        return [program, *rest]
    if os.path.isfile(first):
        return [sys.executable, *words]
    raise Error(f"there is no script or command {first!r}")


def _is_python(path: str) -> bool:
    is_script = path.endswith((".py", ".pyc", ".pyz")) and os.path.isfile(path)
    return is_script or os.path.isfile(os.path.join(path, "__main__.py"))
