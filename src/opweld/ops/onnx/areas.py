"""The overlap of pairs of rotated boxes, step for step as in ``boxes/areas.h``, but in the boxes' own dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from opweld.ops.boxes.arguments import AREA, EXACT, IOU_BEV, MARGIN, UPRIGHT
from opweld.ops.onnx.pairs import is_finite

_MARGIN = 0.01
_NO_ANGLE = 9.0  # sorts after every real angle


class Boxes(NamedTuple):
    x: Tensor
    y: Tensor
    reach: Tensor
    """The radius of a disc around the box; NaN for an invalid box, which overlaps nothing."""
    cos: Tensor
    sin: Tensor
    half_x: Tensor
    half_y: Tensor
    z: Tensor
    half_z: Tensor

    @classmethod
    def of(cls, rows: Tensor, rule: int) -> Boxes:
        x, y, z, dx, dy, dz, heading = (rows[..., column] for column in range(7))
        heading = torch.zeros_like(heading) if rule == UPRIGHT else heading
        is_sound = is_finite(torch.stack([x, y, dx * dy, heading], -1))
        is_sound = is_sound if rule == MARGIN else is_sound & (dx > 0) & (dy > 0)
        reach = torch.where(is_sound, (dx * dx + dy * dy).sqrt() * 0.501 + 2 * _MARGIN, torch.nan)
        return cls(x, y, reach, heading.cos(), heading.sin(), dx / 2, dy / 2, z, dz / 2)

    def table(self) -> Tensor:
        """``[fields, boxes]``."""
        return torch.stack(list(self)).flatten(1)

    @classmethod
    def at(cls, table: Tensor, columns: Tensor) -> Boxes:
        chosen = table.index_select(1, columns)
        return cls(*(chosen[field] for field in range(len(cls._fields))))


def may_meet(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    """Whether discs meet. Each is the first three fields of ``Boxes``."""
    dx, dy, both = a[0] - b[0], a[1] - b[1], a[2] + b[2]
    return dx * dx + dy * dy <= both * both


def measured(a: Boxes, b: Boxes, measure: int, rule: int) -> Tensor:
    """For two lists of boxes, pair by pair."""
    dx, dy = b.x - a.x, b.y - a.y
    seen = b._replace(
        x=dx * a.cos + dy * a.sin,
        y=dy * a.cos - dx * a.sin,
        cos=a.cos * b.cos + a.sin * b.sin,
        sin=a.cos * b.sin - a.sin * b.cos,
    )
    common = bound = _area_bound(a, seen, rule)
    if rule != UPRIGHT:
        common = torch.minimum((_exact_area if rule == EXACT else _margin_area)(a, seen), bound)
    area_a, area_b = 4 * a.half_x * a.half_y, 4 * b.half_x * b.half_y
    if measure == AREA:
        result = common
    elif measure == IOU_BEV:
        result = _over_union(common, area_a + area_b, rule, 1e-8)
    else:
        volumes = 2 * (area_a * a.half_z + area_b * b.half_z)
        result = _over_union(common * _shared(a.z - b.z, a.half_z, b.half_z), volumes, rule, 1e-6)
    return torch.where((result > 0) & (common > 0) & (a.reach + b.reach > 0), result, 0.0)


def _over_union(common: Tensor, both: Tensor, rule: int, floor: float) -> Tensor:
    return common / torch.maximum(both - common, common if rule == EXACT else torch.full_like(common, floor))


def _shared(offset: Tensor, p: Tensor, q: Tensor) -> Tensor:
    return torch.minimum(2 * torch.minimum(p, q), p + q - offset.abs()).relu()


def _area_bound(a: Boxes, b: Boxes, rule: int) -> Tensor:
    """Here and below, ``b`` is in the coordinate frame of ``a``."""
    aw, ah, bw, bh = (
        half.abs() + _MARGIN if rule == MARGIN else half for half in (a.half_x, a.half_y, b.half_x, b.half_y)
    )
    c, s = b.cos.abs(), b.sin.abs()
    along, across = b.x * b.cos + b.y * b.sin, b.y * b.cos - b.x * b.sin
    return torch.minimum(
        _shared(b.x, aw, c * bw + s * bh) * _shared(b.y, ah, s * bw + c * bh),
        _shared(along, bw, c * aw + s * ah) * _shared(across, bh, s * aw + c * ah),
    )


def _corners(box: Boxes) -> tuple[Tensor, Tensor]:
    """Each ``[4, pairs]``, anticlockwise, in the box's own frame."""
    w, h = box.half_x, box.half_y
    return torch.stack([w, -w, -w, w]), torch.stack([h, h, -h, -h])


