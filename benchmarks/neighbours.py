"""Ball query and three_nn beside the classic kernels, OpenPCDet and SciPy's cKDTree."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import opweld as ow
from opweld.cli import scenes
from opweld.cli.bench.harness import Settings, Table, Work, cpu_threads, gpu_time, ratio, require_equal, wall_times
from opweld.ops import ball_query, farthest_point_sample, three_nn

from . import _growth
from ._openpcdet import BATCH, add_eager, eager_table
from ._scans import lidar_scans

_classic = ow.Module(Path("classic_neighbours.cu"))


@dataclass(frozen=True)
class Search:
    """A case. Each way of running it returns the indices."""

    name: str
    points: torch.Tensor
    queries: torch.Tensor
    ball: tuple[float, int] | None = None  # the radius and k; without them, three_nn

    def __str__(self) -> str:
        clouds, n, _ = self.points.shape
        sizes = f"{self.name}, {clouds} × {n:,} points, {self.queries.shape[1]:,} queries"
        return f"ball query: {sizes}, r {self.ball[0]:g}, k {self.ball[1]}" if self.ball else f"three_nn: {sizes}"

    def to(self, device: str) -> Search:
        return replace(self, points=self.points.to(device).contiguous(), queries=self.queries.to(device).contiguous())

    def results(self) -> tuple[torch.Tensor, ...]:
        if self.ball:
            return (ball_query(self.points, self.queries, *self.ball),)
        return three_nn(self.points, self.queries)

    def ours(self) -> torch.Tensor:
        return self.results()[-1]

    def new_indices(self) -> torch.Tensor:
        return self.queries.new_empty((*self.queries.shape[:2], self.ball[1] if self.ball else 3), dtype=torch.int32)

    def classic(self) -> torch.Tensor:
        (clouds, n, _), m, idx = self.points.shape, self.queries.shape[1], self.new_indices()
        launch, inputs = ((-(-m // 256), clouds), 256), (self.points, n, self.queries, m)
        if self.ball:
            _classic.classic_ball_query[launch](*inputs, *self.ball, idx)
        else:
            _classic.classic_three_nn[launch](*inputs, torch.empty_like(self.queries), idx)
        return idx

    def through(self, extension: Any, idx: torch.Tensor) -> torch.Tensor:
        """By OpenPCDet's batch extension, or its stand-in."""
        (clouds, n, _), m = self.points.shape, self.queries.shape[1]
        if self.ball:
            extension.ball_query_wrapper(clouds, n, m, *self.ball, self.queries, self.points, idx)
        else:
            extension.three_nn_wrapper(clouds, m, n, self.queries, self.points, torch.empty_like(self.queries), idx)
        return idx

    def through_layer(self, layer: Any) -> Any:
        """By OpenPCDet's Python functions."""
        if self.ball:
            return layer.ball_query(*self.ball, self.points, self.queries)
        return layer.three_nn(self.queries, self.points)[1]

    def by_scipy(self, spatial: Any) -> list[Any]:
        """Building the tree counts; cutting its lists down to k does not."""
        trees = zip(map(spatial.cKDTree, self.points.numpy()), self.queries.numpy(), strict=True)
        if self.ball:
            return [tree.query_ball_point(queries, self.ball[0], return_sorted=True) for tree, queries in trees]
        return [tree.query(queries, 3)[1] for tree, queries in trees]


