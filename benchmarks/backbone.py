"""One training step of PointRCNN's backbone, with opweld's operators, its stand-ins and OpenPCDet's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import opweld as ow
from opweld import ops
from opweld.cli import scenes
from opweld.cli.bench.harness import Settings, Table, gpu_time, ratio, require_equal, wall_times

from ._scans import lidar_scans

# For each level, the radius, ball size and widths of its two scales. Each keeps a quarter of the points.
_LEVELS = (
    ((0.1, 16, (16, 16, 32)), (0.5, 32, (32, 32, 64))),
    ((0.5, 16, (64, 64, 128)), (1.0, 32, (64, 96, 128))),
    ((1.0, 16, (128, 196, 256)), (2.0, 32, (128, 196, 256))),
    ((2.0, 16, (256, 256, 512)), (4.0, 32, (256, 384, 512))),
)
_PROPAGATED = (128, 256, 512, 512)


@dataclass(frozen=True)
class Operators:
    sample: Callable[..., Tensor]
    gather: Callable[..., Tensor]
    query_and_group: Callable[..., Tensor]
    nearest: Callable[..., tuple[Tensor, Tensor]]  # the queries first; distances not squared
    interpolate: Callable[..., Tensor]

    @classmethod
    def native(cls) -> Operators:
        def nearest(queries: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
            dist2, idx = ops.three_nn(points, queries)
            return dist2.sqrt(), idx

        return cls(ops.farthest_point_sample, ops.gather_points, ops.query_and_group, nearest, ops.three_interpolate)

    @classmethod
    def of(cls, utils: Any) -> Operators:
        """From OpenPCDet's ``pointnet2_utils``, or its stand-in."""
        layers = {(radius, k): utils.QueryAndGroup(radius, k) for level in _LEVELS for radius, k, _ in level}

        def query_and_group(points: Tensor, centres: Tensor, radius: float, k: int, features: Tensor) -> Tensor:
            return layers[radius, k](points, centres, features)

        return cls(
            utils.farthest_point_sample,
            utils.gather_operation,
            query_and_group,
            utils.three_nn,
            utils.three_interpolate,
        )

    def remembered(self) -> Operators:
        """Operators that cost next to nothing, since each gives its first result for those sizes again."""

        def remembering(op: Callable[..., Any], features: int | None = None) -> Callable[..., Any]:
            known: dict[tuple[Any, ...], tuple[Any, Tensor | None]] = {}

            def call(*arguments: Any) -> Any:
                sizes = tuple(getattr(argument, "shape", argument) for argument in arguments)
                if sizes not in known:
                    with torch.no_grad():
                        known[sizes] = (
                            op(*arguments),
                            None if features is None else torch.randn_like(arguments[features]),
                        )
                return known[sizes][0] if features is None else _Remembered.apply(arguments[features], *known[sizes])

            return call

        grouping, interpolating = (
            remembering(self.query_and_group, features=4),
            remembering(self.interpolate, features=0),
        )
        return Operators(
            remembering(self.sample), remembering(self.gather), grouping, remembering(self.nearest), interpolating
        )


