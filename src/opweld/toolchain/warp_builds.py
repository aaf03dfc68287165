"""Builds CUDA source with the warp engine.

A file becomes an object with its host code. Each kernel's variants are built as launches ask for them or, for a
wheel, at once.
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from opweld.source import rewrite
from opweld.toolchain import cache, engines, host
from opweld.toolchain.clang import Clang
from opweld.toolchain.file_states import digest
from opweld.toolchain.request import Rejected
from opweld.toolchain.variants import DeviceCode
from opweld.warps import choice, compiler, records, target, unit
from opweld.warps.ir import Declined
from opweld.warps.layout import ANY, FOR_A_WHEEL, BlockLayout
from opweld.warps.reading.module import LlvmModule
from opweld.warps.target import VectorUnit
from opweld.warps.unit import UnitKernel

FAILURES = (
    Declined,
    Rejected,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    AssertionError,
    StopIteration,
    RecursionError,
)
"""After any of these the kernel runs on fibers, even if the cause is a bug in the warp engine."""

# To match g++: the same symbols, a check for a missing `return`, and no error for what it only warns of.
_LIKE_GCC = ("-fclang-abi-compat=17", "-fsanitize=return", "-fstrict-return", "-Wno-c++11-narrowing", "-Wno-register")
_SHARED_FLAGS = (
    r"[^-@].*|-(?:[DUIOWLlgm]|i[a-z]+|std=|w$|pthread|fPIC|f(?:no-)?(?:fast-math|fp-contract|unroll-loops)).*"
)


class Order(NamedTuple):
    """A file to build."""

    steps: host.Steps
    source: Path
    entry: str | None
    """The one function that the library exports, if this is its only file."""
    reason: str | None
    """The feature that makes warps worthwhile, or `engines.NO_COOPERATION`; None if the user forced them."""
    searched: Sequence[Path]
    """The host compiler's include folders."""


def why_not(failure: Exception) -> str:
    """The reason why a kernel runs on fibers, for OPWELD_VERBOSE."""
    if isinstance(failure, Declined):
        return str(failure)
    if isinstance(failure, Rejected):
        lines = failure.log.strip().split("\n")
        return f"clang refused it: {next((line for line in lines if 'error' in line), lines[0])}"
    return f"the warp engine failed on it: {failure!r}"


def compile_unit(order: Order, output: Path) -> list[Path]:
    """Returns the files that it read. Raises one of `FAILURES` if the file is for the host compiler."""
    steps = order.steps
    given = [*steps.compiler.words[1:], *steps.flags]
    if other := next((flag for flag in given if not re.fullmatch(_SHARED_FLAGS, flag)), None):
        raise Declined(f"the flag {other} is for the host compiler")
    assert steps.engines.package
    tool = Clang(steps.engines.package, [*steps.target, *(flag for flag in given if flag.startswith("-m"))])
    flags = [*steps.own_flags(is_cuda=True, is_clang=True), *_LIKE_GCC, "-DOW_WARPS"]
    flags += [*(flag for flag in steps.compiler.words[1:] if flag.startswith("-")), *steps.flags]
    text = tool.preprocess(order.source, [*steps.include_flags, *flags, *tool.search_flags(order.searched)])
    module = LlvmModule.of(tool.translate(rewrite.rewrite(text, refuses_late=not order.entry), flags, output.parent))
    kernels = unit.kernels(module, _Exports("libm.so.6", "libc.so.6", "libstdc++.so.6"))
    device_text = str(unit.device_code(module, kernels))
    if '"dontcall-error"' in device_text:
        raise Declined("it has code that cannot run on the CPU")
    code = DeviceCode(device_text, kernels, order.entry, order.reason, list(tool))
    if steps.builds_on_demand:
        tool.assemble(str(records.with_kernels(module, kernels, {}, code.packed(), bool(order.entry))), output)
    else:
        _compile_with_variants(module, code, steps.compiler, output)
    return [*host.included(text), *engines.files(tool.package)]


