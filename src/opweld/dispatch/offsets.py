"""Making and checking the offsets of ragged rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opweld.dispatch import torch_private

# An attribute of the offsets tensor, so that it reaches host sides and outlives `with_values`.
LONGEST = "_opweld_longest"


def as_tensor(given: Any, dtype: torch.dtype | None = None, device: torch.device | str | None = None) -> torch.Tensor:
    is_reversed = any(stride < 0 for stride in getattr(given, "strides", None) or ())  # NumPy's [::-1]
    return torch.as_tensor(given.copy() if is_reversed else given, dtype=dtype, device=device)


def integers(given: torch.Tensor | Sequence[int], name: str, device: torch.device) -> torch.Tensor:
    try:
        tensor = given if isinstance(given, torch.Tensor) else as_tensor(given)
    except (RuntimeError, TypeError, ValueError):
        raise ValueError(f"{name} must be a row of integers, got {given!r:.80}") from None
    inexact = tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool
    if tensor.dim() != 1 or (inexact and len(tensor)):
        raise ValueError(f"{name} must be a row of integers, got {tensor.dtype} of shape {list(tensor.shape)}")
    return tensor.to(device, torch.int64)


def offsets_of(counts: torch.Tensor) -> torch.Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def read_with_longest(offsets: torch.Tensor, *numbers: torch.Tensor) -> list[int]:
    """Brings the numbers to the host, and in the same wait notes the longest row."""
    *read, longest = torch.stack([*numbers, offsets.diff(prepend=offsets[:1]).max()]).tolist()
    setattr(offsets, LONGEST, longest)
    return read


def check_offsets(offsets: torch.Tensor, items: int) -> None:
    descents = offsets[1:] < offsets[:-1]
    first, last, descends = read_with_longest(offsets, offsets[0], offsets[-1], descents.sum())
    if descends:
        row = int(descents.nonzero()[0])
        raise ValueError(f"offsets must ascend, but row {row} runs from {offsets[row]} to {offsets[row + 1]}")
    if (first, last) != (0, items):
        raise ValueError(f"offsets must run from 0 to {items}, the number of values, got {first} to {last}")


def check_same_rows(a: torch.Tensor | None, b: torch.Tensor | None, message: str) -> None:
    """On a GPU a difference is a device assertion, so that the call does not wait."""
    if a is b or a is None or b is None or a.device != b.device:
        return
    if a.shape != b.shape:
        raise ValueError(message)
    if a.is_cpu and type(a) is torch.Tensor and not torch.compiler.is_compiling():
        if not torch.equal(a, b):
            raise ValueError(message)
    else:
        torch_private.assert_on_device((a == b).all(), message)
