"""The Python layer of OpenPCDet's ``pcdet.ops.iou3d_nms``, on any device. Boxes are ``[N, 7]``."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from opweld.compat import _boxes
from opweld.compat import iou3d_nms_cuda as iou3d_nms_cuda
from opweld.ops._clouds import in_common_dtype, tensor_coordinates

__all__ = [
    "boxes_aligned_iou3d_gpu",
    "boxes_bev_iou_cpu",
    "boxes_iou3d_gpu",
    "boxes_iou_bev",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_iou3d_gpu",
]


def boxes_bev_iou_cpu(boxes_a: Any, boxes_b: Any) -> Any:
    """As ``boxes_iou_bev``, and NumPy's arrays are taken as float32. The result is an array if ``boxes_b`` is."""
    a, b = (
        torch.from_numpy(np.array(boxes, np.float32)) if isinstance(boxes, np.ndarray) else boxes
        for boxes in (boxes_a, boxes_b)
    )
    iou = _boxes.iou(*_checked("boxes_bev_iou_cpu", a, b), False)
    return iou.numpy() if isinstance(boxes_b, np.ndarray) else iou


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """``[N, M]``: IoUs from above."""
    return _boxes.iou(*_checked("boxes_iou_bev", boxes_a, boxes_b), False)


def boxes_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """``[N, M]``: IoUs of volumes."""
    return _boxes.iou(*_checked("boxes_iou3d_gpu", boxes_a, boxes_b), True)


def paired_boxes_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """``[N]``: the IoU of the volumes of the two boxes of each row."""
    return _boxes.paired_iou_3d(*_checked("paired_boxes_iou3d_gpu", boxes_a, boxes_b))


def boxes_aligned_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """As ``paired_boxes_iou3d_gpu``, with the shape ``[N, 1]``."""
    return _boxes.paired_iou_3d(*_checked("boxes_aligned_iou3d_gpu", boxes_a, boxes_b))[:, None]


def nms_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, pre_maxsize: int | None = None, **kwargs: Any
) -> tuple[Tensor, None]:
    """The kept boxes' indices by falling score, and None. Only the ``pre_maxsize`` best take part.

    As in the original, other keywords are ignored.
    """
    boxes, scores = tensor_coordinates(boxes, "nms_gpu", "boxes"), tensor_coordinates(scores, "nms_gpu", "scores")
    is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()  # a later input may then have more boxes
    if pre_maxsize is None or (not is_traced and pre_maxsize >= len(boxes)):
        return _boxes.nms(boxes, scores, thresh, False), None
    return _boxes.nms_among_best(boxes, scores, thresh, pre_maxsize), None


def nms_normal_gpu(boxes: Tensor, scores: Tensor, thresh: float, **kwargs: Any) -> tuple[Tensor, None]:
    """As ``nms_gpu``, with the headings ignored, and with no ``pre_maxsize``."""
    boxes, scores = (
        tensor_coordinates(boxes, "nms_normal_gpu", "boxes"),
        tensor_coordinates(scores, "nms_normal_gpu", "scores"),
    )
    return _boxes.nms(boxes, scores, thresh, True), None


def _checked(name: str, boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    return in_common_dtype(tensor_coordinates(boxes_a, name, "boxes_a"), tensor_coordinates(boxes_b, name, "boxes_b"))
