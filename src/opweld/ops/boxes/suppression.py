"""Non-maximum suppression of rotated boxes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Batch, Clouds, all_ragged, coordinates
from opweld.ops._tuning import when_asked
from opweld.ops.boxes.arguments import EXACT, FLOATS, MOST_BOXES, check_count, kernels_of
from opweld.ops.boxes.grid import Lists, sort_into_lists
from opweld.ops.onnx import boxes as onnx

_kernels = kernels_of("suppression")

_BLOCK = 256


class Fitted(NamedTuple):
    most_counted: int = 18_000  # up to this many boxes in a cloud, ranking by counting beats a sort
    most_scanned: int = 18_000  # up to this many, testing all pairs beats building a grid
    threads: int = 64


USUAL = Fitted()
_TUNED = when_asked(USUAL, most_counted=(0,), most_scanned=(0, 100_000), threads=(128, 256))
_DECLARED: dict[str, Any] = {
    "types": {"T": FLOATS, "S": FLOATS},
    "requires": "columns >= 7 and threshold >= 0 and max_keep >= 0",
    "pure": True,
}


def nms_rotated(
    boxes: Batch, scores: Batch, threshold: float, max_keep: int | None = None, *, padded: bool = False
) -> Batch:
    """The int64 indices of the boxes that greedy suppression keeps, by falling score.

    A box is dropped if its ``box_iou_bev`` with a kept one exceeds ``threshold``. The lowest index wins a tie, and a
    NaN score is the highest, as in ``torch.sort``. It waits for a GPU once, to learn how many are kept.

    Args:
        boxes: ``[N, 7]``, rows (x, y, z, dx, dy, dz, heading); further columns are ignored. A batch, ``[B, N, 7]``
            or ragged, gives an ``ow.Ragged`` of indices local to each cloud.
        scores: one for each box.
        threshold: an IoU, zero or more.
        max_keep: the most boxes to keep in each cloud.
        padded: give ``[max_keep]`` or ``[B, max_keep]``, filled up with -1. That never waits for the GPU.
    """
    is_ragged = all_ragged("nms_rotated", boxes=boxes, scores=scores)
    boxes, scores = coordinates(boxes, "nms_rotated", "boxes"), coordinates(scores, "nms_rotated", "scores")
    if padded:
        if max_keep is None:
            raise ValueError("nms_rotated: padded=True needs max_keep, which is the length of the result")
        return (_padded_ragged if is_ragged else _padded)(boxes, scores, threshold, max_keep)[0]
    op = _ragged if is_ragged else _batch if isinstance(boxes, Tensor) and boxes.dim() == 3 else _single
    return op(boxes, scores, threshold, MOST_BOXES if max_keep is None else max_keep)


@ow.op(
    "opweld::nms_rotated_padded(T[..., N, columns] boxes, S[..., N] scores, float threshold, int max_keep)"
    " -> (int64[..., max_keep] keep, int64[...] counts)",
    batch="...",
    replay=True,
    capturable=True,
    onnx=onnx.nms_padded,
    **_DECLARED,
    **_TUNED,
)
def _padded(
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    max_keep: int,
    most_counted: int,
    most_scanned: int,
    threads: int,
) -> tuple[Tensor, Tensor]:
    fitted = Fitted(most_counted, most_scanned, threads)
    return suppress_dense(boxes, scores, threshold, max_keep, EXACT, fitted)


@ow.op(
    "opweld::nms_rotated_padded_ragged(T[B, *N, columns] boxes, S[B, *N] scores, float threshold, int max_keep)"
    " -> (int64[B, max_keep] keep, int64[B] counts)",
    replay=True,
    capturable=True,
    onnx=onnx.nms_padded_ragged,
    **_DECLARED,
)
def _padded_ragged(boxes: ow.Ragged, scores: ow.Ragged, threshold: float, max_keep: int, B: int) -> tuple[Tensor, ...]:
    keep, counts = boxes.offsets.new_empty(B, max_keep), boxes.offsets.new_empty(B)
    _suppress_into(keep, counts, Clouds.of(boxes), scores.values, threshold, max_keep, is_padded=True)
    return keep, counts


@ow.op(
    "opweld::nms_rotated(T[N, columns] boxes, S[N] scores, float threshold, int max_keep) -> int64[?K] keep",
    onnx=onnx.nms,
    **_DECLARED,
)
def _single(boxes: Tensor, scores: Tensor, threshold: float, max_keep: int, N: int) -> Tensor:
    keep, count = _padded(boxes, scores, threshold, min(max_keep, N))
    return keep.resize_(int(count))


@ow.op(
    "opweld::nms_rotated_batch(T[B, N, columns] boxes, S[B, N] scores, float threshold, int max_keep)"
    " -> int64[B, *?K] keep",
    onnx=onnx.nms_batch,
    **_DECLARED,
)
def _batch(boxes: Tensor, scores: Tensor, threshold: float, max_keep: int, N: int) -> ow.Ragged:
    return _without_padding(*_padded(boxes, scores, threshold, min(max_keep, N)))


@ow.op(
    "opweld::nms_rotated_ragged(T[B, *N, columns] boxes, S[B, *N] scores, float threshold, int max_keep)"
    " -> int64[B, *?K] keep",
    onnx=onnx.nms_ragged,
    **_DECLARED,
)
def _ragged(boxes: ow.Ragged, scores: ow.Ragged, threshold: float, max_keep: int, B: int, N: int) -> ow.Ragged:
    keep, counts = boxes.offsets.new_empty(N), boxes.offsets.new_empty(B)
    _suppress_into(keep, counts, Clouds.of(boxes), scores.values, threshold, min(max_keep, N), is_padded=False)
    return _without_padding(keep, counts)


def _without_padding(keep: Tensor, counts: Tensor) -> ow.Ragged:
    return ow.Ragged(keep[keep >= 0], torch.nn.functional.pad(counts.cumsum(0), (1, 0)), check=False)


def suppress_dense(
    boxes: Tensor, scores: Tensor | None, threshold: float, most: int, rule: int, fitted: Fitted = USUAL
) -> tuple[Tensor, Tensor]:
    """``[..., most]`` indices, padded with -1, and ``[...]`` counts.

    With no scores the boxes are already sorted by score.

    The caller has checked the shapes, and all tensors are contiguous.
    """
    *batch, n, _ = boxes.shape
    keep, counts = boxes.new_empty((*batch, most), dtype=torch.int64), boxes.new_empty(batch, dtype=torch.int64)
    clouds = Clouds(boxes, None, n, math.prod(batch))
    _suppress_into(keep, counts, clouds, scores, threshold, most, is_padded=True, rule=rule, fitted=fitted)
    return keep, counts


def _suppress_into(
    keep: Tensor,
    counts: Tensor,
    boxes: Clouds,
    scores: Tensor | None,
    threshold: float,
    most: int,
    *,
    is_padded: bool,
    rule: int = EXACT,
    fitted: Fitted = USUAL,
) -> None:
    check_count("nms_rotated", boxes)
    values, offsets, size, clouds = boxes
    if not (total := boxes.rows) or not most:
        keep.fill_(-1)
        counts.zero_()
        return
    template = values.dtype, values.dtype if scores is None else scores.dtype, rule
    rows = values, values.shape[-1], offsets, size, clouds
    if not ow.uses_cuda_source(values):
        _kernels[("suppress_cpu", *template)](*rows, scores, threshold, most, is_padded, keep, counts)
        return

    has_grid, order = boxes.typical_size > fitted.most_scanned, None
    if has_grid:
        ow.skip_replay()
    if scores is not None and boxes.typical_size > fitted.most_counted:
        ow.skip_replay()
        order, scores = _by_falling_score(scores, boxes), None
    footprints, discs = values.new_empty(total, 6, dtype=torch.float64), values.new_empty(total, 4, dtype=torch.float32)
    sources, progress = (values.new_empty(length, dtype=torch.int32) for length in (total, total + 1 + 2 * clouds))
    threads = max(len(progress), 0 if scores is None else 32 * total)
    _kernels[("place", *template)][-(-threads // _BLOCK), _BLOCK](
        *rows, total, scores, order, threshold, footprints, discs, sources, progress
    )
    lists = sort_into_lists(discs, boxes) if has_grid else Lists()
    _kernels["decide", values.dtype, rule, fitted.threads][-(-32 * total // fitted.threads), fitted.threads](
        footprints, discs, offsets, size, clouds, total, threshold, most, *lists, progress
    )
    collectors = 1024 if boxes.typical_size > 2048 else 128
    _kernels.collect[clouds, collectors](progress, sources, offsets, size, most, is_padded, keep, counts)


def _by_falling_score(scores: Tensor, boxes: Clouds) -> Tensor:
    """The batch's rows, sorted by cloud and then by falling score."""
    same_nans = scores.view(-1).nan_to_num(math.nan, math.inf, -math.inf)  # a GPU sorts NaNs by their bits
    order = same_nans.argsort(descending=True, stable=True)
    if boxes.clouds == 1:
        return order
    clouds = order // boxes.size if boxes.bounds is None else torch.bucketize(order, boxes.bounds, right=True)
    return order[clouds.int().argsort(stable=True)]
