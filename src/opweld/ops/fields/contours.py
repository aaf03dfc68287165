"""A field's segments, joined into polylines."""

from __future__ import annotations

from pathlib import Path

import torch

import opweld as ow
from opweld.ops.fields.arguments import TYPES, as_floats
from opweld.ops.fields.marching_squares import March, field_gradient

_THREADS = 128

_kernels = ow.Module(Path("contours.cu"), cpu=Path("contours.cpp"))
# A field, its height, width and level, its segments' ids and their number: the first arguments of `link` and `walk`.
_Found = tuple[torch.Tensor, int, int, float, torch.Tensor, int]


def contours(field: torch.Tensor, level: float = 0.0) -> ow.Ragged:
    """The segments of `marching_squares` for one field, `[H, W]`, as a row of (x, y) points for each polyline.

    Lines come in the order of their first segments. A closed one starts at its earliest segment and ends with
    its first point again; an open one ends at the field's edge or beside a NaN. It waits for a GPU.
    """
    return _contours(as_floats("contours", field, "HW"), level)[0]


def _backward(field: torch.Tensor, level: float, ends: torch.Tensor, grad_lines: ow.Ragged) -> dict[str, torch.Tensor]:
    # There are more points than segments, so this has room for both ends of each.
    grad = grad_lines.values
    of_ends = grad.new_zeros((2 * grad.shape[0], 2)).index_copy(0, ends, grad)
    return {"field": field_gradient(field, level, of_ends.view(-1, 2, 2))}


@ow.op(
    "opweld::contours(T[H, W] field, float level) -> (float32[?C, *?P, 2] lines, int64[?Q] ends)",
    types=TYPES,
    backward=_backward,
    pure=True,
)
def _contours(field: torch.Tensor, level: float, H: int, W: int) -> tuple[ow.Ragged, torch.Tensor]:
    march = March(field, level)
    count = march.count()
    if count >= 2**31:
        raise ValueError(f"contours joins fewer than 2^31 segments, but the field has {count}")
    segments = field.new_empty((count, 2, 2), dtype=torch.float32)
    ids = march.scratch.new_empty(count)
    march.emit(count, segments, ids)
    join = _join_by_jumping if march.uses_cuda else _join_by_walking
    points, offsets, ends = join((field, H, W, level, ids, count), segments)
    return ow.Ragged(points, offsets, check=False), ends


def _join_by_jumping(found_segments: _Found, segments: torch.Tensor) -> tuple[torch.Tensor, ...]:
    field, *_, ids, count = found_segments
    launch = -(-count // _THREADS), _THREADS
    places = ids.new_empty((count, 4), dtype=torch.int32)
    _kernels["link", field.dtype][launch](*found_segments, places)
    spare, jump = torch.empty_like(places), _kernels.jump[launch]
    for doubling in range(max(count - 1, 0).bit_length()):
        jump(places, count, 1 << doubling, spare)
        places, spare = spare, places

    starts = ids.new_zeros(count + 1)
    _kernels.measure[launch](places, count, starts[1:])
    (roots,) = starts.nonzero(as_tuple=True)
    starts.cumsum_(0)
    points, ends = segments.new_empty(count + len(roots), 2), ids.new_empty(count + len(roots))
    _kernels.arrange[launch](places, count, starts, segments, points, ends)
    return points, torch.cat([starts[:1], starts[roots]]), ends


def _join_by_walking(found_segments: _Found, segments: torch.Tensor) -> tuple[torch.Tensor, ...]:
    field, *_, ids, count = found_segments
    nexts, order, starts = (ids.new_empty(count + 1, dtype=torch.int32) for _ in range(3))
    found = ids.new_empty(())
    _kernels["walk", field.dtype](*found_segments, ids.new_zeros(count, dtype=torch.uint8), nexts, order, starts, found)
    lines = int(found)
    points, ends = segments.new_empty(count + lines, 2), ids.new_empty(count + lines)
    offsets = ids.new_empty(lines + 1)
    _kernels.arrange_cpu(order, starts, lines, segments, points, ends, offsets)
    return points, offsets, ends
