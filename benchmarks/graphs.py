"""The drop-ins for PyTorch Geometric beside torch_cluster, and sampling and ball query in more dimensions.

Coordinates are multiples of 1/16, so distances are exact in whatever order a peer adds them up.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opweld import ops
from opweld.cli import scenes
from opweld.cli.bench.harness import Settings, Table, cpu_threads, ratio, require_equal, wall_times
from opweld.compat import torch_cluster as drop_in

from ._scans import lidar_scans

_CHECKED = 24  # samples or queries of the first cloud, which are checked against plain torch
_K = 32


@dataclass(frozen=True)
class Case:
    """Sampling one point in ``step``, or a search around every ``step``-th point."""

    name: str
    clouds: Tensor
    step: int
    k: int = 0  # 0 for sampling
    radius: float | None = None  # None for the k nearest

    def __str__(self) -> str:
        clouds, n, dims = self.clouds.shape
        sizes = f"{self.name}, {clouds} × {n:,} in {dims}-D"
        if not self.k:
            return f"fps: {sizes}, 1 in {self.step}"
        sizes += f", {self.queries().shape[1]:,} queries"
        return f"knn: {sizes}, k {self.k}" if self.radius is None else f"radius: {sizes}, r {self.radius:g}"

    def queries(self) -> Tensor:
        return self.clouds[:, :: self.step].contiguous()

    def as_graph(self, module: Any) -> partial[Tensor]:
        """By torch_cluster, or its stand-in."""
        (x, batch_x), (y, batch_y) = map(_with_batch_vector, (self.clouds, self.queries()))
        if not self.k:
            return partial(module.fps, x, batch_x, 1 / self.step, random_start=False)
        if self.step == 1:
            y, batch_y = x, batch_x
        if self.radius is None:
            return partial(module.knn, x, y, self.k, batch_x, batch_y)
        return partial(module.radius, x, y, self.radius, batch_x, batch_y, self.k)

    def as_operator(self) -> partial[Tensor]:
        if not self.k:
            return partial(ops.farthest_point_sample, self.clouds, math.ceil(self.clouds.shape[1] / self.step))
        if self.radius is None:
            return partial(lambda queries: ops.knn(self.clouds, queries, self.k)[1], self.queries())
        return partial(ops.ball_query, self.clouds, self.queries(), self.radius, self.k, pad="none")

    def reference(self) -> Tensor:
        """The first cloud's first samples, or its first queries' neighbours end to end."""
        cloud = self.clouds[0]
        if self.k:
            squares = torch.stack([(cloud - query).square().sum(1) for query in self.queries()[0, :_CHECKED]])
            if self.radius is None:
                return squares.argsort(stable=True)[:, : self.k].flatten()
            return torch.cat([row.nonzero()[: self.k, 0] for row in squares < self.radius**2])
        picks, nearest = [0], torch.full_like(cloud[:, 0], math.inf)
        while len(picks) < min(_CHECKED, len(cloud) // self.step):
            nearest = nearest.minimum((cloud - cloud[picks[-1]]).square().sum(1))
            picks.append(int(nearest.argmax()))
        return torch.tensor(picks)

    def comparable(self, result: Tensor) -> Tensor:
        """The part of a result that both must agree on.

        On a CPU the original picks other ties and other points of a ball.
        """
        if result.is_cuda or not self.k:
            return result
        if self.radius is not None:
            return result[0]
        return (self.queries().flatten(0, 1)[result[0]] - self.clouds.flatten(0, 1)[result[1]]).square().sum(1)


def run(settings: Settings) -> Iterator[Table]:
    full, fov, origin = lidar_scans(settings)
    shrink, seconds = (16, 0.01) if settings.quick else (1, 0.2)

    def placed(clouds: Tensor) -> Tensor:
        return (clouds * 16).round().div(16).to(settings.device)

    def features(clouds: int, n: int, dims: int) -> Tensor:
        return placed(torch.randn(clouds, n, dims, generator=torch.Generator().manual_seed(0)))

    def coloured(clouds: Tensor, more: int) -> Tensor:
        return torch.cat([clouds, placed(features(len(clouds), clouds.shape[1], more) / 4)], 2)

    full = placed(full[None, ::shrink])
    large, small = (
        placed(scenes.shuffled_subsets(fov, *size)) for size in ((4, 16384 // shrink), (32 // shrink, 1024))
    )
    deep = features(32 // shrink, 1024, 64)
    in_three = [
        Case("subsets", small, 2),
        Case("subsets", large, 4),
        Case("full", full, 32),
        Case("subsets", small, 1, 20),
        Case("subsets", large, 1, 16),
        Case("full", full, 1, 16),
        Case("subsets", small, 2, _K, 2.0),
        Case("subsets", large, 4, _K, 0.5),
        Case("full", full, 1, _K, 0.5),
    ]
    in_more = [
        Case("full", coloured(full, 1), 32),
        Case("subsets", coloured(large, 3), 4),
        Case("features", deep, 2),
        Case("features", deep, 1, 20),
        Case("full", coloured(full, 1), 1, _K, 0.5),
        Case("subsets", coloured(large, 3), 4, _K, 0.75),
        Case("features", deep, 1, _K, 9.5),
    ]
    if settings.quick:
        in_three, in_more = in_three[::3], in_more[2::4]
    where = "the GPU" if settings.device == "cuda" else "one CPU thread"
    with cpu_threads(1) if settings.device == "cpu" else contextlib.nullcontext():
        yield _table(f"Graphs of {origin} on {where}, ms", in_three, settings.device, seconds)
        yield _table(f"Graphs in more dimensions on {where}, ms", in_more, settings.device, seconds)


def _with_batch_vector(clouds: Tensor) -> tuple[Tensor, Tensor]:
    return clouds.flatten(0, 1), torch.arange(len(clouds), device=clouds.device).repeat_interleave(clouds.shape[1])


def _table(title: str, cases: list[Case], device: str, seconds: float) -> Table:
    table = Table(title, ("case", "opweld.ops", "drop-in", "torch_cluster", "torch_cluster / drop-in"))
    table.notes.append("Eager calls, with the host. opweld.ops takes a dense batch, and gives a table, not edges.")
    peer = table.peer("torch_cluster")
    for case in cases:
        works = {"opweld.ops": case.as_operator(), "drop-in": case.as_graph(drop_in)}
        first, ours, expected = works["opweld.ops"]()[0], works["drop-in"](), case.reference()
        for who, rows in (("opweld.ops", first[first >= 0]), ("The drop-in", ours[1] if case.k else ours)):
            # By their coordinates: on a GPU, the drop-in's sampling may take another of two duplicates.
            require_equal(f"{who}, for {case},", case.clouds[0, rows[: len(expected)]], case.clouds[0, expected])
        if peer and peer is not drop_in:
            works["torch_cluster"] = case.as_graph(peer)
            theirs = works["torch_cluster"]()
            require_equal(f"torch_cluster, for {case},", case.comparable(theirs), case.comparable(ours))
        ms = {who: taken * 1e3 for who, taken in wall_times(works, device, seconds).items()}
        table.add(str(case), *map(ms.get, table.columns[1:4]), ratio(ms.get("torch_cluster"), ms["drop-in"]))
    return table
