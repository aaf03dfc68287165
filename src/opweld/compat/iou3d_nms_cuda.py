"""OpenPCDet's ``iou3d_nms_cuda``, on any device. A box is a row (x, y, z, dx, dy, dz, heading)."""

from __future__ import annotations

import torch
from torch import Tensor

from opweld.compat import _boxes
from opweld.compat._calling import iou3d_function
from opweld.ops._clouds import require_tensor
from opweld.ops.boxes.arguments import AREA, IOU_BEV, MARGIN
from opweld.ops.boxes.overlaps import overlaps_into, paired_overlaps_into
from opweld.ops.onnx import boxes as onnx

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]

_MATRIX = "float32[N, 7] boxes_a, float32[M, 7] boxes_b, float32[N, M]! out"
_PAIRS = "float32[N, 7] boxes_a, float32[N, 7] boxes_b, float32[...]! out"


@iou3d_function(_MATRIX, onnx=lambda boxes_a, boxes_b: onnx.overlaps(boxes_a, boxes_b, AREA, MARGIN))
def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """The area that each box of one set has in common with each of the other, from above."""
    overlaps_into(out, boxes_a, boxes_b, AREA, MARGIN)


@iou3d_function(_MATRIX, onnx=lambda boxes_a, boxes_b: onnx.overlaps(boxes_a, boxes_b, IOU_BEV, MARGIN))
def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """The IoU of each box of one set with each of the other, from above."""
    overlaps_into(out, boxes_a, boxes_b, IOU_BEV, MARGIN)


@iou3d_function(_PAIRS, onnx=lambda a, b, out: onnx.paired_overlaps(a, b, AREA, MARGIN).view_as(out))
def boxes_aligned_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """The area that the two boxes of each row have in common, from above. ``out`` is ``[N]`` or ``[N, 1]``."""
    _pairs_into(out, boxes_a, boxes_b, AREA)


@iou3d_function(_PAIRS, onnx=lambda a, b, out: onnx.paired_overlaps(a, b, IOU_BEV, MARGIN).view_as(out))
def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """The IoU of the two boxes of each row, from above. ``out`` is ``[N]`` or ``[N, 1]``."""
    _pairs_into(out, boxes_a, boxes_b, IOU_BEV)


boxes_iou_bev_cpu = boxes_iou_bev_gpu
paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu


def _pairs_into(out: Tensor, boxes_a: Tensor, boxes_b: Tensor, measure: int) -> None:
    if out.numel() != len(boxes_a):
        raise ValueError(f"out must have one element for each of {len(boxes_a)} pairs, got shape {list(out.shape)}")
    paired_overlaps_into(out, boxes_a, boxes_b, measure, MARGIN)


def nms_gpu(boxes: Tensor, keep: Tensor, thresh: float, /) -> int:
    """Suppresses ``[N, 7]`` boxes that are in order of falling score, and returns how many are kept.

    Their indices go to the start of ``keep``, which is int64 or int32 ``[N]``, usually on the CPU.
    """
    return _suppress("nms_gpu", boxes, keep, thresh, upright=False)


def nms_normal_gpu(boxes: Tensor, keep: Tensor, thresh: float, /) -> int:
    """As ``nms_gpu``, with the headings ignored."""
    return _suppress("nms_normal_gpu", boxes, keep, thresh, upright=True)


def _suppress(name: str, boxes: Tensor, keep: Tensor, thresh: float, upright: bool) -> int:
    require_tensor(boxes, name, "boxes")
    require_tensor(keep, name, "keep")
    if keep.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"{name}: keep must be int64 or int32, got {keep.dtype}")
    if keep.dim() != 1 or len(keep) < len(boxes):
        raise ValueError(f"{name}: keep must have room for {len(boxes)} indices, got shape {list(keep.shape)}")
    padded = _boxes.nms_padded(boxes.detach(), None, thresh, upright)[0].to(keep.device)
    count = int((padded >= 0).count_nonzero())
    keep[:count] = padded[:count]
    return count
