"""Grouping and interpolation, and their gradients, beside the classic kernels, OpenPCDet and torch's indexing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld.cli import scenes
from opweld.cli.bench.harness import Settings, Table, Work, cpu_threads, gpu_time, ratio, require_equal, wall_times
from opweld.ops import ball_query, farthest_point_sample, group_points, three_interpolate, three_nn

from ._scans import lidar_scans

_classic = ow.Module(Path("classic_grouping.cu"))


@dataclass(frozen=True)
class Case:
    """A forward pass, or with `grad` its gradient. Each contender returns the work to time."""

    name: str
    features: Tensor  # [B, C, N], or [N, C] for one cloud in the stack layout
    idx: Tensor
    weight: Tensor | None = None
    grad: Tensor | None = None

    @property
    def layout(self) -> str:
        return "stack" if self.features.dim() == 2 else "batch"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the forward pass's result."""
        slots = self.idx.shape[1:] if self.weight is None else self.idx.shape[1:-1]
        return (len(self.idx), self.features.shape[1], *slots)

    def __str__(self) -> str:
        if self.grad is not None:
            return "  its gradient"
        op, sizes = "group" if self.weight is None else "interpolate", " × ".join(f"{n:,}" for n in self.shape)
        points = self.features.shape[0 if self.layout == "stack" else 2]
        return f"{op}, {self.layout}, {self.name}: {sizes} from {points:,}"

    def with_gradient(self) -> Case:
        return replace(self, grad=self.features.new_empty(self.shape).normal_())

    def ours(self) -> Work:
        op: Any = group_points if self.weight is None else three_interpolate
        given = [self.idx] if self.weight is None else [self.idx, self.weight]
        if self.layout == "batch":
            return self._by_autograd(lambda features: op(features, *given))
        points, queries = ow.Ragged.from_list([self.features]), ow.Ragged.from_list([self.idx])
        ragged = [queries.with_values(values) for values in given]
        return self._by_autograd(lambda features: op(points.with_values(features), *ragged).values)

    def by_layer(self, utils: Any) -> Work:
        """By one of OpenPCDet's ``pointnet2_utils``, or its stand-in."""
        if self.weight is not None:
            return self._by_autograd(lambda features: utils.three_interpolate(features, self.idx, self.weight))
        points, queries = self._counts()
        given = (self.idx,) if self.layout == "batch" else (points, self.idx, queries)
        return self._by_autograd(lambda features: utils.grouping_operation(features, *given))

    def fill(self) -> Work:
        """Allocates and writes a forward result, and reads nothing."""
        return lambda: self.features.new_empty(self.shape).fill_(1)

    def classic(self) -> Work:
        features, result = self._buffers()
        template = (1 if self.weight is None else 3, self.grad is not None)
        if self.layout == "stack":
            C, k = result.shape[1], result[0, 0].numel()
            launch = _classic[("classic_rows", *template)][-(-result.numel() // 256), 256]
            sizes: tuple[int, ...] = (C, k, result.numel())
        else:
            (B, C, N), slots = features.shape, result[0, 0].numel()
            launch, sizes = _classic[("classic_planes", *template)][(-(-slots // 256), C, B), 256], (N, slots)
        return self._work(launch, (features, self.idx, self.weight, result, *sizes), features, result)

    def by_extension(self, extension: Any) -> Work:
        """By one of OpenPCDet's extensions, or its stand-in."""
        features, result = self._buffers()
        forward, idx = self.grad is None, self.idx
        source, target = (features, result) if forward else (result, features)
        if self.weight is not None:
            sizes: tuple[int, ...] = ()
            if self.layout == "batch":
                sizes = (*source.shape, target.shape[2])
            name, arguments = "three_interpolate", (*sizes, source, idx, self.weight, target)
        elif self.layout == "batch":
            name, arguments = "group_points", (*features.shape, *idx.shape[1:], source, idx, target)
        else:
            (M, C, k), N, name = result.shape, len(features), "group_points"
            points, queries = self._counts()
            arguments = (1, M, C, k, source, points, idx, queries, target)
            if not forward:
                arguments = (1, M, C, N, k, source, idx, queries, points, target)
        function = getattr(extension, f"{name}_wrapper" if forward else f"{name}_grad_wrapper")
        return self._work(function, arguments, features, result)

    def by_torch(self) -> Work:
        idx, leaf = self.idx.long(), self.features.detach().requires_grad_(self.grad is not None)

        def forward() -> Tensor:
            if self.layout == "stack":
                taken = leaf.index_select(0, idx.flatten()).unflatten(0, idx.shape).mT
            else:
                for_each_channel = idx.flatten(1)[:, None].expand(-1, leaf.shape[1], -1)
                taken = leaf.gather(2, for_each_channel).unflatten(2, idx.shape[1:])
            return taken.contiguous() if self.weight is None else (taken * self.weight[:, None]).sum(-1)

        if self.grad is None:
            return forward
        out = forward()
        return lambda: torch.autograd.grad(out, leaf, self.grad, retain_graph=True)[0]

    def _by_autograd(self, forward: Callable[[Tensor], Any]) -> Work:
        """The gradient is what autograd calls, which also allocates and zeroes its result."""
        if self.grad is None:
            return lambda: forward(self.features)
        out = forward(self.features.detach().requires_grad_())
        # Calling the node keeps the work on this thread and stream, where a CUDA graph can capture it.
        return torch.no_grad()(lambda: out.grad_fn.apply(self.grad)[0])

    def _counts(self) -> tuple[Tensor, Tensor]:
        return self.idx.new_tensor([len(self.features)]), self.idx.new_tensor([len(self.idx)])

    def _buffers(self) -> tuple[Tensor, Tensor]:
        if self.grad is None:
            return self.features, self.features.new_empty(self.shape)
        return torch.zeros_like(self.features), self.grad

    def _work(self, function: Any, arguments: tuple[Any, ...], features: Tensor, result: Tensor) -> Work:
        def work() -> Tensor:
            function(*arguments)
            return result if self.grad is None else features

        return work


def run(settings: Settings) -> Iterator[Table]:
    _, fov, origin = lidar_scans(settings)
    shrink, device = 16 if settings.quick else 1, settings.device
    torch.manual_seed(0)
    cloud = scenes.shuffled_subsets(fov, 4, 16384 // shrink).to(device)
    sampled = cloud.take_along_dim(farthest_point_sample(cloud, 4096 // shrink).long()[..., None], 1)

    def level(n: int) -> Tensor:
        return sampled[:, : n // shrink] if n <= 4096 else cloud

    def features(*shape: int) -> Tensor:
        return torch.randn(*shape, device=device)

    def group(name: str, C: int, n: int, m: int, radius: float) -> Case:
        return Case(name, features(4, C, n // shrink), ball_query(level(n), level(m), radius, 32))

    def interpolate(name: str, C: int, known: Tensor, queries: Tensor) -> Case:
        idx = three_nn(known, queries)[1]
        return Case(name, features(4, C, known.shape[1]), idx, torch.rand(idx.shape, device=device))

    # PV-RCNN's second stage: 216 grid points in each of 128 car-sized boxes, among 2,048 keypoints.
    keypoints, car = level(2048)[:1], torch.tensor([4.0, 1.8, 1.6])
    boxes = keypoints[0, torch.randint(keypoints.shape[1], (128 // shrink, 1))]
    grid = (boxes + ((torch.rand(len(boxes), 216, 3) - 0.5) * car).to(device)).view(1, -1, 3)
    stack = Case("r 0.8", features(keypoints.shape[1], 128), ball_query(keypoints, grid, 0.8, 16)[0].clamp(min=0))
    cases = [stack, group("r 1", 96, 4096, 1024, 1.0), interpolate("shuffled", 256, sampled, cloud)]
    if device == "cpu":
        with cpu_threads(1):
            yield _on_cpu(f"Grouping in {origin} on one CPU thread", cases, 0.01 if settings.quick else 0.1)
        return

    in_order = fov[None, : cloud.shape[1]].expand(4, -1, -1).to(device)
    spread = three_nn(sampled[:1], cloud[:1])[1][0]
    cases += [
        group("all in range", 96, 4096, 1024, 1e3),
        group("r 0.5", 32, 16384, 4096, 0.5),
        group("r 0.5", 1, 16384, 4096, 0.5),
        group("r 4", 512, 256, 64, 4.0),
        interpolate("scan order", 256, sampled, in_order),
        interpolate("shuffled", 512, level(256), level(1024)),
        Case("shuffled", features(sampled.shape[1], 256), spread, torch.rand(spread.shape, device=device)),
    ]
    yield _on_gpu(f"Grouping in {origin} on the GPU", cases)
    few = 1024 // shrink
    small = [
        group("r 4", 64, 256, 64, 4.0),
        interpolate("shuffled", 64, level(256), level(1024)),
        Case("r 0.8", features(keypoints.shape[1], 16), stack.idx[:few]),
    ]
    yield _small_calls(small, 0.005 if settings.quick else 0.03)


def _with_gradients(cases: Sequence[Case]) -> Iterator[Case]:
    for case in cases:
        yield from (case, case.with_gradient())


def _require_right(case: Case, works: dict[str, Work]) -> None:
    """Checks each work against torch. Sums differ in their last bits, so the error is relative to the largest value."""
    expected: Any = case.by_torch()()
    only_copies = case.grad is None and case.weight is None
    for who, work in works.items():
        error = (work() - expected).abs().max() / expected.abs().max()
        require_equal(f"{who}, for {case},", error, torch.zeros(()), 0 if only_copies else 1e-4)


def _stand_in_and_original(table: Table, layout: str, module: str) -> dict[str, Any]:
    ours = getattr(getattr(ow.compat, f"pointnet2_{layout}"), module)
    theirs = table.peer(f"pcdet.ops.pointnet2.pointnet2_{layout}.{module}")
    return {"compat": ours} if theirs in (None, ours) else {"compat": ours, "OpenPCDet": theirs}


def _on_gpu(title: str, cases: Sequence[Case]) -> Table:
    columns = ("fill", "opweld", "compat", "classic", "OpenPCDet")
    pairs = [("classic", "opweld"), ("OpenPCDet", "opweld"), ("OpenPCDet", "compat")]
    table = Table(f"{title}, ms", ("case", *columns, *map(" / ".join, pairs)))
    table.notes.append("fill only writes a result of that size: the limit.")
    table.notes.append("opweld's gradients include zeroing their result; the others add into the caller's.")
    for case in _with_gradients(cases):
        extensions = _stand_in_and_original(table, case.layout, f"pointnet2_{case.layout}_cuda")
        works = {"opweld": case.ours(), "classic": case.classic()}
        works |= {who: case.by_extension(extension) for who, extension in extensions.items()}
        _require_right(case, works)
        if case.grad is None:
            works["fill"] = case.fill()
        times = {who: 1e3 * gpu_time(work, graph=who != "OpenPCDet", seconds=0.01) for who, work in works.items()}
        table.add(str(case), *map(times.get, columns), *(ratio(times.get(a), times[b]) for a, b in pairs))
    return table


def _small_calls(cases: Sequence[Case], seconds: float) -> Table:
    columns = ("opweld", "compat, layer", "OpenPCDet, layer", "compat, extension", "OpenPCDet, extension")
    table = Table("Small eager calls on the GPU, host included, µs", ("case", *columns))
    table.notes.append("Models call the Python layer, which allocates the result and calls the extension.")
    for case in _with_gradients(cases):
        works = {"opweld": case.ours()}
        for who, utils in _stand_in_and_original(table, case.layout, "pointnet2_utils").items():
            works[f"{who}, layer"] = case.by_layer(utils)
        for who, extension in _stand_in_and_original(table, case.layout, f"pointnet2_{case.layout}_cuda").items():
            works[f"{who}, extension"] = case.by_extension(extension)
        _require_right(case, works)
        times = wall_times(works, "cuda", seconds)
        table.add(str(case), *(1e6 * times[who] if who in times else None for who in columns))
    return table


def _on_cpu(title: str, cases: Sequence[Case], seconds: float) -> Table:
    table = Table(f"{title}, ms", ("case", "fill", "opweld", "torch", "torch / opweld"))
    table.notes.append(
        "fill is torch writing a fresh result of that size. Most of it is page faults, "
        "which opweld avoids where the system grants huge pages."
    )
    for case in _with_gradients(cases):
        _require_right(case, {"opweld": case.ours()})
        works = {"opweld": case.ours(), "torch": case.by_torch()} | ({"fill": case.fill()} if case.grad is None else {})
        ms = {who: 1e3 * time for who, time in wall_times(works, seconds=seconds).items()}
        table.add(str(case), ms.get("fill"), ms["opweld"], ms["torch"], ratio(ms["torch"], ms["opweld"]))
    return table
