"""How a point-cloud operator's time and scratch space grow with its clouds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from opweld.cli.bench.harness import Table, cpu_threads, gpu_time, ratio, wall_times

COLUMNS = ("case", "ms", "growth", "n log n", "scratch, bytes a point")


class Size(NamedTuple):
    """One row of a growth table."""

    label: str
    points: torch.Tensor
    work: Callable[[], Sequence[torch.Tensor]]  # returns all of its results


def denser(clouds: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Ten noisy scans of the same scene, one after the other."""
    return _with_noise(clouds.repeat(1, 10, 1), generator)


def finer(clouds: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """One scan in its own order, with ten noisy points for each."""
    return _with_noise(clouds.repeat_interleave(10, 1), generator)


def wider(clouds: torch.Tensor) -> torch.Tensor:
    """Ten scenes side by side."""
    return torch.cat([clouds + clouds.new_tensor([200.0 * i, 0, 0]) for i in range(10)], 1)


def add_growth(table: Table, sizes: Sequence[Size], seconds: float) -> None:
    """A row for each size, compared with the first."""
    first, first_n = None, sizes[0].points.shape[1]
    for label, points, work in sizes:
        n, scratch = points.shape[1], None
        if points.is_cuda:
            taken, scratch = gpu_time(work), _scratch_bytes(work) / n
        else:
            with cpu_threads(1):
                taken = wall_times({label: work}, seconds=seconds)[label]
        first = first or taken
        table.add(label, taken * 1e3, ratio(taken, first), ratio(n * math.log(n), first_n * math.log(first_n)), scratch)


def _with_noise(clouds: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return clouds + 0.05 * torch.randn(clouds.shape, generator=generator).to(clouds.device)


def _scratch_bytes(work: Callable[[], Sequence[torch.Tensor]]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before: int = torch.cuda.memory_stats()["requested_bytes.all.current"]
    results = sum(result.nbytes for result in work())
    peak: int = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    return peak - before - results
