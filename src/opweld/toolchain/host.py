"""The host compiler: finding it, and the steps from source to a shared library for the CPU.

What only a build needs is imported by the build, as a warm start comes through here too.
"""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opweld.errors import ToolchainError
from opweld.toolchain import host_flags
from opweld.toolchain.request import INCLUDE, Rejected

CUDA_PRELUDE = "opweld/emulate/cuda.h"
HOST_PRELUDE = "opweld/host.h"
NATIVE = ("-march=native",) if platform.machine() == "x86_64" else ("-mcpu=native",)

_INSTALL = "Install g++ (`apt install g++`, `dnf install gcc-c++`, `conda install cxx-compiler`) or set CXX"
_CPU_FIELDS = ("model name", "flags", "Features", "CPU part")


class Compiler(NamedTuple):
    words: tuple[str, ...]

    @property
    def command(self) -> list[str]:
        return list(self.words)

    @property
    def name(self) -> str:
        return " ".join(Path(word).name for word in self.words)

    @property
    def files(self) -> list[Path]:
        """The programs in the command. While they are unchanged, so is the compiler."""
        return [Path(found) for word in self.words if (found := shutil.which(word))]

    @property
    def version(self) -> str:
        return _version(self)

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version

    def run(self, arguments: Sequence[str | Path], scratch: Path | None = None) -> str:
        """Returns what it printed. If the wait is interrupted, the compiler and its children are ended."""
        from opweld.toolchain import process

        try:
            status, output = process.run([*self.words, *arguments], scratch)
        except OSError as error:
            raise ToolchainError(f"cannot run {self.words[0]}: {error.strerror}. {_INSTALL}") from None
        if status:
            raise Rejected(output or f"it ended with status {status}")
        return output


@functools.cache
def _version(compiler: Compiler) -> str:
    try:
        return compiler.run(["--version"]).strip().split("\n")[0]
    except Rejected as error:
        raise ToolchainError(f"{compiler.name} does not work: {error.log.strip()}. {_INSTALL}") from None


def find() -> Compiler:
    """The compiler that CXX names, or else the first of g++, c++ and clang++. It is not run."""
    return _find(os.environ.get("CXX", "").strip(), os.environ.get("PATH"))


@functools.cache
def _find(chosen: str, path: str | None) -> Compiler:
    if not chosen:
        for name in ("g++", "c++", "clang++"):
            if found := shutil.which(name, path=path):
                return Compiler((os.path.abspath(found),))
        raise ToolchainError(f"building for the CPU needs a C++ compiler, and none was found. {_INSTALL}")
    import shlex

    try:
        first, *rest = [chosen] if os.path.isfile(chosen) else shlex.split(chosen)
    except ValueError as error:
        raise ToolchainError(f"CXX is {chosen!r}, which is not a command: {error}") from None
    if not (found := shutil.which(first, path=path)):
        raise ToolchainError(f"CXX is {chosen!r}, but there is no such program. {_INSTALL}")
    return Compiler((os.path.abspath(found), *rest))


@functools.cache
def cpu_features() -> str:
    """What `NATIVE` depends on."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        lines = (line.partition(": ") for line in file.read(8192).split("\n\n")[0].split("\n"))
        return " ".join(value for key, _, value in lines if key.strip() in _CPU_FIELDS)
    return platform.node()


class Steps(NamedTuple):
    """How a library's files are built. Each step raises `Rejected` if the compiler does."""

    compiler: Compiler
    include_dirs: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()
    """The user's. They come last, so they win."""
    checked: bool = False
    target: tuple[str, ...] = NATIVE
    """Flags that choose the instruction set."""

    def recipe(self) -> dict[str, object]:
        """The steps' share of a cache key. Working it out does not run the compiler."""
        return {
            "compiler": self.compiler.command,
            "flags": [*self.target, *self.flags],
            "checked": self.checked,
            "cpu": cpu_features() if "native" in " ".join([*self.target, *self.flags]) else platform.machine(),
            "environment": [os.environ.get(name) for name in ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")],
        }

    def compile(self, source: Path, output: Path, *, is_cuda: bool, alone: bool = False) -> list[Path]:
        """Preprocesses, rewrites CUDA, and makes an object file. Returns the files that the result depends on.

        The source includes its own prelude. If it is the library's only file, `alone` lets the compiler
        drop all that the exported functions do not reach.
        """
        from opweld.source import rewrite

        flags = self._flags(is_cuda)
        includes = [f"-I{folder}" for folder in (*self.include_dirs, INCLUDE / "cpu", INCLUDE)]
        expanded = output.with_suffix(".ii")
        try:
            self.compiler.run(["-E", *includes, *flags, "-x", "c++", source, "-o", expanded], output.parent)
            text = os.fsdecode(expanded.read_bytes())
            if is_cuda:
                expanded.write_bytes(os.fsencode(rewrite.rewrite(text, checked=self.checked)))
            whole = ["-fwhole-program"] * (alone and not self.compiler.is_clang)
            self.compiler.run(["-c", *whole, *flags, expanded, "-o", output], output.parent)
        finally:
            expanded.unlink(missing_ok=True)
        ours = [Path(__file__), Path(host_flags.__file__), *Path(rewrite.__file__).parent.glob("*.py")]
        return [*included(text), *self.compiler.files, *ours]

    def link(self, objects: Sequence[Path], output: Path) -> None:
        """A function that nobody defines is an error here, not when the library is loaded."""
        flags = host_flags.for_linking(checked=self.checked)
        self.compiler.run([*flags, *objects, *self.flags, "-o", output], output.parent)

    def _flags(self, is_cuda: bool) -> list[str]:
        own = host_flags.for_compiling(is_cuda=is_cuda, checked=self.checked, is_clang=self.compiler.is_clang)
        return [*own, *self.target, *self.flags]


def included(preprocessed: str) -> list[Path]:
    """The files that the preprocessor's line markers say it entered."""

    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if match[1] else {b"n": b"\n", b"t": b"\t"}.get(match[2], match[2])

    names = {os.fsencode(name) for name in re.findall(r'\n# 1 "([^<].*)" 1', preprocessed)}
    return [Path(os.fsdecode(re.sub(rb"\\(?:([0-7]{3})|(.))", unescape, name))) for name in names]
