"""Loads a kernel from its wheel's bundle, and builds it from source only if the bundle has no usable code."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from opweld import _native
from opweld.backends.cpu import CpuBackend
from opweld.backends.cuda import CudaBackend
from opweld.backends.interface import Backend, Loaded, from_source
from opweld.errors import CompileError, Error, ToolchainError
from opweld.toolchain import build_log, bundle, machines
from opweld.toolchain.bundle import Binary, Bundle, Item
from opweld.toolchain.request import Request


class _Unusable(Exception):
    """An undamaged bundle has no code for this request. The message says why."""


def load(backend: Backend, request: Request, folder: Path) -> Loaded:
    try:
        return _from_bundle(backend, request, _read(folder, folder.stat().st_mtime_ns))
    except _Unusable as unusable:
        reason = str(unusable)
    build_log.say(f"{request.label} cannot run from its wheel: {reason}")
    try:
        return from_source(backend, request)
    except (ToolchainError, CompileError) as error:
        raise not_built(request.label, reason, error) from None


def not_built(label: str, reason: str, error: Error) -> Error:
    kind = CompileError if isinstance(error, CompileError) else ToolchainError
    return kind(f"{label} cannot run from its wheel: {reason}. Building it from source failed: {error}")


def identity(request: Request) -> dict[str, Any]:
    """The fields that identify a function, wherever it is installed. Part of the wheel format."""
    options = request.options
    return {
        "function": request.written_instance,
        "is_kernel": request.is_kernel,
        "is_cuda": request.is_cuda,
        "source": bundle.digest(request.source.text.encode()),
        "defines": [list(define) for define in options.defines],
        "flags": _split(options.flags)[0],
        "cpu_flags": _split(options.cpu_flags)[0],
    }


def include_dirs(request: Request) -> list[Path]:
    """The request's include folders, and those that its `-I` flags name."""
    options = request.options
    flagged = _split(options.flags)[1] + _split(options.cpu_flags)[1]
    return [folder.resolve() for folder in (*options.include_dirs, *map(Path, flagged))]


def _split(flags: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The flags other than `-I`, and the folders of those."""
    others, folders, words = [], [], iter(flags)
    for flag in words:
        if flag.startswith("-I"):
            folders.append(flag[2:] or next(words, ""))
        else:
            others.append(flag)
    return others, folders


@functools.cache
def _read(folder: Path, modified: int) -> Bundle:
    return bundle.read(folder)


def _from_bundle(backend: Backend, request: Request, held: Bundle) -> Loaded:
    if held.obstacle:
        raise _Unusable(held.obstacle)
    if isinstance(backend, CpuBackend) and backend.checked:
        raise _Unusable("a wheel has no code for checked mode")
    if isinstance(backend, CpuBackend) and backend.emulated:
        raise _Unusable("a wheel has no code for the CPU that follows arch=")
    item = _find(request, held)
    gpus = [backend.arch] if isinstance(backend, CudaBackend) else []
    usable = machines.for_gpus(item.code, gpus, machines.driver_version()) if gpus else machines.for_cpu(item.code)
    reason = None
    for code in usable:
        data = held.data(code)
        try:
            return Loaded(_load(backend, request, held.folder / code.file, code, data), request.head_in(data))
        except Error as error:
            reason = f"its code for {', '.join(code.targets)} did not load on {''.join(gpus) or 'this CPU'} ({error})"
    raise _Unusable(reason or machines.shortfall(item.code, gpus))


def _find(request: Request, held: Bundle) -> Item:
    wanted, folders, beside = identity(request), include_dirs(request), held.folder.parent
    for item in held.items:
        if item.identity != wanted or len(item.include_dirs) != len(folders):
            continue
        pairs = zip(item.include_dirs, folders, strict=True)
        if all(kept is None or (beside / kept).resolve() == folder for kept, folder in pairs):
            for name, kept in item.headers.items():
                if not (beside / name).is_file() or bundle.digest((beside / name).read_bytes()) != kept:
                    raise _Unusable(f"{name} has changed since the wheel was built")
            return item
    function = wanted["function"]
    sources = [item.identity.get("source") for item in held.items if item.identity.get("function") == function]
    if sources and wanted["source"] not in sources:
        raise _Unusable("the source has changed since the wheel was built")
    raise _Unusable(f"it has no build of {function} with these settings (see variants=)")


def _load(backend: Backend, request: Request, path: Path, code: Binary, data: bytes) -> _native.Kernel:
    if not isinstance(backend, CudaBackend):
        return _native.load_cpu(request.label, str(path), request.is_kernel, False, request.source.locate)
    if code.image is None:
        return _native.load_cuda_library(request.label, str(path), request.is_kernel, request.source.locate)
    parameters, symbol, launches = (code.image[key] for key in ("parameters", "symbol", "launches"))
    return _native.load_cuda(request.label, tuple(parameters), data, symbol, backend.device, launches)
