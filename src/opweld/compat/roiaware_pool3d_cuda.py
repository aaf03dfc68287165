"""The two ``points_in_boxes`` functions of OpenPCDet's ``roiaware_pool3d_cuda``. Its pooling has no stand-in."""

from __future__ import annotations

from torch import Tensor

from opweld.compat import _onnx
from opweld.compat._calling import roiaware_function
from opweld.ops._clouds import Clouds
from opweld.ops.boxes.inside import first_boxes_into, mark_points_into

__all__ = ["points_in_boxes_cpu", "points_in_boxes_gpu"]


@roiaware_function("float32[B, M, 7] boxes, float32[B, N, 3] points, int32[B, N]! idx", onnx=_onnx.first_boxes)
def points_in_boxes_gpu(boxes: Tensor, points: Tensor, idx: Tensor) -> None:
    """The first box that holds each point, on any device, with a margin of 1e-5. A point in none is left alone."""
    first_boxes_into(idx, Clouds.of(points), Clouds.of(boxes), margin=1e-5)


@roiaware_function("float32[M, 7] boxes, float32[N, 3] points, int32[M, N]! mask")
def points_in_boxes_cpu(boxes: Tensor, points: Tensor, mask: Tensor) -> None:
    """1 where a box holds a point, with a margin of 0.01, and 0 elsewhere."""
    if not mask.is_cpu:
        raise ValueError(f"points_in_boxes_cpu takes CPU tensors, got them on {mask.device}")
    mark_points_into(mask, points, boxes, margin=0.01)
