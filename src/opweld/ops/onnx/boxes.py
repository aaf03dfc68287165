"""The box operators. Areas are expensive, so they are computed only for pairs whose bounding discs meet."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import opweld as ow
from opweld.ops.boxes.arguments import EXACT, IOU_BEV
from opweld.ops.onnx.areas import Boxes, may_meet, measured
from opweld.ops.onnx.pairs import finite_or, in_parts, is_finite, places_of
from opweld.ops.onnx.sizes import lengthened, smaller
from opweld.ops.onnx.spans import Spans

_GONE = -torch.inf  # the score of a box that is kept or suppressed


def points_in_boxes(points: Tensor, boxes: Tensor, margin: float = 0.0) -> Tensor:
    """With a margin the rule is OpenPCDet's."""

    def search(points: Tensor, *fields: Tensor) -> list[Tensor]:
        x, y, z, cos, sin, half_x, half_y, half_z = fields
        dx, dy, up = points[..., :1] - x, points[..., 1:2] - y, (points[..., 2:3] - z).abs()
        along, across = (dx * cos + dy * sin).abs(), (dy * cos - dx * sin).abs()
        is_over = (along < half_x) & (across < half_y) if margin else (along <= half_x) & (across <= half_y)
        is_found, first = (is_over & (up <= half_z)).int().max(-1)
        return [torch.where(is_found > 0, first, -1)]

    # A box of negative size holds nothing. NaN would not work: before opset 12, <= is written as "not >".
    boxes = finite_or(lengthened(boxes[..., :7], 1, 1, -1), -1.0)
    box = Boxes.of(boxes, EXACT)
    fields = (box.x, box.y, box.z, box.cos, box.sin, box.half_x + margin, box.half_y + margin, box.half_z)
    results = [(torch.int32, [boxes.shape[0]])]
    (idx,) = in_parts(search, [points.transpose(0, 1)], fields, results, 2 * box.x.numel())
    return torch.where(is_finite(points[..., :3]), idx.transpose(0, 1), -1)


def points_in_boxes_ragged(points: ow.Ragged, boxes: ow.Ragged) -> Tensor:
    own = Spans.of(points.offsets)
    idx = points_in_boxes(own.padded(points.values), Spans.of(boxes.offsets).padded(boxes.values))
    return own.unpadded(idx, points.values.shape[0])


