"""Farthest point sampling beside the classic kernel, OpenPCDet, torch-quickfps and fpsample."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import opweld as ow
from opweld.cli import scenes
from opweld.cli.bench.harness import Settings, Table, cpu_threads, gpu_time, ratio, require_equal, wall_times
from opweld.ops import farthest_point_sample

from . import _growth
from ._openpcdet import BATCH, add_eager, eager_table
from ._scans import lidar_scans

_classic = ow.Module(Path("classic_sampling.cu"))

Case = tuple[str, torch.Tensor, int]  # a name, a dense batch, and how many samples

_COVERAGE = "{} breaks ties and starts in its own way, so it is held to covering the cloud as closely."


def run(settings: Settings) -> Iterator[Table]:
    full, fov, origin = lidar_scans(settings)
    shrink = 16 if settings.quick else 1
    full, fov = full[::shrink].contiguous(), fov[::shrink].contiguous()
    scans: list[Case] = [("fov", fov[None], 2048 // shrink), ("full", full[None], 4096 // shrink)]
    if settings.device == "cuda":
        scans[1:1] = [("fov subsets", scenes.shuffled_subsets(fov, 4, 16384 // shrink), 4096 // shrink)]
        scans += [
            ("full", full[None], 16384 // shrink),
            ("fov subsets", scenes.shuffled_subsets(fov, 32, 1024), 512),
            ("fov subsets", scenes.shuffled_subsets(fov, 256, 512), 128),
        ]
        few: list[Case] = [("fov", fov[None], m) for m in (4, 16)]
        yield _on_gpu(f"Sampling {origin} on the GPU", scans, with_quickfps=not settings.quick)
        yield _on_gpu("Sampling other clouds on the GPU", [*_other_clouds(shrink), *few], with_quickfps=False)
        yield _eagerly([*few, ("fov subsets", scenes.shuffled_subsets(fov, 4, 256), 16)])
    else:
        with cpu_threads(1):
            yield _on_cpu(f"Sampling {origin} on one CPU thread", scans)
    yield _grown(full[None].to(settings.device), 4096 // shrink)


def _other_clouds(shrink: int) -> list[Case]:
    n, m = 16384 // shrink, 4096 // shrink
    side = round(n ** (1 / 3))
    outlier, holes = scenes.cube(n), scenes.cube(n)
    outlier[n // 2], holes[1::7] = 1e4, math.nan
    clouds = {
        "uniform cube": scenes.cube(n),
        "room": scenes.room(n),
        "lattice": torch.cartesian_prod(*[torch.arange(side, dtype=torch.float32)] * 3),
        "16 copies of each point": scenes.room(n // 16).repeat(16, 1),
        "far outlier": outlier,
        "one NaN in 7": holes,
    }
    return [(name, cloud[None], m) for name, cloud in clouds.items()]


def _label(name: str, points: torch.Tensor, m: int) -> str:
    return f"{name}, {points.shape[0]} × {points.shape[1]:,} to {m:,}"


def _sample_classically(points: torch.Tensor, m: int) -> torch.Tensor:
    clouds, n, _ = points.shape
    threads = 1024 if n >= 1024 else 512
    idx = points.new_empty((clouds, m), dtype=torch.int32)
    _classic["classic", threads][clouds, threads](points, n, m, points.new_full((clouds, n), math.inf), idx)
    return idx


def _sample_through(extension: Any, points: torch.Tensor, m: int) -> torch.Tensor:
    """As OpenPCDet's Python layer calls its extension."""
    clouds, n, _ = points.shape
    idx = points.new_empty((clouds, m), dtype=torch.int32)
    extension.farthest_point_sampling_wrapper(clouds, n, m, points, points.new_full((clouds, n), 1e10), idx)
    return idx


def _require_coverage(what: str, points: torch.Tensor, idx: Any, ours: torch.Tensor) -> None:
    def radius(picks: torch.Tensor) -> torch.Tensor:
        cloud = points[0].double()
        samples = cloud[picks.to(points.device).long().flatten()[: ours.shape[1]]]
        return torch.stack([torch.cdist(part, samples).amin(1).amax() for part in cloud.split(8192)]).amax()

    require_equal(what, radius(torch.as_tensor(idx)) / radius(ours), torch.ones(()), tolerance=0.05)


def _time_quickfps(quickfps: Any, points: torch.Tensor, height: int, expected: torch.Tensor) -> float:
    """One call, since it can take seconds."""
    quickfps.sample_idx(points, 2, height, 0)
    torch.cuda.synchronize()
    start = time.perf_counter()
    idx = quickfps.sample_idx(points, expected.shape[1], height, 0)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    _require_coverage("torch-quickfps", points, idx, expected)
    return seconds


