"""Draws a closed mesh of small triangles, smoothly lit, with no plotting library."""

from __future__ import annotations

import math

import torch
from torch.nn.functional import normalize

_WIDTH, _HEIGHT = 900, 700
_TILT = math.radians(28)  # the eye looks down by this much
_WATER, _SHADE, _LIT = torch.tensor([[13.0, 27, 42], [20, 58, 88], [110, 210, 245]])
_LIGHT = normalize(torch.tensor([-0.5, 0.7, 0.7]), dim=0)


def draw(vertices: torch.Tensor, faces: torch.Tensor) -> torch.Tensor:
    """uint8 `[height, width, 3]`, with y up."""
    cos, sin = math.cos(_TILT), math.sin(_TILT)
    points = vertices @ torch.tensor([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
    low, high = points.aminmax(dim=0)
    frame = torch.tensor([_WIDTH, _HEIGHT, 0])
    points = (points - (low + high) / 2) * (0.9 * frame / (high - low))[:2].min() + frame / 2

    a, b, c = points[faces].unbind(1)
    areas = torch.linalg.cross(b - a, c - a)
    normals = normalize(torch.zeros_like(points).index_add(0, faces.flatten(), areas.repeat_interleave(3, 0)))
    front = faces[areas[:, 2] > 0]
    pixels, shown, weights = _covered(points[front][..., :2])
    depth, normal = ((weights[..., None] * each[front[shown]]).sum(1) for each in (points[:, 2:], normals))
    nearest = torch.full((_HEIGHT * _WIDTH,), -math.inf).scatter_reduce(0, pixels, depth[:, 0], "amax")
    seen = depth[:, 0] == nearest[pixels]

    image = _WATER.repeat(_HEIGHT * _WIDTH, 1)
    image[pixels[seen]] = _colours(normalize(normal[seen]))
    return image.clamp(0, 255).to(torch.uint8).view(_HEIGHT, _WIDTH, 3).flip(0)


def _covered(triangles: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """For each pixel in each triangle: the pixel, the triangle, and the weights of its corners."""
    first = triangles.amin(1).ceil().long()
    sides = triangles.amax(1).floor().long() - first + 1
    counts = sides.prod(1)
    owner = torch.repeat_interleave(counts)
    rank = torch.arange(len(owner)) - (counts.cumsum(0) - counts)[owner]
    at = first[owner] + torch.stack([rank % sides[owner, 0], rank // sides[owner, 0]], 1)
    x, y = (triangles[owner] - at[:, None]).unbind(2)
    weights = x.roll(-1, 1) * y.roll(1, 1) - y.roll(-1, 1) * x.roll(1, 1)
    inside = (weights >= 0).all(1) & (weights > 0).any(1)
    return (at[:, 1] * _WIDTH + at[:, 0])[inside], owner[inside], normalize(weights[inside], p=1)


def _colours(normals: torch.Tensor) -> torch.Tensor:
    halfway = normalize(_LIGHT + torch.tensor([0, 0, 1]), dim=0)
    diffuse, gleam = ((normals @ _LIGHT + 1) / 2) ** 2, (normals @ halfway).clamp(min=0) ** 60
    return _SHADE + diffuse[:, None] * (_LIT - _SHADE) + 120 * gleam[:, None]