def overlaps(a: Tensor, b: Tensor, measure: int, rule: int = EXACT) -> Tensor:
    """``[..., N, M]``."""

    def compute(rows: Tensor, x: Tensor, y: Tensor, reach: Tensor, table: Tensor) -> list[Tensor]:
        own = Boxes.of(rows, rule)
        is_near = may_meet([field[..., None] for field in own[:3]], (x, y, reach))
        pairs = places_of(is_near)
        columns = pairs - pairs // x.numel() * x.numel()  # the default exporter has no % by a size
        first, second = Boxes.at(own.table(), pairs // x.shape[1]), Boxes.at(table, columns)
        values = x.new_zeros(is_near.numel()).scatter(0, pairs, measured(first, second, measure, rule))
        return [values.view_as(is_near)]

    rows, others = _as_batch(a, 2), Boxes.of(_as_batch(b, 2), rule)
    results = [(a.dtype, others.x.shape)]
    (matrices,) = in_parts(
        compute, [rows.transpose(0, 1)], (*others[:3], others.table()), results, 16 * others.x.numel()
    )
    return _like(matrices.transpose(0, 1), a.shape[:-2])[..., :-1, :-1]


def paired_overlaps(a: Tensor, b: Tensor, measure: int, rule: int) -> Tensor:
    first, second = (Boxes.of(lengthened(rows, 0, 1, 0), rule) for rows in (a, b))
    return measured(first, second, measure, rule)[:-1]


def nms_padded(
    boxes: Tensor, scores: Tensor, threshold: float, max_keep: Any, rule: int = EXACT
) -> tuple[Tensor, Tensor]:
    keep = _like(
        _suppress(_as_batch(boxes, 2), _as_batch(ranked(scores), 1), threshold, max_keep, rule), scores.shape[:-1]
    )
    return keep, (keep >= 0).long().sum(keep.dim() - 1)


def nms_padded_ragged(boxes: ow.Ragged, scores: ow.Ragged, threshold: float, max_keep: Any) -> tuple[Tensor, Tensor]:
    spans = Spans.of(boxes.offsets)
    keep = _suppress(spans.padded(boxes.values), spans.padded(ranked(scores.values), _GONE), threshold, max_keep, EXACT)
    return keep, (keep >= 0).long().sum(keep.dim() - 1)


def nms(boxes: Tensor, scores: Tensor, threshold: float, max_keep: Any, rule: int = EXACT) -> Tensor:
    keep = nms_padded(boxes, scores, threshold, smaller(boxes.shape[0], max_keep), rule)[0]
    return keep[keep >= 0]


def nms_batch(boxes: Tensor, scores: Tensor, threshold: float, max_keep: int) -> ow.Ragged:
    return _without_padding(*nms_padded(boxes, scores, threshold, smaller(boxes.shape[1], max_keep)))


def nms_ragged(boxes: ow.Ragged, scores: ow.Ragged, threshold: float, max_keep: int) -> ow.Ragged:
    return _without_padding(*nms_padded_ragged(boxes, scores, threshold, smaller(boxes.values.shape[0], max_keep)))


def _without_padding(keep: Tensor, counts: Tensor) -> ow.Ragged:
    keep = lengthened(keep, 1, 1, -1).flatten()
    return ow.Ragged(keep[keep >= 0], torch.cat([counts.new_zeros(1), counts.cumsum(0)]), check=False)


def ranked(scores: Tensor) -> Tensor:
    """Scores that sort as the originals do, with NaN highest, and never equal ``_GONE``."""
    most = torch.finfo(scores.dtype).max
    return torch.where(scores != scores, torch.inf, scores.clamp(-most, most))


def _suppress(boxes: Tensor, scores: Tensor, threshold: float, most: Any, rule: int) -> Tensor:
    """``[B, most]``. Each step keeps every cloud's best box, and suppresses the boxes that overlap it."""
    limit = float(threshold)

    def step(i: Tensor, left: Tensor, keep: Tensor, x: Tensor, y: Tensor, reach: Tensor, table: Tensor) -> list[Tensor]:
        best, pick = left.max(1, keepdim=True)
        keep = keep.scatter(1, i.expand_as(pick), torch.where(best > _GONE, pick, -1))
        left = left.scatter(1, pick, torch.full_like(best, _GONE))
        discs = (x, y, reach)
        rivals = places_of(may_meet([field.gather(1, pick) for field in discs], discs) & (left > _GONE))
        clouds = rivals // x.shape[1]
        kept = Boxes.at(table, clouds * x.shape[1] + pick[:, 0].index_select(0, clouds))
        goes = measured(kept, Boxes.at(table, rivals), IOU_BEV, rule) > limit
        flat = left.flatten()
        return [flat.scatter(0, rivals, torch.where(goes, _GONE, flat.index_select(0, rivals))).view_as(left), keep]

    box = Boxes.of(boxes, rule)
    state = (scores, scores.new_full((scores.shape[0], most + 1), -1, dtype=torch.int64))
    _, keep = ow.onnx_loop(most, step, state, (*box[:3], box.table()), until=lambda left, _: left.max() == _GONE)
    return keep[:, :-1]


def _as_batch(tensor: Tensor, dims: int) -> Tensor:
    """Flattens all but the last ``dims`` dimensions into one, and adds a box of ``_GONE`` values to each cloud."""
    tensor = lengthened(tensor, tensor.dim() - dims, 1, _GONE)
    return tensor[None].flatten(0, tensor.dim() - dims)


def _like(batch: Tensor, sizes: Any) -> Tensor:
    """Undoes the flattening of ``_as_batch``."""
    return batch[0] if len(sizes) == 0 else batch if len(sizes) == 1 else batch.reshape(*sizes, *batch.shape[1:])