def _compile_with_variants(module: LlvmModule, code: DeviceCode, linker: host.Compiler, output: Path) -> None:
    tool, built = Clang(*code.clang), {kernel.record: list[str]() for kernel in code.kernels}
    prefix, objects = f"@ow_variant_{digest(str(module).encode())}", [output.with_name("host.o")]
    try:
        for kernel in code.kernels:
            for layout in FOR_A_WHEEL:
                name, compiled = f"{prefix}_{len(objects)}", output.with_name(f"variant{len(objects)}.o")
                try:
                    _compile_warps(code, kernel, layout, target.IN_EVERY_GLIBC, name, compiled)
                except FAILURES:
                    continue
                built[kernel.record].append(name)
                objects.append(compiled)
        tool.assemble(str(records.with_kernels(module, code.kernels, built, b"", bool(code.entry))), objects[0])
        linker.run(["-r", "-nostdlib", *objects, "-o", output], output.parent)
    finally:
        for path in objects:
            path.unlink(missing_ok=True)


def build_variant(code: DeviceCode, index: int, layout: BlockLayout, folder: Path) -> cache.Built:
    kernel, tool, linker = UnitKernel(*code.kernels[index]), Clang(*code.clang), host.find()
    compiled, library = folder / "variant.o", folder / "variant.so"
    link = functools.partial(
        linker.run, ["-shared", "-Wl,-z,defs,-z,noexecstack", compiled, "-lm", "-o", library], folder
    )
    try:
        note = _compile_warps(code, kernel, layout, _Exports("libmvec.so.1"), records.EXPORTED, compiled)
        link()
    except FAILURES as failure:
        note = f"{'as plain loops' if isinstance(failure, choice.LoopsServe) else 'on fibers'}, as {why_not(failure)}"
        if kernel.stands_alone:
            variant = records.Variant(records.EXPORTED, kernel.loop, 0, ANY, note)
            tool.assemble(str(records.with_variant(unit.for_fibers(LlvmModule.of(code.text)), variant)), compiled)
            link()
    compiled.unlink(missing_ok=True)
    facts = {"library": cache.name_by_content(library) if library.exists() else None, "engine": note}
    return cache.Built([*engines.files(tool.package), *linker.files], facts)


def _compile_warps(
    code: DeviceCode, kernel: UnitKernel, layout: BlockLayout, maths: Container[str], name: str, output: Path
) -> str:
    """Returns the variant's note."""
    if code.reason == engines.NO_COOPERATION:
        raise choice.LoopsServe(code.reason)
    tool = Clang(*code.clang)
    thread = LlvmModule.of(tool.optimise(str(unit.for_warps(LlvmModule.of(code.text), kernel, layout)), output.parent))
    function = compiler.read(thread, kernel, layout)
    if code.reason:
        choice.require_gain(function, layout)
    prepared = compiler.prepare(function, layout)
    lowered = compiler.lower(prepared, thread, layout, VectorUnit.of(thread, maths))
    note = f"as warps, as {choice.reason(function, code.reason)}"
    note += f"; more slowly, as {prepared.why_apart}" if prepared.why_apart else ""
    variant = records.Variant(name, compiler.RUN, lowered.scratch_bytes, layout, note)
    tool.assemble(str(records.with_variant(lowered.module, variant)), output, is_vector_code=True)
    return note


class _Exports:
    """The names that some of the system's libraries define."""

    def __init__(self, *libraries: str) -> None:
        self._libraries = [library for library in map(_loaded, libraries) if library]

    def __contains__(self, name: object) -> bool:
        return any(_has_symbol(library, str(name)) for library in self._libraries)


def _has_symbol(library: ctypes.CDLL, name: str) -> bool:
    try:
        return bool(library[name])
    except AttributeError:
        return False


@functools.cache
def _loaded(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None
