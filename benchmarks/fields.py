"""Marching squares beside contourpy and scikit-image, and metaballs beside PyTorch."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

import opweld as ow
from opweld import ops
from opweld.cli.bench.harness import (
    Settings,
    Table,
    Work,
    cpu_threads,
    gpu_time,
    ratio,
    require_equal,
    wall_times,
)

_BALLS = 64


def run(settings: Settings) -> Iterator[Table]:
    yield _marching_on_a_gpu(settings) if settings.device == "cuda" else _marching_on_one_thread(settings)
    yield _frame(settings)


def _balls(height: int, width: int, device: str) -> torch.Tensor:
    unit = torch.rand(_BALLS, 3, generator=torch.Generator().manual_seed(0))
    return (unit * torch.tensor([width, height, height / 40]) + torch.tensor([0, 0, height / 80])).to(device)


def _fields(settings: Settings) -> dict[str, torch.Tensor]:
    """From few segments to one for every cell."""
    side = 256 if settings.quick else 4096
    generator = torch.Generator().manual_seed(0)

    def hills(count: int) -> torch.Tensor:
        coarse = torch.randn(1, 1, count, count, generator=generator).to(settings.device)
        return torch.nn.functional.interpolate(coarse, (side, side), mode="bicubic")[0, 0]

    return {
        "metaballs": ops.metaballs(_balls(side, side, settings.device), side, side),
        "terrain": hills(side // 64) + hills(side // 16) / 4,
        "noise": torch.randn(side, side, generator=generator).to(settings.device),
    }


def _marching_on_a_gpu(settings: Settings) -> Table:
    columns = (
        "Field",
        "Segments",
        "marching_squares",
        "Reading it",
        "Ratio",
        "Read and write",
        "Over that",
        "contours",
    )
    table = Table("", columns)
    table.notes.append("Reading it is the faster of field.sum() and field.max(), on the GPU's own clock.")
    table.notes.append("Read and write is that, then filling a tensor of the result's size: the physical limit.")
    table.notes.append("A field unlike the last of its shape waits for its count before its segments are begun.")
    for name, field in _fields(settings).items():
        table.title = f"Marching squares at {len(field)} × {len(field)}: µs a call, host and its wait included"
        segments = cast(torch.Tensor, ops.marching_squares(field))
        require_equal("marching_squares", segments, ops.marching_squares(field.cpu()))
        works: dict[str, Work] = {"segments": partial(ops.marching_squares, field)}
        if name != "noise":
            require_equal("contours", ops.contours(field).values, ops.contours(field.cpu()).values)
            works["lines"] = partial(ops.contours, field)
        times = {who: 1e6 * seconds for who, seconds in wall_times(works, "cuda", 0.05).items()}
        ours, read = times["segments"], 1e6 * min(gpu_time(field.sum), gpu_time(field.max))
        limit = read + 1e6 * gpu_time(partial(segments.fill_, 1))
        table.add(name, len(segments), ours, read, ratio(ours, read), limit, ratio(ours, limit), times.get("lines"))
    return table


def _marching_on_one_thread(settings: Settings) -> Table:
    table = Table("", ("Field", "Segments", "marching_squares", "contours", "contourpy", "scikit-image", "Speed-up"))
    table.notes.append("The peers join their segments, as contours does; the speed-up is marching_squares'.")
    table.notes.append("They get float64, as they prefer. On noise scikit-image takes minutes, and is left out.")
    contourpy, measure = table.peer("contourpy"), table.peer("skimage.measure")
    for name, field in _fields(settings).items():
        table.title = f"Marching squares at {len(field)} × {len(field)} on one thread: ms a call"
        z = field.double().numpy()
        with cpu_threads(1):
            segments = cast(torch.Tensor, ops.marching_squares(field))
            works: dict[str, Work] = {
                "segments": partial(ops.marching_squares, field),
                "lines": partial(ops.contours, field),
            }
            if contourpy:
                works["contourpy"] = partial(_by_contourpy, contourpy, z)
                (points,), (offsets,) = _by_contourpy(contourpy, z)
                _require_same_ends("contourpy", segments, np.delete(points, offsets[:-1], 0))
                _require_same_ends("contours", segments, _past_starts(ops.contours(field)))
            if measure and name != "noise":
                works["skimage"] = partial(measure.find_contours, z, 0, positive_orientation="low")
                lines = measure.find_contours(z, 0, positive_orientation="low")
                _require_same_ends("scikit-image", segments, np.concatenate([line[1:, ::-1] for line in lines]))
            times = {who: 1e3 * s for who, s in wall_times(works, seconds=0.01 if settings.quick else 0.3).items()}
        peers = [times.get("contourpy"), times.get("skimage")]
        best = min((peer for peer in peers if peer), default=None)
        table.add(name, len(segments), times["segments"], times["lines"], *peers, ratio(best, times["segments"]))
    return table


def _by_contourpy(contourpy: Any, z: np.ndarray) -> Any:
    """With its fastest form of result."""
    return contourpy.contour_generator(z=z, line_type="ChunkCombinedOffset").lines(0)


def _past_starts(lines: ow.Ragged) -> np.ndarray:
    return np.delete(lines.values.numpy(), lines.offsets[:-1].numpy(), 0)


def _require_same_ends(who: str, segments: torch.Tensor, ends: np.ndarray) -> None:
    """In any order. A peer's few segments that have no length in float32 are dropped, as ours are."""
    ends = ends[np.append(True, np.diff(ends.astype(np.float32), axis=0).any(1))].astype(np.float64)
    ours = segments[:, 1].double().numpy()
    require_equal(f"{who}'s number of segments", len(ends) / len(ours), 1.0, 1e-5)
    require_equal(f"{who}'s mean point", ends.mean(0, np.float64), ours.mean(0), 1e-5)
    for moment in (np.sin, np.cos):  # these tell where in its cell each point lies
        require_equal(
            f"{who}'s points", moment(2 * np.pi * ends).mean(0, np.float64), moment(2 * np.pi * ours).mean(0), 1e-4
        )


