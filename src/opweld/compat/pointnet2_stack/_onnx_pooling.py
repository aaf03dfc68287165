"""Vector pooling in torch's own ops, with the rules of ``_vector_pool.cu``. Every centre looks at every cloud."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opweld.ops.neighbours.arguments import squared_radius
from opweld.ops.onnx.neighbours import apart, first_hits
from opweld.ops.onnx.pairs import in_parts, places_of, planes_of, squared_distances
from opweld.ops.onnx.sizes import lengthened
from opweld.ops.onnx.spans import Spans

_BALL, _LONGEST_LIST = 1, 1000


class _Region(NamedTuple):
    reach: float
    neighbor_type: int

    def holds(self, planes: Sequence[Tensor], clouds: Tensor, centres: Tensor, own: Tensor) -> Tensor:
        """``[centres, N]``: whether each point is in each centre's region and cloud."""
        is_own = clouds == own[:, None]
        if self.neighbor_type == _BALL:
            return is_own & (squared_distances(planes, centres) <= squared_radius("vector pooling", self.reach))
        x, y, z = ((plane - centres[:, axis, None]).abs() <= self.reach for axis, plane in enumerate(planes))
        return is_own & x & y & z


def _batches(
    points: Tensor, counts: Tensor, centres: Tensor, new_counts: Tensor, spare: int
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Gives (centres, their cloud numbers) and (the points' cloud numbers, their coordinates by axis).

    The points are padded with ``spare`` ones that belong to no cloud.
    """
    points, centres = apart(points, centres)
    clouds = lengthened(Spans.of(counts).clouds(points.shape[0]), 0, spare, -1)
    own = Spans.of(new_counts).clouds(centres.shape[0])
    return (centres, own), (clouds, *planes_of(lengthened(points, 0, spare, torch.inf)))


def _mean(counts: Tensor, centres: Any) -> Tensor:
    """The mean of ``counts`` over the centres, rounded up."""
    total = lengthened(counts, 0, 1, 0).sum()
    return (total + centres - 1).clamp_min(0) // (torch.zeros_like(total) + centres).clamp_min(1)


def nearest_in_cells(
    points: Tensor,
    counts: Tensor,
    centres: Tensor,
    new_counts: Tensor,
    cells: Tensor,
    reach: float,
    nsample: int,
    neighbor_type: int,
) -> tuple[Tensor, Tensor, Tensor]:
    region, longest = _Region(reach, neighbor_type), nsample if 0 < nsample < _LONGEST_LIST else _LONGEST_LIST

    def search(centres: Tensor, own: Tensor, cells: Tensor, clouds: Tensor, *planes: Tensor) -> list[Tensor]:
        listed = lengthened(first_hits(region.holds(planes, clouds, centres, own), longest), 1, 2, -1)
        rows = torch.where(listed < 0, clouds.shape[0] - 1, listed)
        dist2, places = squared_distances([plane[rows][:, None] for plane in planes], cells).topk(3, largest=False)
        is_found = dist2 < torch.inf
        idx = torch.where(is_found, listed.gather(1, places.flatten(1)).view_as(places), -1)
        nearest = (torch.where(is_found, each, each[..., :1]) for each in (dist2, idx))
        return [*nearest, (listed >= 0).long().sum(1)]

    queries, others = _batches(points, counts, centres, new_counts, longest)
    shape = cells.shape[1:]
    results = [(torch.float32, shape), (torch.int32, shape), (torch.int64, ())]
    pairs = others[0].shape[0] + cells.shape[1] * longest
    dist2, idx, lengths = in_parts(search, (*queries, apart(queries[0], cells)[1]), others, results, pairs)
    return dist2, idx, _mean(lengths, centres.shape[0])


def pool(
    points: Tensor,
    counts: Tensor,
    centres: Tensor,
    new_counts: Tensor,
    features: Tensor,
    cells_x: int,
    cells_y: int,
    cells_z: int,
    reach: float,
    width: int,
    use_xyz: bool,
    nsample: int,
    neighbor_type: int,
    first_only: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    region, G = _Region(reach, neighbor_type), cells_x * cells_y * cells_z

    def sum_up(centres: Tensor, own: Tensor, folded: Tensor, clouds: Tensor, *planes: Tensor) -> list[Tensor]:
        """For each cell, the sums of its points' features and relative positions, then their count."""
        is_in, N = region.holds(planes, clouds, centres, own), clouds.shape[0]
        if nsample > 0 and not first_only:
            is_in = is_in & (is_in.long().cumsum(1) <= nsample)
        pairs = places_of(is_in)
        is_taken, rows = is_in.flatten()[pairs], pairs // N
        members = pairs - rows * N
        gaps = torch.stack([plane[members] for plane in planes], 1) - centres[rows]
        gaps = torch.where(is_taken[:, None], gaps, 0.0).float()
        reaches = gaps.new_full((3,), reach)
        steps = ((gaps + reaches) / (reaches * 2 / gaps.new_tensor([cells_x, cells_y, cells_z]))).floor().long()
        slots = rows * G + ((steps[:, 0] * cells_y + steps[:, 1]) * cells_z + steps[:, 2]).clamp(0, G - 1)
        if first_only:
            firsts = slots.new_full((centres.shape[0] * G,), N)
            firsts = firsts.scatter_reduce(0, slots, torch.where(is_taken, members, N), "amin")
            if nsample > 0:  # the cells that were reached first
                by_row = firsts.view(-1, G)
                firsts = torch.where(
                    (by_row[:, :, None] > by_row[:, None]).long().sum(2).flatten() < nsample, firsts, N
                )
            is_taken = is_taken & (firsts[slots] == members)
        terms = torch.cat(
            [folded[members], gaps if use_xyz else torch.zeros_like(gaps), torch.ones_like(gaps[:, :1])], 1
        )
        terms = torch.where(is_taken[:, None], terms, 0.0)
        sums = terms.new_zeros(centres.shape[0] * G, width + 4)
        return [sums.scatter_reduce(0, slots[:, None].expand_as(terms), terms, "sum").view(-1, G, width + 4)]

    queries, others = _batches(points, counts, centres, new_counts, 1)
    folds = lengthened(features.float(), 0, 1, 0).view(features.shape[0] + 1, -1, width)
    folded = folds[:, -1] if first_only else folds.sum(1)
    (sums,) = in_parts(sum_up, queries, (folded, *others), [(torch.float32, (G, width + 4))], others[0].shape[0])
    populations = sums[..., -1]
    means = sums / populations.clamp_min(1)[..., None]
    mean = _mean(populations.long().sum(1), centres.shape[0])[None]
    return means[..., :width].flatten(1), means[..., width:-1].flatten(1), mean, populations.int()
