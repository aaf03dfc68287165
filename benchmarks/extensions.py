"""`ow.load_extension` beside `torch.utils.cpp_extension.load`: cold builds, calls and kernels.

With `--data DIR`, each folder of `DIR/extensions/` is built too, from all the .cpp and .cu files under it.
"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import opweld as ow
from opweld.cli.bench.harness import Settings, Table, Work, gpu_time, ratio, require_equal, wall_times

_FIVE_FILES = Path(__file__).with_name("five_files")
_LENGTH = 2.0


def run(settings: Settings) -> Iterator[Table]:
    on_gpu = settings.device == "cuda"
    builds = Table(
        f"An extension's cold build on {len(os.sched_getaffinity(0))} cores, s",
        ("extension", "opweld", "torch", "torch / opweld"),
    )
    peer = None if settings.quick else builds.peer("torch.utils.cpp_extension")
    host = [_FIVE_FILES / "api.cpp", _FIVE_FILES / "normalise.cpp"]
    own = [*host, _FIVE_FILES / ("normalise_gpu.cu" if on_gpu else "normalise_cpu.cpp")]
    modules = _build_both(builds, "five files" if on_gpu else "five files, C++ only", own, peer)
    others = {folder.name: _sources(folder) for folder in _folders(settings)}
    if not on_gpu and not settings.quick:
        others = {"five files": [*host, _FIVE_FILES / "normalise_gpu.cu"], **others}
        builds.notes.append("torch cannot build CUDA source for the CPU.")
    for title, sources in others.items():
        has_cuda = any(path.suffix == ".cu" for path in sources)
        _build_both(builds, title, sources, peer if on_gpu or not has_cuda else None)
    yield builds
    yield _calls(modules, settings)


def _folders(settings: Settings) -> list[Path]:
    if settings.data is None or settings.quick:
        return []
    return sorted(filter(_sources, settings.data.glob("extensions/*")))


def _sources(folder: Path) -> list[Path]:
    return sorted(path for suffix in ("cpp", "cu") for path in folder.rglob(f"*.{suffix}"))


def _build_both(table: Table, title: str, sources: list[Path], peer: Any) -> dict[str, Any]:
    """Each starts from an empty folder, with the same flags."""
    headers = sorted({str(path.parent) for source in sources for path in source.parent.parent.glob("include/*")})
    loaders: dict[str, Callable[..., Any]] = {"opweld": ow.load_extension} | ({"torch": peer.load} if peer else {})
    modules, seconds = {}, {}
    for builder, load in loaders.items():
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, OPWELD_CACHE_DIR=folder):
            name = f"bench_{builder}_{len(table.rows)}"
            start = time.perf_counter()
            try:
                modules[builder] = load(
                    name, list(map(str, sources)), ["-O2"], extra_include_paths=headers, build_directory=folder
                )
            except (RuntimeError, OSError, ImportError) as error:
                if builder == "opweld":
                    raise
                table.notes.append(f"torch could not build {title}: {str(error).splitlines()[0][:200]}")
            else:
                seconds[builder] = time.perf_counter() - start
    table.add(title, seconds["opweld"], seconds.get("torch"), ratio(seconds.get("torch"), seconds["opweld"]))
    return modules


def _calls(modules: dict[str, Any], settings: Settings) -> Table:
    table = Table("The five-file extension's calls, µs", ("call", "opweld", "torch (pybind11)", "opweld / torch"))

    def add(title: str, seconds: dict[str, float]) -> None:
        micro = {builder: 1e6 * taken for builder, taken in seconds.items()}
        table.add(title, micro["opweld"], micro.get("torch"), ratio(micro["opweld"], micro.get("torch")))

    def works(function: str, *arguments: object) -> dict[str, Work]:
        return {builder: partial(getattr(module, function), *arguments) for builder, module in modules.items()}

    def checked_input(rows: int, width: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        x = torch.rand(rows, width, device=settings.device).to(dtype)
        expected = _LENGTH * torch.nn.functional.normalize(x.float())
        for builder, work in works("normalise", x, _LENGTH).items():
            require_equal(f"{builder}'s build", work().float(), expected, 1e-3)  # type: ignore[attr-defined]
        return x, torch.empty_like(x)

    timed = partial(wall_times, device=settings.device, seconds=0.02 if settings.quick else 0.3)
    x, out = checked_input(4, 16, torch.float32)
    add("checks only", timed(works("count_rows", x, _LENGTH, out)))
    add("4 × 16, into a given tensor", timed(works("normalise_into", x, _LENGTH, out)))
    add("4 × 16, into a new tensor", timed(works("normalise", x, _LENGTH)))
    rows = 64 if settings.quick else 16384 if settings.device == "cuda" else 1024
    for dtype in (torch.float32, torch.float16):
        x, out = checked_input(rows, 1024, dtype)
        large = works("normalise_into", x, _LENGTH, out)
        seconds = {name: gpu_time(work) for name, work in large.items()} if x.is_cuda else timed(large)
        add(f"the kernel, {rows:,} × 1,024 {str(dtype).removeprefix('torch.')}", seconds)
    return table
