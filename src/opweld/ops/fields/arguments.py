"""The checks that contours and surfaces share."""

from __future__ import annotations

import torch

TYPES = {"T": ("float32", "float64")}
_LONGEST_SIDE = 2**24  # float32 holds every coordinate up to this
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in (torch.float32, torch.float64)}


def as_floats(op: str, field: torch.Tensor, *shapes: str) -> torch.Tensor:
    """The field in the narrower of float32 and float64 that holds its values. A shape has a letter for each side."""
    if not isinstance(field, torch.Tensor):
        raise TypeError(f"{op}: argument 'field' must be a tensor, got {type(field).__name__}")
    if field.dim() not in [len(shape) for shape in shapes]:
        expected = " or ".join(f"[{', '.join(shape)}]" for shape in shapes)
        raise ValueError(f"{op}: argument 'field' must have shape {expected}, got {list(field.shape)}")
    if field.dtype in _LARGEST or field.is_complex():
        return field
    return field.float() if field.dtype.itemsize <= 2 else field.double()


def check_sides(*sides: int) -> None:
    if max(sides) > _LONGEST_SIDE:
        raise ValueError(f"a field to contour has sides of at most {_LONGEST_SIDE}, got {' x '.join(map(str, sides))}")


def check_level(level: float, dtype: torch.dtype) -> None:
    if not abs(level) <= _LARGEST[dtype]:
        raise ValueError(f"the level of a contour must be finite in {dtype}, got {level}")
