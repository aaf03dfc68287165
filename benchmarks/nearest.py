"""knn and chamfer beside pointops, PyTorch3D, torch_cluster, Chamfer3D, plain torch and pynanoflann."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opweld.cli import scenes
from opweld.cli.bench.harness import Settings, Table, Work, cpu_threads, gpu_time, ratio, require_equal, wall_times
from opweld.cli.cloud_files import read_cloud
from opweld.ops import chamfer, knn

from . import _growth
from ._scans import lidar_scans

_MOST_PAIRS = 2**30  # the most pairs that cdist is given at once


@dataclass(frozen=True)
class Case:
    """knn of `a` among `b`; or with no k, chamfer. Each way of running it returns the squared distances."""

    name: str
    a: Tensor
    b: Tensor
    k: int | None = None

    def __str__(self) -> str:
        sizes = f"{self.name}, {len(self.a)} × {self.b.shape[1]:,}"
        return f"kNN: {sizes}, k {self.k}" if self.k else f"Chamfer: {sizes}"

    def ours(self) -> Sequence[Tensor]:
        return knn(self.b, self.a, self.k)[:1] if self.k else chamfer(self.a, self.b)

    def each_way(self, search: Callable[[Tensor, Tensor, int], Any]) -> list[Any]:
        return [search(self.b, self.a, self.k)] if self.k else [search(self.b, self.a, 1), search(self.a, self.b, 1)]


def run(settings: Settings) -> Iterator[Table]:
    full, _, origin = lidar_scans(settings)
    other = read_cloud(settings.data / "kitti_000001.bin") if settings.data else scenes.street(seed=1)
    shrink, seconds = (32, 0.01) if settings.quick else (1, 0.15)
    full, other = (scan[::shrink].contiguous().to(settings.device) for scan in (full, other))

    def subsets(scan: Tensor, clouds: int, n: int) -> tuple[Tensor, Tensor]:
        both = scenes.shuffled_subsets(scan, 2 * clouds, n // shrink)
        return both[:clouds], both[clouds:]

    def on_itself(name: str, clouds: Tensor, k: int) -> Case:
        return Case(name, clouds, clouds, k)

    features = torch.randn(32, 1024 // shrink, 64, generator=torch.Generator().manual_seed(0)).to(settings.device)
    whole, two_scans = on_itself("full", full[None], 16), Case("two full scans", full[None], other[None])
    in_64 = on_itself("64-D", features, 20)
    if settings.device == "cuda":
        cases = [
            whole,
            on_itself("subsets", subsets(full, 4, 16384)[0], 16),
            on_itself("subsets", subsets(full, 32, 1024)[0], 20),
            in_64,
            Case("subsets", *subsets(full, 32, 2048)),
            Case("subsets", *subsets(full, 8, 16384)),
            Case("subsets", *subsets(full, 1, 100_000)),
            two_scans,
        ]
        yield _compared(f"Nearest neighbours in {origin} on the GPU, host included", cases, _gpu_peers, seconds)
    else:
        with cpu_threads(1):
            title = f"Nearest neighbours in {origin} on one CPU thread"
            yield _compared(title, [whole, two_scans, in_64], _cpu_peers, seconds)
    awkward = list(_awkward(8192 // shrink, settings.device))
    yield _compared("Awkward inputs beside brute force", awkward, lambda table, case: _brute_force(case), seconds)
    yield _growth_table([whole, two_scans], seconds)


def _awkward(n: int, device: str) -> Iterator[Case]:
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(1, n, 3, generator=generator).to(device)
    sphere = noise / noise.norm(dim=2, keepdim=True)
    for k in (1, 16):
        yield Case("queries at a sphere's centre", 1e-6 * noise, sphere, k)
    yield Case("one point repeated", 0 * noise, 0 * noise, 16)
    yield Case("many neighbours", noise, noise, n // 8)
    long = torch.randn(1, 32 * n, 16, generator=generator).to(device)
    yield Case("8 queries in 16-D", long[:, :8], long, 16)
    yield Case("8 queries in 3-D", long[:, :8, :3].contiguous(), long[..., :3].contiguous(), 16)


def _brute_force(case: Case) -> dict[str, Work]:
    def search(points: Tensor, queries: Tensor, k: int) -> Tensor:
        return torch.cdist(queries, points).topk(k, largest=False).values.square()

    fits = case.a.shape[:2].numel() * case.b.shape[1] <= _MOST_PAIRS
    return {"cdist, topk": partial(case.each_way, search)} if fits else {}


def _gpu_peers(table: Table, case: Case) -> dict[str, Work]:
    peers = _brute_force(case)
    clouds, n, dims = case.a.shape
    rows = case.a.flatten(0, 1)
    if pytorch3d := table.peer("pytorch3d.ops"):
        peers["PyTorch3D"] = partial(case.each_way, lambda p, q, k: pytorch3d.knn_points(q, p, K=k).dists)
    if case.k and dims == 3 and (pointops := table.peer("pointops_cuda")):
        ends = n * torch.arange(1, clouds + 1, device="cuda", dtype=torch.int32)

        def by_pointops() -> list[Tensor]:
            idx, dist2 = (rows.new_empty(len(rows), case.k or 0, dtype=t) for t in (torch.int32, torch.float32))
            pointops.knnquery_cuda(len(rows), case.k, rows, rows, ends, ends, idx, dist2)
            return [dist2]

        peers["pointops"] = by_pointops
    if case.k and (cluster := table.peer("torch_cluster")) and cluster.__name__ == "torch_cluster":
        batch = torch.arange(clouds, device="cuda").repeat_interleave(n)

        def by_cluster() -> list[Tensor]:
            query, point = cluster.knn(rows, rows, case.k, batch, batch, batch_size=clouds)
            return [(rows[query] - rows[point]).square().sum(1)]

        peers["torch_cluster"] = by_cluster
    if not case.k and (chamfer_3d := table.peer("chamfer_3D")):

        def by_chamfer_3d() -> list[Tensor]:
            dist2 = [side.new_empty(side.shape[:2]) for side in (case.a, case.b)]
            chamfer_3d.forward(case.a, case.b, *dist2, *(torch.empty_like(d, dtype=torch.int32) for d in dist2))
            return dist2

        peers["Chamfer3D"] = by_chamfer_3d
    return peers


def _cpu_peers(table: Table, case: Case) -> dict[str, Work]:
    if case.a.shape[2] > 3:
        return _brute_force(case)
    peers: dict[str, Work] = {}
    if nanoflann := table.peer("pynanoflann"):

        def by_nanoflann(points: Tensor, queries: Tensor, k: int) -> Any:
            tree = nanoflann.KDTree(n_neighbors=k)
            tree.fit(points[0].numpy())
            return tree.kneighbors(queries[0].numpy())[0] ** 2

        peers["pynanoflann"] = partial(case.each_way, by_nanoflann)
    if spatial := table.peer("scipy.spatial"):
        peers["cKDTree"] = partial(case.each_way, lambda p, q, k: spatial.cKDTree(p[0]).query(q[0], k)[0] ** 2)
    return peers


def _compared(
    title: str, cases: Sequence[Case], peers_of: Callable[[Table, Case], dict[str, Work]], seconds: float
) -> Table:
    table = Table(f"{title}, ms", ("case", "opweld", "its kernels", "peers", "best peer / opweld"))
    table.notes.append("Every index is built within the timed call.")
    for case in cases:
        peers, expected = peers_of(table, case), case.ours()
        for who, work in peers.items():
            # cdist's products lose the digits that the points have in common.
            tolerance = 1e-6 * float(case.b.square().sum(2).max()) + 1e-5 if who.startswith("cdist") else 1e-5
            for theirs, ours in zip(work(), expected, strict=True):  # type: ignore[call-overload]
                require_equal(f"{who}, for {case},", torch.as_tensor(theirs).reshape(ours.shape), ours, tolerance)
        ms = {
            who: 1e3 * s for who, s in wall_times({"opweld": case.ours, **peers}, case.a.device.type, seconds).items()
        }
        ours = ms.pop("opweld")
        listed = "; ".join(f"{who} {taken:,.{max(2 - math.floor(math.log10(taken)), 0)}f}" for who, taken in ms.items())
        kernels = 1e3 * gpu_time(case.ours) if case.a.is_cuda else None
        table.add(str(case), ours, kernels, listed or None, ratio(min(ms.values(), default=None), ours))
    return table


def _growth_table(cases: Sequence[Case], seconds: float) -> Table:
    table = Table("Growth of nearest neighbours", _growth.COLUMNS)
    ways: dict[str, Callable[[Tensor], Tensor]] = {
        "denser": partial(_growth.denser, generator=torch.Generator().manual_seed(0)),
        "wider": _growth.wider,
    }
    for base in cases:
        grown = [base]
        for name, grow in ways.items():
            a = grow(base.a)
            grown.append(Case(name, a, a if base.a is base.b else grow(base.b), base.k))
        for case in grown:
            sample = slice(None, None, case.a.shape[1] // 16)
            exact = (case.a[0, sample, None] - case.b).square().sum(2).topk(case.k or 1, largest=False).values
            require_equal("opweld", case.ours()[0][0, sample].reshape(exact.shape), exact, 1e-5)
        _growth.add_growth(table, [_growth.Size(str(case), case.b, case.ours) for case in grown], seconds)
    return table