def _in_pytorch(balls: torch.Tensor, height: int, width: int) -> torch.Tensor:
    cx, cy, r = balls[:, :, None, None].unbind(1)
    x = torch.arange(width, device=balls.device)
    y = torch.arange(height, device=balls.device)[:, None]
    return (r * r / ((x - cx) ** 2 + ((y - cy) ** 2 + 0.1))).sum(0) - 1


def _frame(settings: Settings) -> Table:
    height, width = (60, 80) if settings.quick else (600, 800)
    on_gpu = settings.device == "cuda"
    table = Table(
        f"Metaballs, {_BALLS} balls at {width} × {height}: µs",
        ("Work", "A call, host included", "On the GPU alone", "Times opweld's field"),
    )
    balls = _balls(height, width, settings.device)
    kernels = ow.Module(Path("child_kernels.cu"))

    def by_hand(name: str, grid: Any, block: int) -> torch.Tensor:
        field = balls.new_empty(height, width)
        kernels[name][grid, block](balls, _BALLS, height, width, field)
        return field

    works: dict[str, Work] = {
        "field, opweld": partial(ops.metaballs, balls, height, width),
        "field, eager PyTorch": partial(_in_pytorch, balls, height, width),
        "field, a plain flat kernel": partial(by_hand, "flat", (-(-width // 128), height), 128),
        "field, a child kernel a row": partial(by_hand, "parent", -(-height // 32), 32),
    }
    if not settings.quick:
        works["field, torch.compile"] = partial(torch.compile(_in_pytorch, dynamic=False), balls, height, width)
    exact = _in_pytorch(balls.double(), height, width)
    for who, work in works.items():
        require_equal(who, work(), exact, 1e-4)
    alone = {who: 1e6 * gpu_time(work, graph="child" not in who) for who, work in works.items() if on_gpu}
    works["field and segments, opweld"] = lambda: ops.marching_squares(ops.metaballs(balls, height, width))
    times = wall_times(works, settings.device, 0.01 if settings.quick else 0.1)
    for who, seconds in times.items():
        table.add(who, 1e6 * seconds, alone.get(who), ratio(seconds, times["field, opweld"]))
    return table
