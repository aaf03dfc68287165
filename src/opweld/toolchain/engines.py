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
"""Why a kernel runs as plain loops. A file with many such kernels uses the warp engine only to build them on demand."""

_VARIABLE = "OPWELD_CPU_ENGINE"


class Engines(NamedTuple):
    setting: str = "fibers"
    package: str | None = None
    """The folder of `ziglang`, which holds the warp engine's clang."""

    @property
    def lacks_warps(self) -> bool:
        """Whether the warp engine would be used, but is not installed."""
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
    """The files that make up the warp engine, its clang first."""
    here = Path(__file__).parent
    ours = [here / name for name in ("warp_builds.py", "clang.py", "variants.py")]
    return [Path(package, "zig"), *ours, *sorted((here.parent / "warps").rglob("*.py"))]


@functools.cache
def version() -> str | None:
    """A digest of the warp engine. Kernels that it left to be built on demand need this same version."""
    if not (folder := package()):
        return None
    clang, *ours = files(folder)
    return digest(b"".join([os.fsencode(f"{clang} {clang.stat().st_size}"), *(path.read_bytes() for path in ours)]))


def tell(name: str | None, note: str | None) -> None:
    """Logs how a kernel runs, for OPWELD_VERBOSE. A note is like "on fibers, as it is checked"."""
    if note:
        build_log.say(f"{name or 'the kernel'} runs {note}")