def _on_gpu(title: str, cases: list[Case], with_quickfps: bool) -> Table:
    from opweld.compat import pointnet2_batch_cuda

    columns = ("fill", "opweld", "ragged", "compat", "classic", "OpenPCDet", "quickfps")
    table = Table(f"{title}, ms", ("case", *columns, "classic / opweld", "OpenPCDet / opweld"))
    table.notes.append("fill is one launch that only writes the result: the limit. ragged is the batch as a Ragged.")
    table.notes.append("compat and OpenPCDet include filling `temp`, which they also read and update.")
    openpcdet = table.peer(f"{BATCH}.pointnet2_batch_cuda")
    quickfps = table.peer("torch_quickfps") if with_quickfps else None
    if quickfps:
        table.notes.append("torch-quickfps: one call at its best of three tree heights, up to 4,096 samples.")
        table.notes.append(_COVERAGE.format("It"))
    for name, points, m in cases:
        expected, points = farthest_point_sample(points, m), points.cuda()
        times = {"fill": gpu_time(expected.cuda().zero_)}
        works = {
            "opweld": partial(farthest_point_sample, points, m),
            "ragged": partial(farthest_point_sample, ow.Ragged.from_list(list(points)), m),
            "classic": partial(_sample_classically, points, m),
        }
        for who, work in works.items():
            require_equal(who, work(), expected)
            times[who] = gpu_time(work, graph=who != "classic" or m <= 512)
        compat = partial(_sample_through, pointnet2_batch_cuda, points, m)
        require_equal("compat", compat(), _sample_through(pointnet2_batch_cuda, points.cpu(), m))
        times["compat"] = gpu_time(compat)
        # OpenPCDet picks a NaN point again and again, so there is no result to hold it to.
        if openpcdet not in (None, pointnet2_batch_cuda) and points.isfinite().all():
            require_equal("OpenPCDet", _sample_through(openpcdet, points, m), compat())
            times["OpenPCDet"] = gpu_time(partial(_sample_through, openpcdet, points, m), graph=False)
        if quickfps and m <= 4096:
            times["quickfps"] = min(_time_quickfps(quickfps, points, height, expected) for height in (4, 6, 8))
        table.add(
            _label(name, points, m),
            *(times[who] * 1e3 if who in times else None for who in columns),
            *(ratio(times.get(who), times["opweld"]) for who in ("classic", "OpenPCDet")),
        )
    return table


def _eagerly(cases: list[Case]) -> Table:
    from opweld.compat import pointnet2_batch_cuda

    table, layer = eager_table("Short calls of sampling")
    for name, points, m in cases:
        points = points.cuda()
        works = {
            "opweld": partial(farthest_point_sample, points, m),
            "compat": partial(_sample_through, pointnet2_batch_cuda, points, m),
        }
        if layer:
            works["OpenPCDet"] = partial(layer.farthest_point_sample, points, m)
            works["its extension"] = partial(_sample_through, layer.pointnet2, points, m)
        add_eager(table, _label(name, points, m), works)
    return table


def _sample_with_torch(points: torch.Tensor, m: int) -> torch.Tensor:
    """Plain and exact: float64 stands in for the fused steps."""
    nearest, picks = torch.full((points.shape[1],), math.inf), [0]
    while len(picks) < m:
        dx, dy, dz = (points[0] - points[0, picks[-1]]).double().unbind(1)
        nearest = nearest.minimum((dz * dz + (dx * dx + (dy * dy).float()).float()).float())
        nearest[picks[-1]] = -1
        picks.append(int(nearest.argmax()))
    return torch.tensor([picks])


def _on_cpu(title: str, cases: list[Case]) -> Table:
    table = Table(f"{title}, ms", ("case", "opweld", "fpsample", "its best variant", "fpsample / opweld"))
    if fpsample := table.peer("fpsample"):
        table.notes.append(_COVERAGE.format("fpsample"))
    for name, points, m in cases:
        ours, checked = farthest_point_sample(points, m), min(m, 256)
        require_equal("opweld", ours[:, :checked], _sample_with_torch(points, checked))
        works: dict[str, Callable[[], Any]] = {}
        if fpsample:
            array = points[0].numpy()
            works["k-d tree"] = partial(fpsample.bucket_fps_kdtree_sampling, array, m, start_idx=0)
            for height in (5, 6, 7, 8, 9):
                works[f"k-d line, h={height}"] = partial(
                    fpsample.bucket_fps_kdline_sampling, array, m, height, start_idx=0
                )
        times = wall_times(works | {"opweld": partial(farthest_point_sample, points, m)}, seconds=0.1)
        best = min(works, key=times.__getitem__, default=None)
        if best:
            _require_coverage("fpsample", points, works[best]().astype("int64"), ours)
        ms, theirs = times["opweld"] * 1e3, times[best] * 1e3 if best else None
        table.add(_label(name, points, m), ms, theirs, best, ratio(theirs, ms))
    return table


def _grown(scan: torch.Tensor, m: int) -> Table:
    def size(name: str, cloud: torch.Tensor, samples: int) -> _growth.Size:
        if cloud.is_cuda:
            require_equal("opweld", farthest_point_sample(cloud, samples), farthest_point_sample(cloud.cpu(), samples))
        return _growth.Size(_label(name, cloud, samples), cloud, lambda: [farthest_point_sample(cloud, samples)])

    table = Table("Growth of sampling", _growth.COLUMNS)
    denser = _growth.denser(scan, torch.Generator().manual_seed(0))
    _growth.add_growth(table, [size("full", scan, m), size("denser", denser, m), size("denser", denser, 10 * m)], 0.1)
    return table
