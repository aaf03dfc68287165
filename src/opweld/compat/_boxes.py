"""OpenPCDet's overlaps and suppression, as ops that return their results."""

from __future__ import annotations

from typing import Any

from torch import Tensor

import opweld as ow
from opweld.compat import _onnx
from opweld.ops.boxes.arguments import FLOATS, IOU_3D, IOU_BEV, MARGIN, UPRIGHT
from opweld.ops.boxes.overlaps import overlaps_into, paired_overlaps_into
from opweld.ops.boxes.suppression import suppress_dense
from opweld.ops.onnx import boxes as onnx

_REPLAYED: dict[str, Any] = {"replay": True, "pure": True, "capturable": True}


@ow.op(
    "iou3d_nms::iou(T[N, 7] boxes_a, T[M, 7] boxes_b, bool in_3d) -> T[N, M] iou",
    types={"T": FLOATS},
    onnx=lambda a, b, in_3d: onnx.overlaps(a, b, IOU_3D if in_3d else IOU_BEV, MARGIN),
    **_REPLAYED,
)
def iou(boxes_a: Tensor, boxes_b: Tensor, in_3d: bool, N: int, M: int) -> Tensor:
    out = boxes_a.new_empty(N, M)
    overlaps_into(out, boxes_a, boxes_b, IOU_3D if in_3d else IOU_BEV, MARGIN)
    return out


@ow.op(
    "iou3d_nms::paired_iou_3d(T[N, 7] boxes_a, T[N, 7] boxes_b) -> T[N] iou",
    types={"T": FLOATS},
    onnx=lambda a, b: onnx.paired_overlaps(a, b, IOU_3D, MARGIN),
    **_REPLAYED,
)
def paired_iou_3d(boxes_a: Tensor, boxes_b: Tensor, N: int) -> Tensor:
    out = boxes_a.new_empty(N)
    paired_overlaps_into(out, boxes_a, boxes_b, IOU_3D, MARGIN)
    return out


@ow.op(
    "iou3d_nms::nms_padded(T[N, 7] boxes, S[N]? scores, float thresh, bool upright, int most)"
    " -> (int64[most] keep, int64[] count)",
    types={"T": FLOATS, "S": FLOATS},
    requires="thresh >= 0 and 0 <= most <= N",
    **_REPLAYED,
)
def _padded(boxes: Tensor, scores: Tensor | None, thresh: float, upright: bool, most: int) -> tuple[Tensor, Tensor]:
    return suppress_dense(boxes, scores, thresh, most, UPRIGHT if upright else MARGIN)


def nms_padded(boxes: Tensor, scores: Tensor | None, thresh: float, upright: bool) -> tuple[Tensor, Tensor]:
    """The kept indices, padded with -1, and their count. With no scores the boxes are already sorted by score."""
    if thresh < 0:  # every IoU exceeds it, so only the first box is kept
        return _padded(boxes, scores, 0.0, upright, min(len(boxes), 1))
    return _padded(boxes, scores, thresh, upright, len(boxes))


@ow.op(
    "iou3d_nms::nms(T[N, 7] boxes, S[N] scores, float thresh, bool upright) -> int64[?K] keep",
    types={"T": FLOATS, "S": FLOATS},
    onnx=_onnx.nms,
    pure=True,
)
def nms(boxes: Tensor, scores: Tensor, thresh: float, upright: bool) -> Tensor:
    keep, count = nms_padded(boxes, scores, thresh, upright)
    return keep.resize_(int(count))


@ow.op(
    "iou3d_nms::nms_among_best(T[N, 7] boxes, S[N] scores, float thresh, int count) -> int64[?K] keep",
    types={"T": FLOATS, "S": FLOATS},
    onnx=_onnx.nms_among_best,
    pure=True,
)
def nms_among_best(boxes: Tensor, scores: Tensor, thresh: float, count: int) -> Tensor:
    best = scores.argsort(descending=True, stable=True)[:count]
    return best[nms(boxes[best], scores[best], thresh, False)]
