"""From defining a small op to its first result, each try in a new process with torch and CUDA started."""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import opweld as ow

from .harness import Settings, Table, ratio, times_in_new_process


def run(settings: Settings) -> Iterator[Table]:
    device, tries = settings.device, 1 if settings.quick else 3
    table = Table(f"Defining a small op and calling it once on {device}", ("route", "s", "over opweld"))
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch) / str(i) for i in range(100))
        cold = [(folder := next(folders), _try("opweld", device, folder)) for _ in range(tries)]
        built = _files(folder)
        warm = [_try("opweld", device, folder) for _ in range(2 * tries - 1)]
        if _files(folder) != built:
            raise ow.Error("a compiler ran although the cache was warm")
        ours = statistics.median(times["first"] for _, times in cold)
        table.add("opweld, empty cache", ours, ratio(ours, ours))
        table.add("opweld, warm cache", statistics.median(times["first"] for times in warm), None)
        table.add("import opweld, after torch", statistics.median(times["import"] for times in warm), None)
        peers = {"torch.cuda._compile_kernel": tries if device == "cuda" else 0, "load_inline": 1}
        for peer, count in peers.items():
            try:
                if count and not settings.quick:
                    taken = statistics.median(_try(peer, device, next(folders))["first"] for _ in range(count))
                    table.add(f"{peer}, empty cache", taken, ratio(taken, ours))
            except ow.Error as error:
                table.notes.append(f"Skipped: {error}")
    table.notes.append(f"Medians of {tries} cold and {len(warm)} warm; load_inline runs once.")
    yield table


def _files(folder: Path) -> dict[Path, int]:
    """The cache's files and their times. Manifests are left out, since every use of a build touches them."""
    paths = (folder / "opweld").rglob("*")
    return {path: path.stat().st_mtime_ns for path in paths if path.name != "manifest.json"}


def _try(route: str, device: str, folder: Path) -> dict[str, float]:
    caches = {"OPWELD_CACHE_DIR": "opweld", "TORCH_EXTENSIONS_DIR": "torch", "CUDA_CACHE_PATH": "cuda"}
    environment = os.environ | {variable: str(folder / name) for variable, name in caches.items()}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    environment["PATH"] = os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)])  # for ninja
    # By path, so that opweld is not imported before its import is timed.
    return times_in_new_process(Path(__file__).with_name("_first_call.py"), route, device, environment=environment)
