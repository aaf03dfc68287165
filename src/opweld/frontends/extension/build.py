"""Builds an extension's sources into one shared library for one target. It needs no device and loads nothing.

The library has no symbol of torch or of Python in it, so it runs under any version of either.
"""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from pathlib import Path

from opweld.errors import CompileError, Error
from opweld.frontends.extension import progress, retries
from opweld.frontends.extension.retries import Steps
from opweld.frontends.extension.sources import Extension, is_cuda
from opweld.frontends.extension.stubs import Stubs
from opweld.frontends.extension.targets import Cpu, Gpu, Target
from opweld.source import launches
from opweld.toolchain import cache, engines, host, process, resources
from opweld.toolchain.diagnostics import compile_error
from opweld.toolchain.idle_lint import IdleLint
from opweld.toolchain.request import INCLUDE

_ADVICE = f"every kernel is being compiled for the CPU. After {engines.INSTALL}, only those that are launched are"
_OBJECT = "unit.o"
_PRELUDE = "opweld/light/prelude.h"
_REGISTERS = r"PYBIND11_MODULE|TORCH_LIBRARY|RegisterOperators|torch::class_"

_in_use: dict[tuple[str, Target], cache.CacheEntry] = {}
"""Protected from eviction: a library is loaded after `build` returns, and read again to find an error's source line."""


class NeedsTorchHeaders(CompileError):
    """The sources use something of torch's that the light headers lack."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause
        """One line with the source location and the missing name."""


def build(extension: Extension, target: Target, verbose: bool = False) -> Path:
    """Returns the library's path in the cache. Only changed files are compiled, in parallel."""
    _require_module(extension)
    objects = _objects(extension, target, verbose)
    try:
        entry = _library(extension, target, objects)
    except Error:
        if not any(map(cache.is_lost, objects.values())):  # or else the cache was cleared meanwhile
            has_warps = any(is_cuda(path) and not each.facts["engine"] for path, each in objects.items())
            if not (has_warps and isinstance(target, Cpu)):
                raise
            target = replace(target, may_use_warps=False)  # g++ and clang may mangle a name differently
        entry = _library(extension, target, objects := _objects(extension, target, verbose))
    for path, each in objects.items():
        engines.tell(f"{path.name} of {extension.name}", each.facts["engine"])
    _in_use[extension.name, target] = entry
    return entry.folder / entry.facts["library"]


def gpu_resources(extension: Extension, arch: str) -> dict[str, resources.Resources]:
    """Compiles the CUDA files for `arch`, and returns each kernel's use of registers and memory."""
    objects = (_object(extension, Gpu((arch,)), path, False) for path in extension.sources if is_cuda(path))
    return {symbol: used for entry in objects for symbol, used in resources.read(entry.folder).items()}


def _objects(extension: Extension, target: Target, verbose: bool) -> dict[Path, cache.CacheEntry]:
    # CUDA files come last, for two reasons. The other files compile quickly, so their errors show early. And for each
    # __device__ function nvcc emits a host stub that only exits, which the linker must not choose over a real one.
    sources = sorted(extension.sources, key=lambda path: not is_cuda(path))[::-1]
    with process.build_pool(process.jobs(), stops_at_an_error=True) as pool:
        compiled = {path: pool.submit(_object, extension, target, path, verbose) for path in sources}
        prepared = pool.submit(target.prepare)
        is_slower = isinstance(target, Cpu) and not target.checked and engines.current().lacks_warps
        progress.wait(f"{extension.name} for {target}", compiled, _ADVICE if is_slower and extension.has_cuda else "")
        prepared.result()
    return {path: job.result() for path, job in compiled.items()}


def _library(extension: Extension, target: Target, objects: dict[Path, cache.CacheEntry]) -> cache.CacheEntry:
    def link(folder: Path) -> cache.Built:
        library = folder / "unit.so"
        try:
            read = target.link(extension, {path: entry.folder / _OBJECT for path, entry in objects.items()}, library)
        except host.Rejected as error:
            raise _link_error(extension, target, error.log) from None
        return cache.Built(read, {"library": cache.name_by_content(library)})

    recipe = target.link_recipe(extension) | {"objects": [entry.digests[_OBJECT] for entry in objects.values()]}
    return cache.cached(f"{extension.name} for {target}", recipe, link)


def _require_module(extension: Extension) -> None:
    if not any(re.search(_REGISTERS, source.text) for source in extension.texts.values()):
        cause = f"no source of {extension.name} has a PYBIND11_MODULE or a TORCH_LIBRARY"
        if any("PyInit_" in source.text for source in extension.texts.values()):
            raise NeedsTorchHeaders(cause, cause)
        raise CompileError(f"{cause}; is the file that lists its functions among the sources?")


def _object(extension: Extension, target: Target, path: Path, verbose: bool) -> cache.CacheEntry:
    source, steps = extension.texts[path], target.steps(extension, path)
    text = source.marked()
    prelude = target.prelude(extension, path)
    if isinstance(target, Cpu) and is_cuda(path) and (by_address := extension.launches_by_address):
        prelude.append(by_address.prelude)
        text = launches.note_kernels(text, by_address.kernels_in_host_files)
    label = f"{path.name} of {extension.name} for {target}"
    lint = IdleLint(source)

    def attempt(folder: Path, headers: list[str], steps: Steps) -> host.ObjectFile:
        unit = folder / f"unit{'.cu' if is_cuda(path) else '.cpp'}"
        lines = ['#line 1 "<opweld>"\n', *prelude, *(f"#include <{header}>\n" for header in (*headers, _PRELUDE))]
        unit.write_text("".join([*lines, text]), encoding="utf-8", errors="surrogateescape")
        try:
            if isinstance(steps, host.Steps):
                return steps.compile(unit, folder / _OBJECT, is_cuda=is_cuda(path), lint=lint)
            return host.ObjectFile(steps.compile(unit, folder / _OBJECT, is_cuda=is_cuda(path)))
        finally:
            unit.unlink()

    def compile_(folder: Path) -> cache.Built:
        if verbose:
            print(f"opweld: building {label}", flush=True)
        stubs = Stubs(extension, path, folder / "torch")
        try:
            read, engine = retries.compile_on(stubs, steps, functools.partial(attempt, folder))
        except host.Rejected as error:
            by_nvcc = is_cuda(path) and not isinstance(target, Cpu)
            failure = compile_error(label, "nvcc" if by_nvcc else steps.compiler.name, source, error.log)
            if isinstance(failure, CompileError) and stubs.is_gap(error.log):
                failure = NeedsTorchHeaders(str(failure), str(failure).split("\n")[0].replace(" error:", "", 1))
            raise failure from None
        return cache.Built(stubs.inputs(read), {"engine": engine}, warnings=lint.warnings)

    recipe = steps.recipe() | {"unit": [*prelude, text], "include": [str(f) for f in (*steps.include_dirs, INCLUDE)]}
    return cache.cached(label, recipe, compile_)


def _link_error(extension: Extension, target: Target, log: str) -> CompileError:
    missing = dict.fromkeys(re.findall(r"undefined (?:reference to [`']|symbol: )([^'\n]+)", log))
    if of_torch := [name for name in missing if re.match("(?:at|c10|torch)::", name)]:
        cause = f"{extension.name} calls {of_torch[0]}, which is compiled into torch"
        return NeedsTorchHeaders(cause, cause)
    what = f"nothing defines {', '.join(missing)}. Is a source or a library left out?" if missing else log.strip()
    return CompileError(f"{extension.name} did not link for {target}: {what}")
