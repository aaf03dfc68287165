"""The first box that holds each point."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Batch, Clouds, all_ragged, coordinates, in_common_dtype
from opweld.ops._tuning import when_asked
from opweld.ops.boxes.arguments import FLOATS, check_count, kernels_of
from opweld.ops.boxes.grid import sort_into_lists
from opweld.ops.onnx import boxes as onnx

_kernels = kernels_of("inside")

_BLOCK = 256  # as in inside.cu
_ALWAYS_SCAN = 256  # boxes in a cloud


class Fitted(NamedTuple):
    most_scanned_pairs: int = 2**28


_USUAL = Fitted()
_DECLARED: dict[str, Any] = {
    "types": {"T": FLOATS},
    "requires": f"point_columns >= 3 and box_columns >= 7 and N <= {2**30}",
    "replay": True,
    "pure": True,
    "capturable": True,
    **when_asked(_USUAL, most_scanned_pairs=(0, 2**30)),
}


def points_in_boxes(points: Batch, boxes: Batch) -> Batch:
    """int32 ``[B, N]``: the lowest index of a box that holds each point, its surface included, or -1.

    ``points`` is ``[B, N, 3]`` and ``boxes`` is ``[B, M, 7]``, or both are ragged. A box is a row
    (x, y, z, dx, dy, dz, heading), with z at its centre. Further columns of either are ignored. A box with a
    negative size, or a number that is not finite, holds nothing.
    """
    op = _ragged if all_ragged("points_in_boxes", points=points, boxes=boxes) else _dense
    return op(
        *in_common_dtype(
            coordinates(points, "points_in_boxes", "points"), coordinates(boxes, "points_in_boxes", "boxes")
        )
    )


@ow.op(
    "opweld::points_in_boxes(T[B, N, point_columns] points, T[B, M, box_columns] boxes) -> int32[B, N] idx",
    batch="B",
    onnx=onnx.points_in_boxes,
    **_DECLARED,
)
def _dense(points: Tensor, boxes: Tensor, B: int, N: int, most_scanned_pairs: int) -> Tensor:
    idx = points.new_empty(B, N, dtype=torch.int32)
    first_boxes_into(idx, Clouds.of(points), Clouds.of(boxes), fitted=Fitted(most_scanned_pairs))
    return idx


@ow.op(
    "opweld::points_in_boxes_ragged(T[B, *N, point_columns] points, T[B, *M, box_columns] boxes) -> int32[B, *N] idx",
    onnx=onnx.points_in_boxes_ragged,
    **_DECLARED,
)
def _ragged(points: ow.Ragged, boxes: ow.Ragged, N: int, most_scanned_pairs: int) -> Tensor:
    idx = points.values.new_empty(N, dtype=torch.int32)
    first_boxes_into(idx, Clouds.of(points), Clouds.of(boxes), fitted=Fitted(most_scanned_pairs))
    return idx


def first_boxes_into(idx: Tensor, points: Clouds, boxes: Clouds, margin: float = 0.0, fitted: Fitted = _USUAL) -> None:
    """With a margin the rule is OpenPCDet's, and a point in no box keeps what ``idx`` had.

    The caller has checked the shapes, and all tensors are contiguous.
    """
    check_count("points_in_boxes", boxes)
    if not (total := points.rows):
        return
    dtype, rows = points.values.dtype, (boxes.values, boxes.values.shape[-1])
    search = (points.values, points.values.shape[-1], *points[1:], total)
    results = (boxes.bounds, boxes.size, margin, idx)
    launch = -(-total // _BLOCK), _BLOCK
    # Few points leave most of a GPU idle, and then take as long as many would.
    pairs = max(total, 2**16) * boxes.typical_size
    if not ow.uses_cuda_source(idx):
        _kernels["search_boxes_cpu", dtype](*search, *rows, *results)
    elif boxes.typical_size <= _ALWAYS_SCAN or pairs <= fitted.most_scanned_pairs:
        _kernels["scan_boxes", dtype][launch](*search, *rows, *results)
    else:
        ow.skip_replay()
        solids = idx.new_empty(boxes.rows, 8, dtype=torch.float64)
        discs = idx.new_empty(boxes.rows, 4, dtype=torch.float32)
        _kernels["make_solids", dtype][-(-boxes.rows // _BLOCK), _BLOCK](*rows, boxes.rows, margin, solids, discs)
        _kernels["search_lists", dtype][launch](*search, solids, discs, *results, *sort_into_lists(discs, boxes))


def mark_points_into(mask: Tensor, points: Tensor, boxes: Tensor, margin: float) -> None:
    """int32 ``[M, N]``: whether each box holds each point, by OpenPCDet's rule. For float32 on the CPU."""
    _kernels.mark_points_cpu(points, points.shape[0], boxes, boxes.shape[0], margin, mask)
