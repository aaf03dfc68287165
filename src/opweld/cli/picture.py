"""Draws points from above into a PNG, with no plotting library."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

_SIDE = 1200
_BACKGROUND = (16, 20, 28)


class Layer(NamedTuple):
    points: torch.Tensor
    colour: tuple[int, int, int]
    pixels: int


def write_top_view(path: Path, layers: Sequence[Layer]) -> None:
    """The frame holds nearly all of the first layer, so that a far outlier does not shrink the rest."""
    flat = [layer.points[layer.points.isfinite().all(1), :2].double().cpu() for layer in layers]
    ordered, trim = flat[0].sort(0).values, len(flat[0]) // 1000
    low, high = ordered[trim], ordered[-1 - trim]
    scale = 0.94 * _SIDE / max(float((high - low).max()), 1e-30)
    width, height = (int(extent * scale + 0.06 * _SIDE) for extent in high - low)
    image = torch.tensor(_BACKGROUND, dtype=torch.uint8).repeat(height, width, 1)
    for layer, points in zip(layers, flat, strict=True):
        x, y = ((points - low) * scale + 0.03 * _SIDE).clamp(-1, _SIDE).long().T
        inside = (x >= 0) & (x <= width - layer.pixels) & (y >= 0) & (y <= height - layer.pixels)
        for dy in range(layer.pixels):
            for dx in range(layer.pixels):
                image[height - 1 - y[inside] - dy, x[inside] + dx] = torch.tensor(layer.colour, dtype=torch.uint8)
    path.write_bytes(png(image))


def png(image: torch.Tensor) -> bytes:
    """Of uint8 `[height, width, 3]`."""
    height, width, _ = image.shape
    unfiltered_rows = torch.nn.functional.pad(image.flatten(1), (1, 0)).numpy().tobytes()
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(unfiltered_rows), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
