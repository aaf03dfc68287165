"""Which engines may run CUDA source on the CPU: OPWELD_CPU_ENGINE, and whether the warp engine is installed."""

from __future__ import annotations

import functools
import importlib.util
import os
from pathlib import Path
from typing import NamedTuple

from opweld.errors import ToolchainError
from opweld.toolchain import build_log
from opweld.toolchain.file_states import digest

INSTALL = "pip install 'opweld[cpu]'"
NO_COOPERATION = "it has no shared memory, barriers or warp operations"
"""The reason for plain loops. A file with many such kernels goes to the warp engine only to have them built late."""

_VARIABLE = "OPWELD_CPU_ENGINE"


class Engines(NamedTuple):
    setting: str = "fibers"
    package: str | None = None
    """The folder of `ziglang`, which holds the warp engine's clang."""

    @property
    def lacks_warps(self) -> bool:
        """And not by the user's choice."""
        return self.setting == "auto" and not self.package


def current() -> Engines:
    setting = os.environ.get(_VARIABLE, "").lower() or "auto"
    if setting not in ("auto", "warps", "fibers"):
        raise ToolchainError(f"{_VARIABLE} is {os.environ[_VARIABLE]!r}; it may be auto, warps or fibers")
    if setting == "warps" and not package():
        raise ToolchainError(f"{_VARIABLE} is 'warps', and the warp engine is not installed: {INSTALL}")
    return Engines() if setting == "fibers" else Engines(setting, package())


@functools.cache
def package() -> str | None:
    spec = importlib.util.find_spec("ziglang")
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def files(package: str) -> list[Path]:
    """Those that make up the warp engine: its clang first."""
    here = Path(__file__).parent
    ours = [here / name for name in ("warp_builds.py", "clang.py", "variants.py")]
    return [Path(package, "zig"), *ours, *sorted((here.parent / "warps").rglob("*.py"))]


@functools.cache
def version() -> str | None:
    """Names this warp engine. Kernels that it left unbuilt can be finished by no other."""
    if not (folder := package()):
        return None
    clang, *ours = files(folder)
    return digest(b"".join([os.fsencode(f"{clang} {clang.stat().st_size}"), *(path.read_bytes() for path in ours)]))


def tell(name: str | None, note: str | None) -> None:
    """For OPWELD_VERBOSE. The note completes "It runs ..."."""
    if note:
        build_log.say(f"{name or 'the kernel'} runs {note}")
