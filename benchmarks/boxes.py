"""Rotated boxes: suppression, overlaps and points in boxes, beside OpenPCDet's."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld import ops
from opweld.cli.bench.harness import Settings, Table, Work, ratio, require_equal, wall_times

from ._growth import COLUMNS, Size, add_growth
from ._scans import lidar_scans

_CAR = torch.tensor([0, 0, -1, 3.9, 1.6, 1.56, 0])
_JITTER = torch.tensor([0.3, 0.3, 0.1, 0.2, 0.1, 0.1, 0.1])
_CONTENDERS = ("opweld", "compat", "OpenPCDet")
_MOST_FOR_THE_PEER = 20_000  # its mask, and its time, grow with the square


def proposals(n: int, objects: int) -> Tensor:
    """Noisy guesses at cars that have 100 m² each."""
    side = 10 * math.sqrt(objects)
    cars = _CAR + torch.rand(objects, 7) * torch.tensor([side, side, 0, 0, 0, 0, 2 * math.pi])
    return cars[torch.randint(objects, (n,))] + _JITTER * torch.randn(n, 7)


def run(settings: Settings) -> Iterator[Table]:
    torch.manual_seed(0)
    yield _suppression(settings)
    yield _overlaps(settings)
    yield _points(settings)
    yield _growth(settings)


def _table(what: str, settings: Settings, *more: str) -> Table:
    columns = ("case", *more, *_CONTENDERS, "OpenPCDet / opweld", "OpenPCDet / compat")
    return Table(f"{what} on {settings.device}, host included, ms", columns)


def _peer(table: Table, settings: Settings, module: str) -> Any:
    theirs = table.peer(f"pcdet.ops.{module}") if settings.device == "cuda" else None
    return None if theirs is ow.compat.iou3d_nms_utils else theirs


def _add(table: Table, settings: Settings, works: Mapping[str, Work], *cells: str | int) -> None:
    times = wall_times(works, settings.device, 0.01 if settings.quick else 0.1)
    ours, stand_in, theirs = (1e3 * times[who] if who in times else None for who in _CONTENDERS)
    table.add(*cells, ours, stand_in, theirs, ratio(theirs, ours), ratio(theirs, stand_in))


def _require_greedy(who: str, keep: Tensor, iou: Callable[..., Tensor], boxes: Tensor, threshold: float) -> None:
    """Checks a sample of the sorted boxes: each must be kept exactly if no earlier kept box overlaps it."""
    sample = torch.randperm(len(boxes), device=boxes.device)[:300]
    is_suppressed = ((iou(boxes[keep], boxes[sample]) > threshold) & (keep[:, None] < sample)).any(0)
    require_equal(who, torch.isin(sample, keep), ~is_suppressed)


def _suppression(settings: Settings) -> Table:
    table, stand_in = _table("nms_rotated", settings, "kept"), ow.compat.iou3d_nms_utils
    table.notes.append("compat and OpenPCDet are nms_gpu, whose overlaps have a margin, so opweld keeps other boxes.")
    theirs = _peer(table, settings, "iou3d_nms.iou3d_nms_utils")
    cases = [(100, 10, 0.1), (4096, 40, 0.01), (9000, 40, 0.85), (100_000, 40, 0.1), (100_000, 100_000, 0.7)]
    for n, objects, threshold in [(300, 10, 0.5)] if settings.quick else cases:
        boxes, scores = proposals(n, objects).to(settings.device), torch.randperm(n).float().to(settings.device)
        works = {"opweld": partial(ops.nms_rotated, boxes, scores, threshold)}
        works["compat"] = partial(_kept, stand_in, boxes, scores, threshold)
        order = scores.argsort(descending=True)
        for who, iou in (("opweld", ops.box_iou_bev), ("compat", stand_in.boxes_iou_bev)):
            _require_greedy(who, order.argsort()[works[who]()], iou, boxes[order], threshold)
        if theirs and n <= _MOST_FOR_THE_PEER:
            works["OpenPCDet"] = partial(_kept, theirs, boxes, scores, threshold)
            require_equal("OpenPCDet", works["OpenPCDet"](), works["compat"]())
        _add(table, settings, works, f"{n:,} boxes of {objects:,} cars, IoU {threshold}", len(works["opweld"]()))
    return table


def _kept(layer: Any, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return layer.nms_gpu(boxes, scores, threshold)[0]


def _overlaps(settings: Settings) -> Table:
    table = _table("box_iou_3d", settings)
    table.notes.append("The margin of compat and OpenPCDet moves an IoU by up to about 0.01.")
    theirs = _peer(table, settings, "iou3d_nms.iou3d_nms_utils")
    for n, m, objects in [(90, 20, 10)] if settings.quick else [(512, 40, 40), (4096, 4096, 40), (1024, 1024, 1)]:
        a, b = proposals(n + m, objects).to(settings.device).split([n, m])
        works: dict[str, Work] = {"opweld": partial(ops.box_iou_3d, a, b)}
        works["compat"] = partial(ow.compat.iou3d_nms_utils.boxes_iou3d_gpu, a, b)
        require_equal("opweld", works["opweld"](), works["compat"](), 0.02)
        if theirs:
            works["OpenPCDet"] = partial(theirs.boxes_iou3d_gpu, a, b)
            # A corner within rounding of the margin counts for one and not the other.
            differences = (torch.as_tensor(works["OpenPCDet"]()) - torch.as_tensor(works["compat"]())).abs()
            require_equal("OpenPCDet", (~(differences < 1e-4)).float().mean(), 0.0, 1e-4)
        _add(table, settings, works, f"{n:,} × {m:,} boxes of {objects} cars")
    return table


def _first_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """What OpenPCDet's Python function does, on the stand-in."""
    idx = points.new_full(points.shape[:2], -1, dtype=torch.int32)
    ow.compat.roiaware_pool3d_cuda.points_in_boxes_gpu(boxes, points, idx)
    return idx


