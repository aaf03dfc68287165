"""`opweld demo`: one PointNet++ layer's sampling, query and grouping, beside plain PyTorch."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from opweld import ops
from opweld.cli import report, scenes
from opweld.cli.bench.harness import Table, ratio, wall_times
from opweld.cli.cloud_files import read_cloud
from opweld.cli.output_file import check_output
from opweld.cli.picture import Layer, write_top_view

SAMPLES = 1024
NEIGHBOURS = 32
_FARTHEST = 1e18  # float32 holds its square

Squared = Callable[[torch.Tensor], torch.Tensor]
"""From differences, `[..., 3, N]`, to squared distances."""


def run(scan: Path | None, device: str, output: Path, radius: float | None, columns: int | None) -> None:
    check_output(output, ".png")
    threads = torch.get_num_threads()
    # torch's threads spin while they wait for each other, so without free cores small ops take 100 times as long.
    if device == "cpu" and threads > 1 and os.getloadavg()[0] > (os.cpu_count() or 1):
        print("This machine is busy, so both sides run on one thread.")
        torch.set_num_threads(1)
    try:
        _compare(scan, columns, device, output, radius)
    finally:
        torch.set_num_threads(threads)


def _compare(scan: Path | None, columns: int | None, device: str, output: Path, radius: float | None) -> None:
    cloud = scenes.street() if scan is None else read_cloud(scan, columns)
    finite = cloud.isfinite().all(1)
    print(f"{scan or 'A generated street'}: {len(cloud):,} points, on {report.hardware(device)}")
    if not finite.all():
        print(f"{int((~finite).sum()):,} of them are not finite, and are left out.")
    points = cloud[finite].to(device)
    if points.dtype == torch.float64:  # both sides work in float32, which is too coarse at map coordinates
        points = (points - points.median(0).values).clamp(-_FARTHEST, _FARTHEST).float()
    samples = min(SAMPLES, len(points))
    reach = radius or float(f"{float((points - points.median(0).values).norm(dim=1).median()) / 12:.1g}") or 1.0
    table = Table(
        f"{samples:,} samples, each with {NEIGHBOURS} neighbours within {reach:g}",
        ("step", "build and first call, s", "opweld, ms", "plain PyTorch, ms", "faster", "results equal"),
    )
    table.notes.append(
        "Kernels are built once, then cached. To compare results, plain PyTorch rounds distances as opweld does."
    )

    def step(name: str, ours: Callable[[], torch.Tensor], plain: Callable[[Squared], torch.Tensor]) -> torch.Tensor:
        result, first = _once(ours, device)
        expected, slow = _once(partial(plain, _squared), device)
        if slow < 0.5:  # quick enough to time again, without its first-call costs
            slow = _once(partial(plain, _squared), device)[1]
        if not torch.equal(result, expected):  # one near-tie that goes the other way changes all later samples
            expected = plain(_squared_as_opweld)
        fast = wall_times({name: ours}, device, 0.1)[name]
        table.add(name, first, fast * 1e3, slow * 1e3, ratio(slow, fast), f"{(result == expected).double().mean():.2%}")
        return result

    batch, features = points[None], points.T[None].contiguous()
    chosen = step(
        "sample", lambda: ops.farthest_point_sample(batch, samples)[0], partial(_plain_sample, points, samples)
    )
    centres = points[chosen]
    near = step(
        "ball query",
        lambda: ops.ball_query(batch, centres[None], reach, NEIGHBOURS)[0],
        partial(_plain_ball_query, points, centres, reach),
    )
    grouped = step("group", lambda: ops.group_points(features, near[None])[0], lambda _: features[0][:, near])
    print(f"\n{report.render(table)}")
    layers = [
        Layer(points, (84, 96, 116), 1),
        Layer(grouped.flatten(1).T, (70, 190, 255), 1),
        Layer(centres, (255, 170, 50), 3),
    ]
    write_top_view(output, layers)
    print(f"\nWrote {output}: the cloud from above in grey, samples in orange, their neighbours in blue.")


def _once(work: Callable[[], torch.Tensor], device: str) -> tuple[torch.Tensor, float]:
    start = time.perf_counter()
    result = work()
    if device == "cuda":
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def _squared(differences: torch.Tensor) -> torch.Tensor:
    return differences.square().sum(-2)


def _squared_as_opweld(differences: torch.Tensor) -> torch.Tensor:
    """`fma(dz, dz, fma(dx, dx, dy * dy))`: float64 holds each product exactly. It is too slow to time fairly."""
    xx, yy, zz = differences.double().square().unbind(-2)
    return (zz + (xx + yy.float()).float()).float()


def _plain_sample(points: torch.Tensor, samples: int, squared: Squared) -> torch.Tensor:
    columns = points.T.contiguous()
    chosen = points.new_zeros(samples, dtype=torch.long)
    nearest = points.new_full((len(points),), torch.inf)
    for i in range(1, samples):
        last = chosen[i - 1 : i]
        nearest = torch.minimum(nearest, squared(columns - columns[:, last])).index_fill(0, last, -1)
        chosen[i] = nearest.argmax()
    return chosen


def _plain_ball_query(points: torch.Tensor, centres: torch.Tensor, radius: float, squared: Squared) -> torch.Tensor:
    columns, count = points.T.contiguous(), len(points)
    indices = torch.arange(count, dtype=torch.int32, device=points.device)
    rows, limit = [], points.new_tensor(radius).square()
    for part in centres.split(max(1, (1 << (25 if points.is_cuda else 20)) // count)):
        inside = squared(columns - part[:, :, None]) < limit
        hits = torch.nn.functional.pad(indices.where(inside, count), (0, NEIGHBOURS), value=count)
        first = hits.topk(NEIGHBOURS, largest=False).values
        rows.append(first.where(first < count, first[:, :1]))
    return torch.cat(rows)
