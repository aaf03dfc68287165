"""Rows of differing lengths, held as one tensor of values and one of offsets."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch

from opweld.pytorch import private
from opweld.pytorch.ragged.offsets import (
    as_tensor,
    checked_offsets,
    integers,
    longest_row,
    offsets_of,
    offsets_of_batch,
    read_with_longest,
    with_longest,
)
from opweld.signature.dtypes import can_hold, dtype_name

_SHOWN = 6


class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`; a signature spells it `float32[B, *N, ...]`.

    The offsets are checked here, once, which waits for a GPU; ops then trust them, so keep them valid.
    `check=False` is for offsets that a kernel has just made: they are neither read nor copied.
    """

    __module__ = "opweld"  # as saved files name it
    values: torch.Tensor
    offsets: torch.Tensor

    def __init__(self, values: torch.Tensor, offsets: torch.Tensor | Sequence[int], *, check: bool = True) -> None:
        _check_values(values)
        offsets = integers(offsets, "offsets", values.device)
        if not offsets.shape[0]:
            raise ValueError("offsets must hold one number more than there are rows, got none")
        self.values, self.offsets = values, checked_offsets(offsets, len(values)) if check else offsets

    @staticmethod
    def from_list(
        rows: Iterable[Any], dtype: torch.dtype | None = None, device: torch.device | str | None = None
    ) -> Ragged:
        """From lists, arrays or tensors, one a row. Gradients flow back to rows that are tensors.

        Rows of different dtypes are promoted as torch does, but to float64 where that would round an integer.
        """
        rows = list(rows)
        for i, row in enumerate(rows):
            if not hasattr(row, "__len__") or getattr(row, "ndim", 1) == 0 or isinstance(row, str | Mapping):
                raise TypeError(f"row {i} must be a list, an array or a tensor of items, got {row!r}")
        try:
            if any(hasattr(row, "shape") for row in rows):
                # An empty list says nothing about dtype or item shape, so it does not take part.
                filled = [row for row in rows if len(row)]
                parts = [as_tensor(row, dtype, device) for row in filled]
                if len({part.dtype for part in parts}) > 1:  # again from the rows, for a list's floats are doubles
                    dtype = _common_dtype(parts)
                    parts = [as_tensor(row, dtype, device) for row in filled]
                values = torch.cat(parts or [torch.as_tensor(row) for row in rows if hasattr(row, "shape")])
            else:
                values = torch.tensor([item for row in rows for item in row], dtype=dtype, device=device)
        except (RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"the rows must hold numbers, in items of one shape, on one device: {error}") from None
        return Ragged.from_counts(values.to(dtype=dtype, device=device), [len(row) for row in rows])

    @staticmethod
    def from_counts(values: torch.Tensor, counts: torch.Tensor | Sequence[int]) -> Ragged:
        """The first `counts[0]` values are the first row, and so on."""
        _check_values(values)
        counts = integers(counts, "counts", values.device)
        offsets = offsets_of(counts)
        is_outside = (counts < 0) | (counts > len(values))
        offsets, (outside, total) = read_with_longest(offsets, is_outside.sum(), offsets[-1])
        if outside or total != len(values):
            got = f"a count of {int(counts.min())}" if counts.min() < 0 else f"a sum of {total}"
            raise ValueError(f"counts must be from 0 up and add up to {len(values)}, the number of values; got {got}")
        return unchecked(values, offsets)

    @staticmethod
    def from_batch(values: torch.Tensor, batch: torch.Tensor | Sequence[int], batch_size: int | None = None) -> Ragged:
        """Value `i` is in row `batch[i]`, as in PyTorch Geometric. `batch` is sorted, and may skip rows.

        There are `batch_size` rows; by default, up to the last that has a value.
        """
        _check_values(values)
        batch = integers(batch, "batch", values.device)
        if batch.shape[0] != values.shape[0]:
            raise ValueError(f"batch must have a number for each of {values.shape[0]} values, got {batch.shape[0]}")
        return unchecked(values, offsets_of_batch(batch, batch_size))

    @staticmethod
    def from_padded(
        x: torch.Tensor, pad: float | None = None, lengths: torch.Tensor | Sequence[int] | None = None
    ) -> Ragged:
        """From `[B, L, ...]`, keeping `lengths[i]` items of row `i`, or all before its trailing `pad` items."""
        if not isinstance(x, torch.Tensor):
            raise TypeError(f"from_padded takes a tensor, got {type(x).__name__}")
        if x.dim() < 2:
            raise ValueError(f"a padded tensor has rows and items, [B, L, ...]; got {x.shape}")
        if (pad is None) == (lengths is None):
            raise ValueError("from_padded takes either pad= or lengths=")
        rows, width = x.shape[:2]
        if lengths is None:
            # The pad as the tensor would hold it: 0.1 in float16, and never -1 wrapped round to 255.
            same = x.isnan() if pad != pad else x == _pad_item(x, pad)
            kept = ~same.unsqueeze(-1).flatten(2).all(2)
            lengths = (kept.flip(1).cumsum(1) > 0).sum(1)
        lengths = integers(lengths, "lengths", x.device)
        offsets, (outside,) = read_with_longest(offsets_of(lengths), ((lengths < 0) | (lengths > width)).sum())
        if len(lengths) != rows or outside:
            raise ValueError(f"lengths must be {rows} numbers from 0 to {width}, got {lengths}")
        return unchecked(x[torch.arange(width, device=x.device) < lengths[:, None]], offsets)

    @staticmethod
    def from_nested(nested: Any) -> Ragged:
        """From a `torch.nested` tensor. A contiguous jagged one shares its values; others are copied."""
        if not getattr(nested, "is_nested", False):
            raise TypeError(f"from_nested takes a torch.nested tensor, got {type(nested).__name__}")
        if nested.layout == torch.jagged and isinstance(nested.shape[1], int):
            raise ValueError(f"the ragged dimension must come second, got shape {tuple(nested.shape)}")
        if nested.layout == torch.jagged and nested.lengths() is None:
            return Ragged(nested.values(), nested.offsets())
        return Ragged.from_list(nested.unbind())

    @staticmethod
    def cat(parts: Iterable[Ragged]) -> Ragged:
        """The rows of all the parts, in order."""
        parts = list(parts)
        if not parts or not all(isinstance(part, Ragged) for part in parts):
            raise ValueError("Ragged.cat takes one Ragged or more")
        if len(kinds := {(tuple(p.values.shape[1:]), p.dtype, p.device) for p in parts}) > 1:
            raise ValueError(f"the parts must agree in item shape, dtype and device, got {sorted(kinds, key=str)}")
        return unchecked(torch.cat([p.values for p in parts]), offsets_of(torch.cat([p.lengths for p in parts])))

    def with_values(self, values: torch.Tensor) -> Ragged:
        """The same rows over other values. It never waits for a GPU."""
        _check_values(values)
        if values.shape[0] != self.values.shape[0] or values.device != self.device:
            raise ValueError(
                f"these rows hold {self.values.shape[0]} items on {self.device}, "
                f"got {values.shape[0]} on {values.device}"
            )
        return unchecked(values, self.offsets)

    @property
    def lengths(self) -> torch.Tensor:
        return self.offsets.diff()

    @property
    def longest(self) -> int | None:
        """The longest row's length, if it was seen when the offsets were checked; else None. It never waits.

        On a GPU it is None too once the offsets have been written to. A CUDA graph replays without asking again,
        so let it choose among launches that are all correct, and decide nothing else.
        """
        return longest_row(self.offsets)

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def to(self, *args: Any, **kwargs: Any) -> Ragged:
        """As `torch.Tensor.to`; a dtype applies to the values alone."""
        values = self.values.to(*args, **kwargs)
        offsets = self.offsets.to(values.device)
        return unchecked(values, offsets if offsets is self.offsets else with_longest(offsets, self.longest))

    def cpu(self) -> Ragged:
        return self.to("cpu")

    def cuda(self) -> Ragged:
        return self.to("cuda")

    def pin_memory(self) -> Ragged:
        """What a DataLoader with `pin_memory=True` calls."""
        return unchecked(self.values.pin_memory(), with_longest(self.offsets.pin_memory(), self.longest))

    def tolist(self) -> list[list[Any]]:
        items = self.values.tolist()
        return [items[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def to_padded(self, pad: float = 0) -> torch.Tensor:
        """`[B, longest row, ...]`, with `pad` after each row's end."""
        lengths = self.lengths
        kept = torch.arange(int(lengths.max()) if len(self) else 0, device=self.device) < lengths[:, None]
        padded = _pad_item(self.values, pad).expand(*kept.shape, *self.values.shape[1:])
        return padded.index_put((kept,), self.values)

    def to_nested(self) -> torch.Tensor:
        """A jagged `torch.nested` tensor over the same memory."""
        return torch.nested.nested_tensor_from_jagged(self.values, self.offsets)

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __getitem__(self, index: Any) -> Any:
        """An int gives that row's tensor; a slice, indices or a mask give a `Ragged`; `[i, j]` indexes a row."""
        if isinstance(index, tuple) and index:
            return self[_row_number(index[0])][index[1:]]
        if isinstance(index, slice) and index.step in (None, 1):
            rows = range(len(self))[index]
            offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
            return unchecked(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])
        if isinstance(index, slice):
            index = list(range(len(self))[index])
        if isinstance(index, list) or getattr(index, "ndim", 0) == 1:
            return self._select(torch.arange(len(self))[index.cpu() if torch.is_tensor(index) else index])
        if not -len(self) <= (row := _row_number(index)) < len(self):
            raise IndexError(f"row {row} is out of range for {len(self)} rows")
        start, stop = self.offsets[row % len(self) :][:2].tolist()
        return self.values[start:stop]

    def _select(self, rows: torch.Tensor) -> Ragged:
        rows = rows.to(self.device)
        lengths = self.lengths[rows]
        offsets = offsets_of(lengths)
        shifts = (self.offsets[rows] - offsets[:-1]).repeat_interleave(lengths)
        return unchecked(self.values[torch.arange(len(shifts), device=self.device) + shifts], offsets)

    def __repr__(self) -> str:
        summary = f"rows={len(self)}, items={self.values.shape[0]}, dtype={self.dtype}"
        summary += f", device='{self.device}'" if self.device.type != "cpu" else ""
        if type(self.offsets) is not torch.Tensor or self.offsets.is_meta:
            return f"Ragged({summary})"
        rows = [_short(row) for row in self[:_SHOWN]] + (["..."] if len(self) > _SHOWN else [])
        return f"Ragged([{', '.join(rows)}], {summary})"


def unchecked(values: torch.Tensor, offsets: torch.Tensor) -> Ragged:
    """For offsets that are known to be valid."""
    ragged = object.__new__(Ragged)
    ragged.values, ragged.offsets = values, offsets
    return ragged


def _common_dtype(parts: list[torch.Tensor]) -> torch.dtype:
    dtype = functools.reduce(torch.promote_types, (part.dtype for part in parts))
    whole = (part for part in parts if not (part.is_floating_point() or part.is_complex()))
    if dtype.is_floating_point and not all(torch.equal(part.to(dtype).double(), part.double()) for part in whole):
        return torch.float64
    return dtype


def _row_number(index: Any) -> int:
    if not isinstance(index, bool):
        with contextlib.suppress(TypeError):
            return operator.index(index)
    raise TypeError(
        f"a Ragged is indexed by a row's number, [row, item], a slice of rows, indices or a mask; got {index!r} "
        "for the row. To index across rows, use to_padded()"
    )


def _check_values(values: object) -> None:
    if not isinstance(values, torch.Tensor):
        raise TypeError(f"values must be a tensor, got {type(values).__name__}")
    if values.dim() == 0:
        raise ValueError("values must have a dimension of items, got a tensor of none")


def _pad_item(like: torch.Tensor, pad: Any) -> torch.Tensor:
    if pad is None or isinstance(pad, str) or not can_hold(dtype_name(like.dtype), pad):
        raise ValueError(f"{like.dtype} cannot hold the pad value {pad!r}")
    return like.new_full((), pad)


def _short(item: torch.Tensor) -> str:
    if item.dim() == 0:
        return f"{item.item():.4g}" if item.is_floating_point() else str(item.item())
    return f"[{', '.join([_short(part) for part in item[:_SHOWN]] + (['...'] if len(item) > _SHOWN else []))}]"


# So that torch.export and torch.func see through it.
private.register_pytree(
    Ragged,
    lambda ragged: ([ragged.values, ragged.offsets], None),
    lambda leaves, _: unchecked(*leaves),
    serialized_type_name="opweld.Ragged",
    flatten_with_keys_fn=lambda ragged: (
        [(private.PytreeAttribute(name), getattr(ragged, name)) for name in ("values", "offsets")],
        None,
    ),
)
torch.serialization.add_safe_globals([Ragged])
