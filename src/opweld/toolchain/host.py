"""The host compiler: finding it, and the steps from source to a shared library for the CPU.

Modules that only a build needs are imported late, to keep the start fast when everything is cached.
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
from typing import TYPE_CHECKING, NamedTuple

from opweld.errors import ToolchainError
from opweld.toolchain import engines, host_flags
from opweld.toolchain import flags as reading
from opweld.toolchain.engines import INSTALL, Engines
from opweld.toolchain.request import INCLUDE, Rejected

if TYPE_CHECKING:
    from opweld.toolchain.idle_lint import IdleLint

CUDA_PRELUDE = "opweld/emulate/cuda.h"
HOST_PRELUDE = "opweld/host.h"
NATIVE = ("-march=native",) if platform.machine() == "x86_64" else ("-mcpu=native",)

_INSTALL = "Install g++ (`apt install g++`, `dnf install gcc-c++`, `conda install cxx-compiler`) or set CXX"
_ENVIRONMENT = ("COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_RUN_PATH", "CCC_OVERRIDE_OPTIONS")
_END_OF_SEARCH = "End of search list.\n"
_FORGIVEN = r"(changes meaning of|extra qualification|that depend on a template parameter|jump to (case )?label)"
_CPU_FIELDS = ("model name", "flags", "Features", "CPU part")


class Compiler(NamedTuple):
    words: tuple[str, ...]
    tools: Path | None = None
    """A folder in which it is to look first for the programs that it runs."""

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

    @property
    def has_cxx20(self) -> bool:
        """Both g++ and clang++ support C++20 from version 10."""
        major = re.search(r"\b(\d+)\.\d+", re.sub(r"\(.*?\)", "", self.version))
        return not major or int(major[1]) >= 10

    def run(self, arguments: Sequence[str | Path], scratch: Path | None = None) -> str:
        """Returns what it printed. If the wait is interrupted, the compiler and its children are ended."""
        from opweld.toolchain import process

        try:
            status, output = process.run([*self.words, *arguments], scratch, self.tools)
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
    """The CPU's model and features, on which code built with `NATIVE` depends."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        lines = (line.partition(": ") for line in file.read(8192).split("\n\n")[0].split("\n"))
        return " ".join(value for key, _, value in lines if key.strip() in _CPU_FIELDS)
    return platform.node()


def behind_stand_ins(folders: Sequence[Path]) -> tuple[Path, ...]:
    """For CUDA source on the CPU: a toolkit's folder among the user's must not hide the headers that replace it."""
    return reading.behind(INCLUDE / "cpu", folders, ("cuda_runtime.h", "cub/cub.cuh", "cuda/std/version"))


class ObjectFile(NamedTuple):
    read: list[Path]
    """The files that it depends on."""
    engine: str | None = None
    """How CUDA source runs, and why. None where each kernel tells that when it is launched."""


