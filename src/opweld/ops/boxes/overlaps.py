"""How much rotated boxes overlap, from above and in three dimensions."""

from __future__ import annotations

from torch import Tensor

import opweld as ow
from opweld.ops._clouds import in_common_dtype, tensor_coordinates
from opweld.ops.boxes.arguments import EXACT, FLOATS, IOU_3D, IOU_BEV, kernels_of
from opweld.ops.onnx import boxes as onnx

_kernels = kernels_of("overlaps")

_THREADS, _SIDE, _MOST_PAIRS = 256, 128, 8192  # as in overlaps.cu


def box_iou_bev(a: Tensor, b: Tensor) -> Tensor:
    """``[N, M]``: the intersection over union, seen from above, of each box of ``a`` with each of ``b``.

    A box is a row (x, y, z, dx, dy, dz, heading), and further columns are ignored. ``[B, N, 7]`` and ``[B, M, 7]``
    give ``[B, N, M]``. The result is float32, or float64 if either argument is, and has no gradient. A box with
    no area, a negative size or a number that is not finite overlaps nothing.
    """
    return _bev(*_checked("box_iou_bev", a, b))


def box_iou_3d(a: Tensor, b: Tensor) -> Tensor:
    """As ``box_iou_bev``, but of volumes. z is a box's centre."""
    return _3d(*_checked("box_iou_3d", a, b))


def _checked(op: str, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return in_common_dtype(tensor_coordinates(a, op, "a"), tensor_coordinates(b, op, "b"))


def _matrix_op(name: str, measure: int) -> ow.Op:
    @ow.op(
        f"opweld::{name}(T[..., N, a_columns] a, T[..., M, b_columns] b) -> T[..., N, M] iou",
        types={"T": FLOATS},
        requires="a_columns >= 7 and b_columns >= 7",
        batch="...",
        onnx=lambda a, b: onnx.overlaps(a, b, measure),
        replay=True,
        pure=True,
        capturable=True,
    )
    def matrix(a: Tensor, b: Tensor, M: int) -> Tensor:
        iou = a.new_empty(*a.shape[:-1], M)
        overlaps_into(iou, a, b, measure, EXACT)
        return iou

    return matrix


_bev = _matrix_op("box_iou_bev", IOU_BEV)
_3d = _matrix_op("box_iou_3d", IOU_3D)


def overlaps_into(out: Tensor, a: Tensor, b: Tensor, measure: int, rule: int) -> None:
    """Fills ``out``, ``[..., N, M]``. The caller has checked the shapes, and all tensors are contiguous."""
    if not (pairs := out.numel()):
        return
    (n, a_columns), (m, b_columns) = a.shape[-2:], b.shape[-2:]
    matrices = pairs // (n * m)
    arguments = (a, n, a_columns, b, m, b_columns, measure, out)
    if not ow.uses_cuda_source(out):
        _kernels["overlap_tiles_cpu", out.dtype, rule](*arguments, matrices)
        return
    width_bits = (min(m, _SIDE) - 1).bit_length()
    # A small matrix gets small tiles, so that its areas are spread over the whole GPU.
    tile = min(max(pairs // (8 * ow.device_info(out).multiprocessors), _THREADS), _MOST_PAIRS)
    height = min(tile >> width_bits, _SIDE)
    tiles = matrices * -(-n // height) * -(-m >> width_bits)
    _kernels["overlap_tiles", out.dtype, rule][tiles, _THREADS](*arguments, height, width_bits)


def paired_overlaps_into(out: Tensor, a: Tensor, b: Tensor, measure: int, rule: int) -> None:
    """As ``overlaps_into``, for each row of ``a``, ``[N, 7]``, with the same row of ``b``."""
    n = a.shape[0]
    if ow.uses_cuda_source(out):
        _kernels["overlap_pairs", out.dtype, rule][-(-n // 64), 64](a, b, n, measure, out)
    else:
        _kernels["overlap_pairs_cpu", out.dtype, rule](a, b, n, measure, out)
