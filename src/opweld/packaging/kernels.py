"""Builds the functions of ops and modules for every target, into bundles beside their sources."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

from opweld.backends import prebuilt
from opweld.errors import CompileError
from opweld.packaging.architectures import Architectures
from opweld.packaging.collect import Collected
from opweld.packaging.jobs import Job, cpu_jobs, gpu_jobs
from opweld.packaging.warning import warn
from opweld.source.text import INLINE
from opweld.toolchain import bundle, cache, elf, nvrtc, process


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
    with process.build_pool(process.jobs()) as pool:
        started = []
        for (file, _), by_target in sorted(functions.items()):
            if jobs := list(by_target.values()):
                folder = Path(file + bundle.SUFFIX)
                started.append((folder, [(job, pool.submit(_build, root, folder, job)) for job in jobs]))
        for folder, futures in started:
            built = _successful([(job, future.result()) for job, future in futures])
            bundles[folder].append(_item(root, folder, built))
    for folder, items in bundles.items():
        bundle.write(folder, items)
    return len(started)


def _build(root: Path, folder: Path, job: Job) -> _Stored | CompileError:
    source = job.request.source
    if source.name != INLINE:  # compile and run-time errors then show the path inside the wheel
        source = replace(source, name=os.path.relpath(source.name, root))
    try:
        entry = job.backend.build(job.portable_request._replace(source=source))
    except CompileError as error:
        return CompileError(str(error).replace(f"{root}/", ""))
    return _Stored(_store(folder, job, entry), [name for name in entry.read if name.startswith(str(root))])


def _store(folder: Path, job: Job, entry: cache.CacheEntry) -> bundle.Binary | None:
    if entry.facts.get("is_idle"):  # it does nothing on the CPU: a call will build it from source, and warn
        return None
    file, image = entry.folder / entry.facts.get("library", nvrtc.IMAGE), None
    if "library" not in entry.facts:
        image = {key: entry.facts[key] for key in ("symbol", "parameters", "launches")}
        if job.targets[0].startswith("compute_") and elf.is_elf(file.read_bytes()):
            return None  # a header launches kernels, so it was linked
    return bundle.store(folder, file, job.targets, job.cuda, image)


def _successful(results: list[tuple[Job, _Stored | CompileError]]) -> list[tuple[Job, _Stored]]:
    """A failed CPU build is only a warning if another target built, as with CPU intrinsics. Other failures raise."""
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
