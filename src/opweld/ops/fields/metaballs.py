"""The field of a set of balls."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

import opweld as ow

_STRIP = 8  # rows of pixels whose gradient is summed together
_SUMS = 16384  # partial sums of a 3-D gradient, over all balls: enough to fill a GPU
_SOURCES: dict[str, Any] = {
    "source": Path("metaballs.cu"),
    "cpu": Path("metaballs.cpp"),
    "defines": {"STRIP": _STRIP},
    "block": 128,
}

_backward: ow.Op = ow.op(
    f"opweld::metaballs_backward(T[..., K, 3] balls, T[..., H, W] grad) -> acc(T)[..., cdiv(H, {_STRIP}), K, 3] strips",
    grid="strips_numel // max(3 * K, 1) * cdiv(K, 4)",
    requires="H <= 16777216 and W <= 16777216",
    **_SOURCES,
)


def _gradient_3d(balls: torch.Tensor, grad_field: torch.Tensor, K: int, depth: int, height: int) -> dict[str, Any]:
    parts = torch.sym_min(depth * ((height + _STRIP - 1) // _STRIP), _SUMS // (K + 1) + 1)
    return {"balls": _backward_3d(balls, grad_field, parts).sum(-3).to(balls.dtype)}


_metaballs_3d: ow.Op = ow.op(
    "opweld::metaballs_3d(T[..., K, 4] balls, int depth, int height, int width) -> T[..., depth, height, width] field",
    grid="field_numel // max(height * width, 1) * cdiv(height, 32) * cdiv(width, 32)",
    requires="depth <= 16777216 and height <= 16777216 and width <= 16777216",
    backward=_gradient_3d,
    **_SOURCES,
)

_backward_3d: ow.Op = ow.op(
    "opweld::metaballs_3d_backward(T[..., K, 4] balls, T[..., D, H, W] grad, int P) -> acc(T)[..., P, K, 4] parts",
    grid="parts_numel // max(4 * K, 1) * cdiv(K, 4)",
    requires="D <= 16777216 and H <= 16777216 and W <= 16777216",
    **_SOURCES,
)


def _has_depth(*args: object, **kwargs: object) -> bool:
    return len(args) + len(kwargs) > 3 or "depth" in kwargs


metaballs = ow.op(
    "opweld::metaballs(T[..., K, 3] balls, int height, int width) -> T[..., height, width] field",
    grid="field_numel // max(height * width, 1) * cdiv(height, 32) * cdiv(width, 32)",
    requires="height <= 16777216 and width <= 16777216",  # float32 holds these pixels' coordinates
    backward=lambda balls, grad_field: {"balls": _backward(balls, grad_field).sum(-3).to(balls.dtype)},
    overloads={_has_depth: _metaballs_3d},
    **_SOURCES,
)
metaballs.__doc__ = """Σ r² / (d² + 0.1) − 1 at each integer point, where d is its distance from a ball's centre.

`metaballs(balls, height, width)` takes rows (cx, cy, r), `[..., K, 3]`, and gives `[..., height, width]`.
`metaballs(balls, depth, height, width)` takes rows (cx, cy, cz, r), and gives `[..., depth, height, width]`.
The result has the balls' dtype.
"""