def run(settings: Settings) -> Iterator[Table]:
    full, fov, origin = lidar_scans(settings)
    shrink, seconds = (16, 0.01) if settings.quick else (1, 0.2)
    full, fov = (scan[None, ::shrink].contiguous().to(settings.device) for scan in (full, fov))
    large, small = (scenes.shuffled_subsets(fov[0], *shape) for shape in ((4, 16384 // shrink), (32 // shrink, 1024)))

    def sampled(points: torch.Tensor, m: int) -> torch.Tensor:
        return points.take_along_dim(farthest_point_sample(points, m // shrink).long()[..., None], 1)

    scans = [
        Search("fov", fov, sampled(fov, 2048), (0.4, 16)),
        Search("full", full, sampled(full, 4096), (0.8, 32)),
        Search("fov subsets", large, sampled(large, 4096), (0.5, 32)),
        Search("fov subsets", small, sampled(small, 512), (2.0, 32)),
        Search("fov subsets", sampled(large, 4096), large),
        Search("full", sampled(full, 16384), full),
    ]
    if settings.device == "cuda":
        yield _on_gpu(f"Neighbours in {origin} on the GPU", scans)
        yield _on_gpu("Neighbours in other clouds on the GPU", list(_other_clouds(shrink)))
        tiny = scenes.shuffled_subsets(fov[0], 4, 256)
        yield _eager_calls(
            [scans[0], Search("fov subsets", tiny, tiny[:, :64], (2.0, 16)), Search("fov subsets", tiny[:, :64], tiny)]
        )
    else:
        with cpu_threads(1):
            yield _on_cpu(f"Neighbours in {origin} on one CPU thread", scans, seconds)
    yield _growth_table([scans[1], scans[5]], seconds)


def _other_clouds(shrink: int) -> Iterator[Search]:
    n, m = 16384 // shrink, 4096 // shrink
    outlier, holes = scenes.cube(n), scenes.cube(n)
    outlier[7], holes[1::7] = 1e9, math.nan
    clouds = {
        "uniform cube": (scenes.cube(n), 0.1),
        "room": (scenes.room(n), 0.2),
        "16 copies of each point": (scenes.room(n // 16).repeat(16, 1), 0.2),
        "far outlier": (outlier, 0.1),
        "one NaN in 7": (holes, 0.1),
        "near a million": (scenes.cube(n) * 40 + 1e6, 4.0),
    }
    for name, (cloud, radius) in clouds.items():
        yield Search(name, cloud[None], cloud[None, :m], (radius, 32))
    yield Search("all in range", scenes.cube(n)[None], scenes.cube(m)[None], (2.0, 32))
    for name, (cloud, _) in clouds.items():
        yield Search(name, cloud[None, :m], cloud[None])


def _on_gpu(title: str, cases: Sequence[Search]) -> Table:
    from opweld.compat import pointnet2_batch_cuda as compat

    contenders = ("fill", "opweld", "compat", "classic", "OpenPCDet")
    table = Table(f"{title}, ms", ("case", *contenders, "classic / opweld", "OpenPCDet / opweld"))
    table.notes.append("fill is one launch that only writes the indices: the limit.")
    openpcdet = table.peer(f"{BATCH}.pointnet2_batch_cuda")
    for case in (case.to("cuda") for case in cases):
        expected = case.classic()
        require_equal("opweld", case.ours(), expected)
        times = {"opweld": gpu_time(case.ours), "classic": gpu_time(case.classic, seconds=0.01)}
        times["fill"] = gpu_time(case.new_indices().zero_)
        for who, extension in (("compat", compat), ("OpenPCDet", None if openpcdet is compat else openpcdet)):
            if extension:
                work = partial(case.through, extension, torch.zeros_like(expected))
                require_equal(who, work(), expected.clamp(min=0))
                times[who] = gpu_time(work, graph=who == "compat", seconds=0.01)
        table.add(
            str(case),
            *(times[who] * 1e3 if who in times else None for who in contenders),
            *(ratio(times.get(who), times["opweld"]) for who in ("classic", "OpenPCDet")),
        )
    return table


def _eager_calls(cases: Sequence[Search]) -> Table:
    from opweld.compat import pointnet2_batch_cuda as compat

    table, layer = eager_table("Short searches")
    for case in (case.to("cuda") for case in cases):
        works: dict[str, Work] = {"opweld": case.ours, "compat": partial(case.through, compat, case.new_indices())}
        if layer:
            works["OpenPCDet"] = partial(case.through_layer, layer)
            works["its extension"] = partial(case.through, layer.pointnet2, case.new_indices())
        add_eager(table, str(case), works)
    return table


def _require_exact(case: Search, idx: torch.Tensor) -> None:
    """Checks an evenly spread sample of the queries against the classic kernel."""
    step = max(case.queries.shape[1] // 256, 1)
    require_equal("opweld", idx[:, ::step], replace(case, queries=case.queries[:, ::step].contiguous()).classic())


def _require_nearly_equal(case: Search, theirs: list[Any], idx: torch.Tensor) -> None:
    k = idx.shape[-1]
    rows = [[*hits[:k], *[hits[0]] * (k - len(hits))] for cloud in theirs for hits in cloud]
    differing = (torch.tensor(rows).sort().values != idx.flatten(0, 1).sort().values).any(1)
    require_equal(f"cKDTree, for {case},", differing.float().mean(), torch.zeros(()), tolerance=0.005)


def _on_cpu(title: str, cases: Sequence[Search], seconds: float) -> Table:
    table = Table(f"{title}, ms", ("case", "opweld", "cKDTree", "cKDTree / opweld"))
    if spatial := table.peer("scipy.spatial"):
        table.notes.append("cKDTree's build is included. It works in float64, so one row in 200 may differ.")
    for case in (case.to("cpu") for case in cases):
        _require_exact(case, case.ours())
        works: dict[str, Work] = {"opweld": case.ours}
        if spatial:
            works["cKDTree"] = partial(case.by_scipy, spatial)
            _require_nearly_equal(case, case.by_scipy(spatial), case.ours())
        ms = {who: taken * 1e3 for who, taken in wall_times(works, seconds=seconds).items()}
        table.add(str(case), ms["opweld"], ms.get("cKDTree"), ratio(ms.get("cKDTree"), ms["opweld"]))
    return table


def _growth_table(cases: Sequence[Search], seconds: float) -> Table:
    table = Table("Growth of neighbour searches", _growth.COLUMNS)
    generator = torch.Generator().manual_seed(0)
    ways: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "denser": partial(_growth.denser, generator=generator),
        "denser, in ring order": partial(_growth.finer, generator=generator),
        "wider": _growth.wider,
    }
    for base in cases:
        grown = [base, *(Search(name, grow(base.points), grow(base.queries), base.ball) for name, grow in ways.items())]
        for case in grown:
            _require_exact(case, case.ours())
        _growth.add_growth(table, [_growth.Size(str(case), case.points, case.results) for case in grown], seconds)
    return table
