"""Making and checking the offsets of ragged rows."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.pytorch import private

# An attribute of the offsets tensor, so that it reaches host sides and outlives `with_values`.
_LONGEST = "_opweld_longest"
_FEW_ROWS = 256  # up to which Python is quicker than torch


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


def longest_row(offsets: torch.Tensor) -> int | None:
    """What `with_longest` noted, unless it may be out of date."""
    if torch.compiler.is_compiling() or (noted := getattr(offsets, _LONGEST, None)) is None:
        return None
    if offsets.is_cpu:  # reading needs no synchronisation, and sees the writes that torch does not count
        if offsets.shape[0] > _FEW_ROWS:
            return int(_longest(offsets))
        listed = offsets.tolist()
        return max(map(operator.sub, listed[1:], listed), default=0)
    # Notes are made on new tensors, at version 0. A deep copy or a loaded tensor has the note and a later version.
    return None if offsets.is_inference() or private.version(offsets) else noted


def with_longest(offsets: torch.Tensor, longest: int | None) -> torch.Tensor:
    """New offsets, with a note of their longest row."""
    if longest is None:
        return offsets
    if offsets.is_inference() and not offsets.is_cpu:  # it has no version
        with torch.inference_mode(False):
            offsets = offsets.clone().data  # the copying counts as a write; `data` starts from 0 again
    setattr(offsets, _LONGEST, longest)
    return offsets


def read_with_longest(offsets: torch.Tensor, *numbers: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
    """Copies the numbers to the host, and notes the longest row with the same synchronisation."""
    *read, longest = _read(*numbers, _longest(offsets))
    return with_longest(offsets, longest), read


def _is_captured(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing()


def _read(*numbers: torch.Tensor) -> list[int]:
    if _is_captured(numbers[0]):
        raise Error(
            "checking a Ragged's rows waits for the GPU, which a CUDA graph cannot capture. "
            "Make the Ragged before the capture, or use Ragged(values, offsets, check=False)"
        )
    return torch.stack(numbers).tolist()


def offsets_of_batch(batch: torch.Tensor, rows: int | None) -> torch.Tensor:
    """From each item's row number, checked in one wait; or in a graph, given `rows`, by a device assertion."""
    rows = rows if rows is None or isinstance(rows, (int, torch.SymInt)) else operator.index(rows)
    if rows is not None and rows < 0:
        raise ValueError(f"batch_size must be zero or more, got {rows}")
    batch = batch.contiguous()
    if batch.shape[0] == 0:
        return batch.new_zeros((rows or 0) + 1)
    descents = batch[1:] < batch[:-1]
    if rows is not None and (torch.compiler.is_compiling() or _is_captured(batch)):
        is_valid = ~descents.any() & (batch[0] >= 0) & (batch[-1] < rows)
        private.assert_on_device(is_valid, "batch must be sorted, and hold numbers from 0 to below batch_size")
        return torch.searchsorted(batch, torch.arange(rows + 1, device=batch.device))
    first, last, descends = _read(batch[0], batch[-1], descents.sum())
    if descends:
        at = int(descents.nonzero()[0])
        raise ValueError(f"batch must be sorted, but {batch[at + 1]} at index {at + 1} follows {batch[at]}")
    if first < 0:
        raise ValueError(f"batch must hold numbers from 0 up, got {first}")
    if rows is not None and last >= rows:
        raise ValueError(f"batch must hold numbers below batch_size, which is {rows}; got {last}")
    rows = last + 1 if rows is None else rows
    return torch.searchsorted(batch, torch.arange(rows + 1, device=batch.device))


def _longest(offsets: torch.Tensor) -> torch.Tensor:
    return offsets.diff(prepend=offsets[:1]).max()


def checked_offsets(given: torch.Tensor, items: int) -> torch.Tensor:
    """A copy, so that what was checked is not the caller's to change."""
    offsets = given.clone(memory_format=torch.contiguous_format)
    descents = offsets[1:] < offsets[:-1]
    offsets, (first, last, descends) = read_with_longest(offsets, offsets[0], offsets[-1], descents.sum())
    if descends:
        row = int(descents.nonzero()[0])
        raise ValueError(f"offsets must ascend, but row {row} runs from {offsets[row]} to {offsets[row + 1]}")
    if (first, last) != (0, items):
        raise ValueError(f"offsets must run from 0 to {items}, the number of values, got {first} to {last}")
    return offsets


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
        private.assert_on_device((a == b).all(), message)
