"""Hard sets of boxes, and their overlaps as Shapely has them."""

import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import strategies as st

EMULATED, CUDA = pytest.param("emulated", marks=pytest.mark.long), pytest.param("cuda", marks=pytest.mark.gpu)
TARGETS = ["cpu", EMULATED, CUDA]


def _uniform(n, seed, low, high):
    low, high = torch.tensor(low, dtype=torch.float64), torch.tensor(high, dtype=torch.float64)
    return low + (high - low) * torch.rand(n, 7, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def _pick(values, n, seed):
    values = torch.tensor(values, dtype=torch.float64)
    return values[torch.randint(len(values), (n,), generator=torch.Generator().manual_seed(seed))]


def scattered(n, seed):
    side = math.sqrt(n)
    return _uniform(n, seed, [-side, -side, -1, 0.3, 0.3, 0.5, -7], [side, side, 1, 5, 3, 2, 7])


def clustered(n, seed):
    objects = scattered(n // 12 + 1, seed) * torch.tensor([3, 3, 1, 1, 1, 1, 1])
    return objects[torch.arange(n) % len(objects)] + _uniform(n, seed + 1, [-0.15] * 7, [0.15] * 7)


def lattice(n, seed):
    """Identical, touching, nested, parallel and zero-sized boxes."""
    boxes = _uniform(n, seed, [0] * 7, [4, 4, 2, 3, 3, 3, 0]).round()
    boxes[:, 6] = _pick([0, 0, 0, math.pi / 2, math.pi, -math.pi / 2, math.pi / 4], n, seed)
    return boxes


def nearly_parallel(n, seed):
    boxes = lattice(n, seed)
    boxes[:, 6] += _pick([0, 1e-30, -1e-12, 1e-7, -1e-7, 1e-5, 1e-3], n, seed + 1)
    return boxes


def thin(n, seed):
    """Needles along one slanted line."""
    boxes = _uniform(n, seed, [-3, -1e-4, 0, 5, 1e-5, 1, 0.7 - 1e-5], [3, 1e-4, 0, 10, 2e-4, 1, 0.7 + 1e-5])
    along, across = boxes[:, 0].clone(), boxes[:, 1].clone()
    boxes[:, 0] = along * math.cos(0.7) - across * math.sin(0.7)
    boxes[:, 1] = along * math.sin(0.7) + across * math.cos(0.7)
    return boxes


def far(n, seed):
    return clustered(n, seed) + torch.tensor([4.5e5, -5.4e6, 300, 0, 0, 0, 0])


def of_all_sizes(n, seed):
    boxes = scattered(n, seed)
    boxes[:, 3:6] *= _pick([1e-3, 0.1, *[1] * 60, 8, 1e3], n, seed)[:, None]
    return boxes


def tiny(n, seed):
    return clustered(n, seed) * torch.tensor([1e-25] * 6 + [1], dtype=torch.float64)


def vast(n, seed):
    return clustered(n, seed) * torch.tensor([1e25] * 6 + [1], dtype=torch.float64)


def wound_up(n, seed):
    boxes = clustered(n, seed)
    boxes[:, 6] *= _pick([1, 1e3, 1e7, 1e14, 1e30], n, seed)
    return boxes


def spoiled(n, seed):
    boxes = clustered(n, seed)
    rows = torch.arange(0, n, 2)
    boxes[rows, rows % 7] = _pick([math.nan, math.inf, -math.inf, -1, 0], len(rows), seed)
    return boxes


def chain(n, seed):
    """Each overlaps the one before it."""
    return torch.tensor([[0.5 * i, seed, 0, 1, 1, 1, 0] for i in range(n)], dtype=torch.float64).view(n, 7)


KINDS = [scattered, clustered, lattice, nearly_parallel, thin, far, of_all_sizes, tiny, vast, wound_up, spoiled, chain]
kinds, seeds = st.sampled_from(KINDS), st.integers(0, 1000)


def is_sound(boxes, in_3d):
    used, sizes = (boxes, boxes[:, 3:6]) if in_3d else (boxes[:, [0, 1, 3, 4, 6]], boxes[:, 3:5])
    return np.isfinite(used).all(1) & (sizes >= 0).all(1)


def corners(boxes):
    """[N, 4, 2], anticlockwise, about each box's own centre."""
    along, across = boxes[:, 3:4] / 2 * [1, -1, -1, 1], boxes[:, 4:5] / 2 * [1, 1, -1, -1]
    cos, sin = np.cos(boxes[:, 6:7]), np.sin(boxes[:, 6:7])
    return np.stack([along * cos - across * sin, along * sin + across * cos], -1)


def shapely_iou(a, b, in_3d=False):
    """Each pair is scaled about its first box and snapped to a fine grid, on which Shapely's overlay is robust."""
    a, b = a.double().numpy(), b.double().numpy()
    usable = [is_sound(boxes, in_3d) & (boxes[:, 3 : 5 + in_3d] > 0).all(1) for boxes in (a, b)]
    rows, columns = np.nonzero(usable[0][:, None] & usable[1])
    reach = np.hypot(a[rows, 3], a[rows, 4]) + np.hypot(b[columns, 3], b[columns, 4])
    near = np.hypot(*(b[columns, :2] - a[rows, :2]).T) <= reach / 2
    rows, columns, unit = rows[near], columns[near], reach[near]
    p, q = a[rows], b[columns]
    outlines = corners(p), corners(q) + (q[:, None, :2] - p[:, None, :2])
    first, second = (shapely.polygons(outline / unit[:, None, None]) for outline in outlines)
    common = shapely.area(shapely.intersection(first, second, grid_size=2.0**-46)) * unit**2
    sizes = p[:, 3] * p[:, 4], q[:, 3] * q[:, 4]
    if in_3d:
        top = np.minimum(p[:, 2] + p[:, 5] / 2, q[:, 2] + q[:, 5] / 2)
        common *= (top - np.maximum(p[:, 2] - p[:, 5] / 2, q[:, 2] - q[:, 5] / 2)).clip(0)
        sizes = sizes[0] * p[:, 5], sizes[1] * q[:, 5]
    iou = np.zeros((len(a), len(b)))
    iou[rows, columns] = common / (sum(sizes) - common)
    return torch.from_numpy(iou)


def greedy(iou, scores, threshold):
    keep, gone = [], torch.zeros(len(scores), dtype=torch.bool)
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not gone[index]:
            keep.append(index)
            gone |= iou[index] > threshold
    return keep
