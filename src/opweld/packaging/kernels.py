"""Builds the functions of ops and modules for every target, into bundles beside their sources."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

from opweld.backends import prebuilt
from opweld.backends.cpu import CpuBackend
from opweld.backends.cuda import CudaBackend
from opweld.backends.nvcc import NvccBackend
from opweld.errors import CompileError, ToolchainError
from opweld.packaging.architectures import Architectures
from opweld.packaging.collect import Collected
from opweld.packaging.warning import warn
from opweld.source import launches
from opweld.source.text import INLINE
from opweld.toolchain import bundle, cache, elf, machines, nvrtc, process
from opweld.toolchain.request import Request


@dataclass(frozen=True)
class Job:
    request: Request
    backend: CpuBackend | CudaBackend | NvccBackend
    targets: tuple[str, ...]
    cuda: int = 0


@dataclass(frozen=True)
class _Stored:
    """What a wheel needs of an entry of the cache. Holding the entries themselves would keep a file open for each."""

    code: bundle.Binary | None
    read: list[str]


def write_bundles(root: Path, collected: Collected, architectures: Architectures) -> int:
    """`root` holds the wheel's files. Returns the number of functions that have code."""
    functions: dict[tuple[str, str], dict[tuple[str, ...], Job]] = {}
    for each in collected.wanted:
        request = each.request
        key = json.dumps([prebuilt.identity(request), prebuilt.include_dirs(request)], default=str)
        jobs = gpu_jobs(request, architectures) if each.on_gpu else cpu_jobs(request, architectures)
        functions.setdefault((os.path.realpath(request.source.file), key), {}).update({j.targets: j for j in jobs})

    # Even an empty bundle lets the error on a machine with no compiler say that the wheel lacks the function.
    bundles: dict[Path, list[bundle.Item]] = {Path(os.path.realpath(f) + bundle.SUFFIX): [] for f in collected.files}
    with process.build_pool(len(os.sched_getaffinity(0))) as pool:
        started = []
        for (file, _), by_target in sorted(functions.items()):
            if jobs := list(by_target.values()):
                folder = Path(file + bundle.SUFFIX)
                started.append((folder, [(job, pool.submit(_build, root, folder, job)) for job in jobs]))
        for folder, futures in started:
            built = _sound([(job, future.result()) for job, future in futures])
            bundles[folder].append(_item(root, folder, built))
    for folder, items in bundles.items():
        bundle.write(folder, items)
    return len(started)


def cpu_jobs(request: Request, architectures: Architectures) -> list[Job]:
    return [Job(request, CpuBackend(target=flags), (level,)) for level, flags in architectures.cpu_levels.items()]


def gpu_jobs(request: Request, architectures: Architectures) -> list[Job]:
    def names_of(chosen: Architectures) -> tuple[str, ...]:
        # Code that launches from the device has to be linked, which leaves no PTX.
        return chosen.machine_code if launches.launches_from_device(request.source.text) else chosen.names

    if not architectures.names:
        return []
    try:
        if request.has_host_code:
            architectures, cuda = architectures.for_nvcc()
            names = names_of(architectures)
            return [Job(request, NvccBackend(names, for_wheel=True), names, cuda)] if names else []
        found = nvrtc.find()
        names = names_of(architectures.within(found.architectures))
        major, minor = found.version
        for name in names:
            if machines.number_of(name) not in found.architectures:
                known = ", ".join(f"sm_{number}" for number in found.architectures)
                raise ToolchainError(f"NVRTC {major}.{minor} cannot build for {name}; it knows {known}")
        return [Job(request, CudaBackend(name), (name,), major * 1000 + minor * 10) for name in names]
    except ToolchainError as error:
        if architectures.were_asked_for:
            raise
        warn(f"GPU code is left out: {error}")
        return []


def _build(root: Path, folder: Path, job: Job) -> _Stored | CompileError:
    source, options = job.request.source, job.request.options
    if source.name != INLINE:  # errors name the file as the wheel has it, now and when the code runs
        source = replace(source, name=os.path.relpath(source.name, root))
    options = options._replace(flags=machines.portable(options.flags), cpu_flags=machines.portable(options.cpu_flags))
    try:
        entry = job.backend.build(job.request._replace(source=source, options=options))
    except CompileError as error:
        return CompileError(str(error).replace(f"{root}/", ""))
    return _Stored(_store(folder, job, entry), [name for name in entry.read if name.startswith(str(root))])


def _store(folder: Path, job: Job, entry: cache.CacheEntry) -> bundle.Binary | None:
    if entry.facts.get("is_idle"):  # built from source where it is called, it warns
        return None
    file, image = entry.folder / entry.facts.get("library", nvrtc.IMAGE), None
    if "library" not in entry.facts:
        image = {key: entry.facts[key] for key in ("symbol", "parameters", "launches")}
        if job.targets[0].startswith("compute_") and elf.is_elf(file.read_bytes()):
            return None  # a header launches kernels, so it was linked
    return bundle.store(folder, file, job.targets, job.cuda, image)


def _sound(results: list[tuple[Job, _Stored | CompileError]]) -> list[tuple[Job, _Stored]]:
    """A function may be beyond the CPU, or a level of it, as inline PTX and intrinsics are. Other failures count."""
    built = [(job, result) for job, result in results if isinstance(result, _Stored)]
    for job, result in results:
        if isinstance(result, CompileError):
            if job.cuda or not built:
                raise result
            target = "the CPU" if all(other.cuda for other, _ in built) else job.targets[0]
            warn(f"{job.request.label} does not build for {target}: {str(result).splitlines()[0]}")
    return built


def _item(root: Path, folder: Path, built: list[tuple[Job, _Stored]]) -> bundle.Item:
    def relative(path: Path) -> str:
        return os.path.relpath(path, folder.parent)

    request = built[0][0].request
    read = {Path(name).resolve() for _, each in built for name in each.read}
    return bundle.Item(
        prebuilt.identity(request),
        [each.code for _, each in built if each.code],
        [relative(path) if path.is_relative_to(root) else None for path in prebuilt.include_dirs(request)],
        {relative(path): bundle.digest(path.read_bytes()) for path in sorted(read) if path.is_file()},
    )