class _Remembered(torch.autograd.Function):
    """Keeps the layers before an operator in the backward pass."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, result: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return result.detach()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient, None, None


def _mlp(widths: Sequence[int]) -> nn.Sequential:
    layers = ((nn.Conv2d(a, b, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU()) for a, b in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain.from_iterable(layers))


class Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        channels = [1, *(sum(widths[-1] for *_, widths in level) for level in _LEVELS)]
        self.down: Any = nn.ModuleList(
            nn.ModuleList(_mlp((3 + given, *widths)) for *_, widths in level)
            for given, level in zip(channels, _LEVELS, strict=False)
        )
        self.up = nn.ModuleList(
            _mlp((coarse + own, width, width))
            for coarse, own, width in zip((*_PROPAGATED[1:], channels[-1]), channels, _PROPAGATED, strict=False)
        )

    def forward(self, using: Operators, points: Tensor, features: Tensor) -> Tensor:
        finer = []
        for level, mlps in zip(_LEVELS, self.down, strict=True):
            finer.append((points, features))
            centres = using.gather(points.mT.contiguous(), using.sample(points, points.shape[1] // 4)).mT.contiguous()
            groups = (using.query_and_group(points, centres, radius, k, features) for radius, k, _ in level)
            features = torch.cat([mlp(group).max(3).values for mlp, group in zip(mlps, groups, strict=True)], 1)
            points = centres
        for mlp, (queries, own) in zip(reversed(self.up), reversed(finer), strict=True):
            distances, idx = using.nearest(queries, points)
            closeness = 1 / (distances + 1e-8)
            spread = using.interpolate(features, idx, closeness / closeness.sum(2, keepdim=True))
            points, features = queries, mlp(torch.cat([spread, own], 1)[..., None])[..., 0]
        return features


def _require_agreement(work: Callable[[Operators], Tensor], contenders: dict[str, Operators]) -> None:
    """Compares each contender with compat, with TF32 off.

    Atomic additions change a gradient's last bits from run to run. TF32 convolutions amplify that until two runs of one
    contender differ by 1%. In float32 they differ by about 1e-5.
    """
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        results = {who: work(using) for who, using in contenders.items()}
    expected = results.pop("compat")
    for who, result in results.items():
        require_equal(who, (result - expected).norm() / expected.norm(), torch.zeros(()), 1e-3)


def run(settings: Settings) -> Iterator[Table]:
    _, fov, origin = lidar_scans(settings)
    clouds, n = (1, 1024) if settings.quick else (4, 16384)
    torch.manual_seed(0)
    points = scenes.shuffled_subsets(fov, clouds, n).to(settings.device)
    intensity, target = (torch.rand(clouds, C, n, device=settings.device) for C in (1, _PROPAGATED[0]))
    model = Backbone().to(settings.device)
    parameters = list(model.parameters())

    @torch.no_grad()
    def forward(using: Operators) -> Tensor:
        return model(using, points, intensity)

    def step(using: Operators) -> Tensor:
        """Gives the first layer's gradient, which has come through every operator's."""
        return torch.autograd.grad(nn.functional.mse_loss(model(using, points, intensity), target), parameters)[0]

    names = ("opweld", "compat", "OpenPCDet", "layers alone")
    title = f"PointRCNN's backbone on {origin}, {clouds} × {n:,} points, layers included, ms"
    table = Table(title, ("pass", *names, "OpenPCDet / opweld", "OpenPCDet / compat"))
    table.notes.append("opweld breaks sampling's ties in its own way, so it is checked with compat's samples.")
    table.notes.append("Layers alone is the limit: torch's layers, with the operators' results remembered.")
    stand_in = ow.compat.pointnet2_batch.pointnet2_utils
    contenders = {"opweld": Operators.native(), "compat": Operators.of(stand_in)}
    if settings.device == "cuda":
        theirs = table.peer("pcdet.ops.pointnet2.pointnet2_batch.pointnet2_utils")
        if theirs not in (None, stand_in):
            contenders["OpenPCDet"] = Operators.of(theirs)

    def add_row(name: str, times: dict[str, float]) -> None:
        ms = [1e3 * times[who] if who in times else None for who in names]
        table.add(name, *ms, ratio(ms[2], ms[0]), ratio(ms[2], ms[1]))

    checked = contenders | {"opweld": replace(contenders["opweld"], sample=stand_in.farthest_point_sample)}
    contenders["layers alone"] = contenders["opweld"].remembered()
    for name, work in (("forward", forward), ("forward and backward", step)):
        _require_agreement(work, checked)
        works = {who: partial(work, using) for who, using in contenders.items()}
        add_row(name, wall_times(works, settings.device, seconds=0.01 if settings.quick else 1.0))
    if settings.device == "cuda":
        table.notes.append(
            "A CUDA graph leaves the host out. OpenPCDet ignores torch's stream, so it runs without one."
        )
        add_row("  in a CUDA graph", {who: gpu_time(work, graph=who != "OpenPCDet") for who, work in works.items()})
    yield table
