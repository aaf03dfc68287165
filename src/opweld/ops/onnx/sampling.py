"""Farthest point sampling: a loop that takes one sample of every cloud at each step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

import opweld as ow
from opweld.ops.onnx.pairs import finite_or, is_finite, planes_of, squared_distances
from opweld.ops.onnx.sizes import OUT_OF_RANGE, count_to, lengthened
from opweld.ops.onnx.spans import Spans

if TYPE_CHECKING:
    from opweld.ops.sampling.sampling import Rules

# As in sampling/rules.h.
_NEVER = -1.0
_ORIGIN_REACH = 1e-3


class Samples(NamedTuple):
    idx: Tensor
    nearest: Tensor
    """Each point's squared distance to the samples but the last; negative for one that cannot be picked."""


def dense(points: Tensor, m: int, start: Tensor | None = None) -> Tensor:
    return _each_once(lengthened(points, 1, 1, torch.nan), points.shape[1], m, start)  # so that no cloud is empty


def ragged(points: ow.Ragged, m: int, start: Tensor | None = None) -> Tensor:
    clouds = Spans.of(points.offsets)
    return _each_once(clouds.padded(points.values), clouds.counts, m, start)


def counted(points: ow.Ragged, places: Tensor, total: int, start: Tensor | None) -> Tensor:
    wanted = Spans.of(places)
    return wanted.unpadded(ragged(points, wanted.places().shape[0], start), total)


def _each_once(points: Tensor, lengths: Any, m: Any, start: Tensor | None) -> Tensor:
    is_real = is_finite(points)
    nearest = torch.where(is_real, torch.full_like(points[..., 0], torch.inf), _NEVER)
    first = nearest.argmax(1, keepdim=True)
    if start is not None:
        lengths = torch.zeros_like(start) + lengths
        start = torch.where(lengths == 0, 0, torch.where((start >= 0) & (start < lengths), start, OUT_OF_RANGE))
        first = torch.where(nearest.gather(1, start[:, None]) > 0, start[:, None], first)
    idx = _sample(points, nearest, first, m, repeat=False).idx
    return torch.where(count_to(m, idx) < is_real.long().sum(1, keepdim=True), idx, -1)


def as_originals(
    points: Tensor, m: Any, rules: Rules, temp: Tensor | None = None, quotas: Tensor | None = None
) -> Samples:
    """Sampling as pointnet2_ops and OpenPCDet do it. Given ``temp``, ``[B, N]``, ``nearest`` is its new value."""
    points = lengthened(points, 1, 1, torch.nan)
    may_pick = is_real = is_finite(points)
    if rules.skip_origin:
        may_pick = is_real & ((points * points).sum(-1) >= _ORIGIN_REACH)
    if temp is None:
        nearest = torch.full_like(points[..., 0], rules.ceiling)
    else:
        nearest = lengthened(torch.where(temp == temp, temp, torch.inf), 1, 1, 0)
    order = _tie_order(points, rules.lanes)
    nearest = torch.where(may_pick, nearest, _NEVER).index_select(1, order)
    first = torch.where(is_real[:, :1], 0, nearest.argmax(1, keepdim=True))  # point 0 is first in every order
    ranks, nearest = _sample(points.index_select(1, order), nearest, first, m, repeat=True, quotas=quotas)
    if temp is not None:
        nearest = nearest.scatter(1, order.expand_as(nearest), nearest)[:, :-1]
        nearest = torch.where(nearest >= 0, nearest, temp)
    return Samples(order[ranks], nearest)


def stacked(points: Tensor, counts: Tensor, quotas: Tensor, total: Any, rules: Rules, temp: Tensor | None) -> Samples:
    """``as_originals`` for clouds end to end, each with a number of samples of its own. Indices are global."""
    clouds, wanted = Spans.of(counts), Spans.of(quotas)
    m = wanted.places().shape[0]
    if temp is None:
        idx, nearest = as_originals(clouds.padded(points), m, rules)
    else:
        both = clouds.padded(torch.cat([points, temp[:, None]], 1))
        idx, nearest = as_originals(both[..., :-1], m, rules, both[..., -1], wanted.counts[:, None])
        nearest = torch.where(quotas[clouds.clouds(temp.shape[0])] > 0, clouds.unpadded(nearest, temp.shape[0]), temp)
    return Samples(wanted.unpadded(idx + clouds.starts[:, None], total), nearest)


def _tie_order(points: Tensor, lanes: int) -> Tensor:
    """The indices, from the one that wins a tie to the one that loses it: by bit-reversed ``index % lanes``."""
    N = points.shape[1]
    backwards = [int(f"{lane:0{lanes.bit_length() - 1}b}"[::-1], 2) for lane in range(lanes)]
    indices = count_to(N, points)
    keys = indices.new_tensor(backwards)[indices % lanes] * N + indices
    return keys.topk(N, largest=False).indices


def _sample(
    points: Tensor, nearest: Tensor, first: Tensor, m: Any, *, repeat: bool, quotas: Tensor | None = None
) -> Samples:
    """ONNX's ArgMax gives a tie to the lowest index. ``first`` and ``quotas`` are ``[B, 1]``."""

    def step(i: Tensor, nearest: Tensor, pick: Tensor, later: Tensor, points: Tensor, *rest: Tensor) -> list[Tensor]:
        sample = points.gather(1, pick[..., None].expand(-1, -1, points.shape[2]))[:, 0]
        if quotas is not None:  # a sample at infinity lowers no distance
            sample, rest = torch.where(i + 1 < rest[-1], sample, torch.inf), rest[:-1]
        nearest = torch.minimum(nearest, squared_distances(rest, sample))
        if not repeat:
            nearest = nearest.scatter(1, pick, torch.full_like(pick, _NEVER, dtype=nearest.dtype))
        pick = nearest.argmax(1, keepdim=True)
        return [nearest, pick, later.scatter(1, i.expand_as(pick), pick)]

    points = finite_or(points, 0.0)
    state = (nearest, first, first.new_zeros(first.shape[0], m + 1))
    read = (points, *planes_of(points), *(() if quotas is None else (quotas,)))
    nearest, _, later = ow.onnx_loop(m - 1, step, state, read)
    return Samples(torch.cat([first, later], 1)[:, :-2], nearest)