def _points(settings: Settings) -> Table:
    full, _, origin = lidar_scans(settings)
    table = _table(f"points_in_boxes of {origin}", settings)
    theirs = _peer(table, settings, "roiaware_pool3d.roiaware_pool3d_utils")
    for n, m in [(2000, 20)] if settings.quick else [(16384, 40), (len(full), 40), (len(full), 500)]:
        points, boxes = full[None, :n, :3].contiguous(), proposals(m, m)[None]
        boxes[0, :, :3] = points[0, torch.randint(n, (m,))]
        points, boxes = points.to(settings.device), boxes.to(settings.device)
        functions = {"opweld": ops.points_in_boxes, "compat": _first_boxes}
        functions |= {"OpenPCDet": theirs.points_in_boxes_gpu} if theirs else {}
        works = {who: partial(function, points, boxes) for who, function in functions.items()}
        for who, work in works.items():  # they may differ for points within the margin of a side
            require_equal(who, (work() != works["compat"]()).float().mean(), 0.0, 2e-4)
        _add(table, settings, works, f"{n:,} points, {m} boxes")
    return table


def _growth(settings: Settings) -> Table:
    table = Table(f"Growth on {settings.device}", (*COLUMNS[:-1], "scratch, bytes a box"))
    table.notes.append("On a GPU, suppression is timed with padded=True, in a CUDA graph.")

    def suppression(name: str, n: int, objects: int) -> Size:
        boxes, scores = proposals(n, objects).to(settings.device), torch.rand(n, device=settings.device)
        return Size(f"NMS, {name}, {n:,}", boxes[None], lambda: [ops.nms_rotated(boxes, scores, 0.3, n, padded=True)])

    def inside(m: int) -> Size:
        boxes = proposals(m, m).to(settings.device)[None]
        points = boxes[..., :3].repeat(1, 10, 1) + torch.randn(1, 10 * m, 3, device=settings.device)
        return Size(f"{10 * m:,} points in {m:,} boxes", boxes, lambda: [ops.points_in_boxes(points, boxes)])

    sizes, seconds = ((100, 1000), 0.01) if settings.quick else ((10_000, 100_000, 1_000_000), 0.2)
    add_growth(table, [suppression("few kept", n, 40) for n in sizes], seconds)
    add_growth(table, [suppression("most kept", n, n) for n in sizes], seconds)
    add_growth(table, [inside(m) for m in sizes[:2]], seconds)
    return table
