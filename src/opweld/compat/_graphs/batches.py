"""Checks PyTorch Geometric's batch vectors and ``ptr`` offsets, and converts them for the kernels."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import Clouds

_kernels = ow.Module(Path("batches.cu"))

_MOST_CLOUDS_IN_ONE_LAUNCH = 1024


@dataclass(frozen=True)
class Partition:
    """How rows are divided into clouds."""

    offsets: np.ndarray
    on_device: Tensor | None = None  # the same offsets, if they are on the device already

    @classmethod
    def of(cls, name: str, rows: Tensor, given: Tensor | None, is_ptr: bool, batch_size: int | None) -> Partition:
        """``given`` is a ``ptr``, a batch vector, or None for a single cloud. Error messages begin with ``name``."""
        if given is None:
            return cls(np.array([0, len(rows)]))
        try:
            if is_ptr:
                return cls(_checked(given.cpu().numpy(), len(rows)), given)
            if (
                given.is_cuda
                and len(given) == len(rows)
                and (found := cls._in_one_launch(given, batch_size)) is not None
            ):
                return found
            given = ow.Ragged.from_batch(rows, given, batch_size).offsets
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        return cls(given.cpu().numpy(), given)

    @classmethod
    def _in_one_launch(cls, batch: Tensor, batch_size: int | None) -> Partition | None:
        """The fast path for a batch vector. None if there are too many clouds, or if the vector is invalid."""
        found = batch.new_zeros(_MOST_CLOUDS_IN_ONE_LAUNCH + 3)
        _kernels.find_offsets[len(batch) // 256 + 1, 256](batch, len(batch), _MOST_CLOUDS_IN_ONE_LAUNCH, found)
        on_host = found.cpu().numpy()
        clouds, has_failed = on_host[-2:].tolist()
        if has_failed or (batch_size is not None and batch_size < clouds):
            return None
        return cls(on_host[: clouds + 1], found[: clouds + 1]).padded(batch_size or clouds)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @functools.cached_property
    def has_equal_lengths(self) -> bool:
        lengths = self.lengths
        return len(lengths) > 0 and bool((lengths == lengths[0]).all())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def padded(self, clouds: int) -> Partition:
        """Adds empty clouds at the end, which a batch vector cannot express."""
        return self if len(self) == clouds else Partition(np.pad(self.offsets, (0, clouds - len(self)), "edge"))

    def clouds(self, rows: Tensor, dense: bool) -> Clouds:
        """``dense`` needs clouds of equal length. It lets the searches choose their kernels by the exact length."""
        if dense:
            return Clouds.of(rows.unflatten(0, (len(self), -1)))
        return Clouds(rows, self.offsets_on(rows.device), len(rows), len(self))

    def offsets_on(self, device: torch.device) -> Tensor:
        return (
            torch.from_numpy(self.offsets).to(device, non_blocking=True) if self.on_device is None else self.on_device
        )


@dataclass(frozen=True)
class SearchInputs:
    """The arguments of a search: ``x`` and ``y``, and what divides each into clouds."""

    x: Tensor
    y: Tensor
    of_x: Tensor | None
    of_y: Tensor | None
    is_ptr: bool
    batch_size: int | None = None

    def partitions(self, op: str) -> tuple[Partition, Partition]:
        """The partitions of ``x`` and ``y``, padded to the same number of clouds."""
        kind = "ptr" if self.is_ptr else "batch"
        first = Partition.of(f"{op}: {kind}_x", self.x, self.of_x, self.is_ptr, self.batch_size)
        if len(self.x) == len(self.y) and is_same_tensor(self.of_x, self.of_y):
            return first, first
        second = Partition.of(f"{op}: {kind}_y", self.y, self.of_y, self.is_ptr, self.batch_size)
        clouds = max(len(first), len(second))
        if clouds > 1 and (self.of_x is None or self.of_y is None):
            raise ValueError(f"{op}: there are {clouds} clouds, so both {kind}_x and {kind}_y are needed")
        return first.padded(clouds), second.padded(clouds)


def is_same_tensor(a: Tensor | None, b: Tensor | None) -> bool:
    """Whether two contiguous arguments are the same memory with the same shape and dtype."""
    if a is None or b is None:
        return a is b
    return a.data_ptr() == b.data_ptr() and a.shape == b.shape and a.dtype == b.dtype


def _checked(offsets: np.ndarray, rows: int) -> np.ndarray:
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != rows or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"it must ascend from 0 to {rows}, the number of points; got {offsets}")
    return offsets