def _edges(b: Boxes) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """From (px, py) to (qx, qy)."""
    u, v = _corners(b)
    px, py = b.x + (b.cos * u - b.sin * v), b.y + (b.sin * u + b.cos * v)
    return px, py, _next(px), _next(py)


def _next(ring: Tensor) -> Tensor:
    return torch.cat([ring[1:], ring[:1]])


def _exact_area(a: Boxes, b: Boxes) -> Tensor:
    def clamped(value: Tensor, half: Tensor) -> Tensor:
        return torch.minimum(torch.maximum(value, -half), half)

    px, py, qx, qy = _edges(b)
    y0, y1 = clamped(py, a.half_y), clamped(qy, a.half_y)
    slope = (qx - px) / torch.where(y0 == y1, 1.0, qy - py)
    x0, x1 = px + (y0 - py) * slope, qx + (y1 - qy) * slope
    c0, c1 = clamped(x0, a.half_x), clamped(x1, a.half_x)
    bend = (c1 - c0) * (((x1 - c1) + (x0 - c0)) / torch.where(c0 == c1, 1.0, x1 - x0))
    return ((y1 - y0) * (c0 + c1 + bend)).sum(0) / 2


def _margin_area(a: Boxes, b: Boxes) -> Tensor:
    """OpenPCDet's rule: the polygon of the edges' crossings and the corners within a margin of the other box."""
    (px, py, qx, qy), (u, v), w, h = _edges(b), _corners(a), a.half_x, a.half_y
    dx, dy = u - b.x, v - b.y
    along, across = dx * b.cos + dy * b.sin, dy * b.cos - dx * b.sin
    candidates = [
        (qx, qy, (qx.abs() < w + _MARGIN) & (qy.abs() < h + _MARGIN)),
        (u, v, (along.abs() < b.half_x + _MARGIN) & (across.abs() < b.half_y + _MARGIN)),
    ]
    for side_x, side_y in ((w, h), (-w, -h)):
        at_y, at_x = py + (side_x - px) / (qx - px) * (qy - py), px + (side_y - py) / (qy - py) * (qx - px)
        candidates += [
            (side_x.expand_as(at_y), at_y, ((px < side_x) ^ (qx < side_x)) & (at_y.abs() < h.abs())),
            (at_x, side_y.expand_as(at_x), ((py < side_y) ^ (qy < side_y)) & (at_x.abs() < w.abs())),
        ]
    x, y, is_in = (torch.cat(each) for each in zip(*candidates, strict=True))
    count = is_in.to(x.dtype).sum(0)
    x, y = (each - torch.where(is_in, each, 0.0).sum(0) / count for each in (x, y))
    rise = y / (x.abs() + y.abs())
    angle = torch.where(is_in, torch.where(rise == rise, torch.where(x < 0, 2 - rise, rise), 0.0), _NO_ANGLE)
    angle, order = angle.topk(4 * len(candidates), 0, largest=False)
    x, y = x.gather(0, order), y.gather(0, order)
    x, y = (torch.where(angle < _NO_ANGLE, each, each[:1]) for each in (x, y))
    return torch.where(count >= 3, (x * _next(y) - y * _next(x)).sum(0).abs() / 2, 0.0)