class Steps(NamedTuple):
    """How a library's files are built. Each step raises `Rejected` if the compiler does."""

    compiler: Compiler
    include_dirs: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()
    """The user's. They come last, so they win."""
    checked: bool = False
    target: tuple[str, ...] = NATIVE
    """Flags that choose the instruction set."""
    standard: int = reading.OLDEST_STANDARD
    """The C++ to use if the compiler has it, and the flags name no other."""
    cuda_headers: tuple[Path, ...] = (INCLUDE / "cpu",)
    engines: Engines = Engines()
    """The engines that may run CUDA source."""
    stays_here: bool = False
    """Whether the library is for this machine alone, though its instruction set is not `NATIVE`."""
    profiled: bool = False
    """Only with `checked`."""

    @property
    def builds_on_demand(self) -> bool:
        """Whether a kernel may be left unbuilt until it is launched."""
        return self.stays_here or self.target == NATIVE

    @property
    def include_flags(self) -> list[str]:
        return [f"-I{folder}" for folder in (*self.include_dirs, *self.cuda_headers, INCLUDE)]

    def recipe(self) -> dict[str, object]:
        """The steps' share of a cache key. Working it out does not run the compiler."""
        paths = [self._named(), *map(reading.folders_in, (*reading.HEADER_PATHS, "LIBRARY_PATH"))]
        return {
            "compiler": self.compiler.command,
            "flags": [*self.target, *self.flags],
            "standard": self.standard,
            "checked": "profiled" if self.profiled else self.checked,
            "engines": [*self.engines, self.builds_on_demand],
            "cpu": cpu_features() if "native" in " ".join([*self.target, *self.flags]) else platform.machine(),
            "paths": [list(map(str, each)) for each in paths],
            "environment": [os.environ.get(name) for name in _ENVIRONMENT],
        }

    def compile(
        self, source: Path, output: Path, *, is_cuda: bool, entry: str | None = None, lint: IdleLint | None = None
    ) -> ObjectFile:
        """Preprocesses, rewrites CUDA, and makes an object file.

        The source includes its own prelude. If it is the only file of a library for one function, `entry` names
        that, and the compiler may drop all that it does not reach.
        """
        from opweld.source import rewrite
        from opweld.source.ptx.translate import WITH_PTX, macros_for

        flags = [*self.own_flags(is_cuda, self.compiler.is_clang), *self.target, *self.flags]
        expanded = output.with_suffix(".ii")
        try:
            said = self.preprocess(source, expanded, flags)
            text = os.fsdecode(expanded.read_bytes())
            if is_cuda and WITH_PTX not in flags and (macros := macros_for(text)):
                steps = self._replace(flags=(*self.flags, *macros))
                return steps.compile(source, output, is_cuda=True, entry=entry, lint=lint)
            if is_cuda and lint:
                lint.read(text, self.include_dirs)
            ours = [Path(__file__), Path(host_flags.__file__), *Path(rewrite.__file__).parent.rglob("*.py")]
            read = [*self.inputs(source, included(text), said), *ours]
            tried = self._try_warps(source, output, entry, text, said) if is_cuda else ObjectFile([])
            if is_cuda and not tried.engine:
                return ObjectFile(read + tried.read)
            if is_cuda:
                warns = self.engines.lacks_warps and not entry
                late = not entry or self.compiler.is_clang  # where functions are built whether reached or not
                text = rewrite.rewrite(text, checked=self.checked, warns_of_turns=warns, refuses_late=late)
                expanded.write_bytes(os.fsencode(text))
            whole = ["-fwhole-program"] if entry and not self.compiler.is_clang else []
            arguments: list[str | Path] = ["-c", *whole, *flags, expanded, "-o", output]
            self._as_leniently_as_nvcc(arguments, expanded) if is_cuda else self.compiler.run(arguments, output.parent)
        finally:
            expanded.unlink(missing_ok=True)
        return ObjectFile(read + tried.read, tried.engine)

    def _as_leniently_as_nvcc(self, arguments: list[str | Path], expanded: Path) -> None:
        """Runs the compiler. While it rejects code that nvcc would accept, mends that code and runs it again."""
        from opweld.source import leniency

        try:
            self.compiler.run(arguments, expanded.parent)
        except Rejected as error:
            text = os.fsdecode(expanded.read_bytes())
            if (mended := leniency.mended(text, error.log)) != text:
                expanded.write_bytes(os.fsencode(mended))
            elif "-fpermissive" in arguments or not re.search(_FORGIVEN, error.log):
                raise
            else:
                arguments = [*arguments, "-fpermissive"]
            self._as_leniently_as_nvcc(arguments, expanded)

    def _try_warps(self, source: Path, output: Path, entry: str | None, text: str, said: str) -> ObjectFile:
        """Builds the object file with the warp engine if that suits. If not, the result's `engine` says why."""
        from opweld.source import cooperation

        if self.checked:
            return ObjectFile([], "on fibers, as it is checked")
        if self.engines.setting == "fibers":
            return ObjectFile([], "as plain loops or on fibers, as the warp engine is turned off")
        reason = None
        if self.engines.setting == "auto" and not (reason := cooperation.why_warps(text, entry)):
            if entry or not (self.builds_on_demand and self.engines.package and cooperation.has_many_kernels(text)):
                return ObjectFile([], f"as plain loops, as {engines.NO_COOPERATION}")
            reason = engines.NO_COOPERATION
        if not self.engines.package:
            return ObjectFile([], f"as plain loops or on fibers, as the warp engine is not installed: {INSTALL}")
        from opweld.toolchain import warp_builds

        order = warp_builds.Order(self, source, entry, reason, _searched(said))
        try:
            return ObjectFile(warp_builds.compile_unit(order, output))
        except warp_builds.FAILURES as failure:
            how = "as plain loops" if reason == engines.NO_COOPERATION else "on fibers"
            return ObjectFile(engines.files(self.engines.package), f"{how}, as {warp_builds.why_not(failure)}")

    def preprocess(self, source: Path, output: Path, flags: Sequence[str]) -> str:
        """Returns what the compiler says of itself and of its search for headers."""
        arguments: list[str | Path] = ["-E", *self.include_flags, *flags, "-x", "c++", source, "-o", output]
        try:
            return self.compiler.run(["-v", *arguments], output.parent).partition(_END_OF_SEARCH)[0]
        except Rejected as error:
            if _END_OF_SEARCH not in error.log:
                return self.compiler.run(arguments, output.parent)  # again without -v, for the error alone
            raise Rejected(error.log.partition(_END_OF_SEARCH)[2] or error.log) from None

    def inputs(self, source: Path, read: Sequence[Path], said: str) -> list[Path]:
        """`read`, the compiler, and the paths tried for headers. `said` is what `preprocess` returned."""
        from opweld.toolchain import headers

        named = self._named()
        users = [*self.include_dirs, *filter(Path.is_dir, named), *reading.folders_in(*reading.HEADER_PATHS)]
        missing = re.findall(r'^ignoring nonexistent directory "(.+)"', said, re.MULTILINE)
        # Behind ccache or a script, only this shows that the compiler has changed.
        front_end = re.findall(r'^ "?(/[^\s"]+)"? .*-E ', said, re.MULTILINE)
        unit = "\n".join([os.fsdecode(source.read_bytes()), *(f"#define {flag}" for flag in self.flags)])
        sought = headers.looked_for(unit, read, users, [*self.cuda_headers, *_searched(said), *map(Path, missing)])
        return [*read, *sought, *named, *self.compiler.files, *map(Path, front_end)]

    def link(self, objects: Sequence[Path], output: Path) -> list[Path]:
        """Returns the other files that the result depends on.

        A function that nobody defines is an error here, not when the library is loaded.
        """
        from opweld.toolchain import linking

        own = host_flags.for_linking(checked=self.checked, profiled=self.profiled)
        hook = [host_flags.STEP_HOOK] if self.profiled else []
        return hook + linking.link(self.compiler, [*own, *objects], self.flags, (), output)

    def _named(self) -> list[Path]:
        return reading.named_paths([*self.compiler.words[1:], *self.flags])

    def own_flags(self, is_cuda: bool, is_clang: bool) -> list[str]:
        own = host_flags.for_compiling(is_cuda=is_cuda, checked=self.checked, is_clang=is_clang, profiled=self.profiled)
        if self.standard > reading.OLDEST_STANDARD and self.compiler.has_cxx20:
            own.append(f"-std=c++{self.standard}")
        return own


def _searched(said: str) -> list[Path]:
    return [Path(line) for line in re.findall(r"^ (.+)", said.partition("search starts here:")[2], re.MULTILINE)]


def included(preprocessed: str) -> list[Path]:
    """The files that the preprocessor's line markers say it entered."""

    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if match[1] else {b"n": b"\n", b"t": b"\t"}.get(match[2], match[2])

    names = {os.fsencode(name) for name in re.findall(r'\n# 1 "([^<].*)" 1', preprocessed)}
    return [Path(os.fsdecode(re.sub(rb"\\(?:([0-7]{3})|(.))", unescape, name))) for name in names]
