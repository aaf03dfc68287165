"""PyTorch Geometric's two ways to describe a batch, checked and brought to the kernels' form."""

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

_USUAL_CLOUDS = 1024


@dataclass(frozen=True)
class Division:
    """How rows are divided into clouds."""

    offsets: np.ndarray
    on_device: Tensor | None = None  # the same offsets, if the caller had them there

    @classmethod
    def of(cls, name: str, rows: Tensor, given: Tensor | None, is_ptr: bool, batch_size: int | None) -> Division:
        """From offsets, from each row's cloud, or with neither as one cloud. ``name`` begins an error."""
        if given is None:
            return cls(np.array([0, len(rows)]))
        try:
            if is_ptr:
                return cls(_checked(given.cpu().numpy(), len(rows)), given)
            if (
                given.is_cuda
                and len(given) == len(rows)
                and (found := cls._of_usual_batch(given, batch_size)) is not None
            ):
                return found
            given = ow.Ragged.from_batch(rows, given, batch_size).offsets
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        return cls(given.cpu().numpy(), given)

    @classmethod
    def _of_usual_batch(cls, batch: Tensor, batch_size: int | None) -> Division | None:
        """In one launch and one wait. None if there are many clouds, or if anything is wrong."""
        found = batch.new_zeros(_USUAL_CLOUDS + 3)
        _kernels.find_offsets[len(batch) // 256 + 1, 256](batch, len(batch), _USUAL_CLOUDS, found)
        on_host = found.cpu().numpy()
        clouds, is_unusual = on_host[-2:].tolist()
        if is_unusual or (batch_size is not None and batch_size < clouds):
            return None
        return cls(on_host[: clouds + 1], found[: clouds + 1]).padded(batch_size or clouds)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @functools.cached_property
    def is_even(self) -> bool:
        lengths = self.lengths
        return len(lengths) > 0 and bool((lengths == lengths[0]).all())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def padded(self, clouds: int) -> Division:
        """With empty clouds at the end: a batch vector cannot show those."""
        return self if len(self) == clouds else Division(np.pad(self.offsets, (0, clouds - len(self)), "edge"))

    def clouds(self, rows: Tensor, dense: bool) -> Clouds:
        """Only even divisions can be ``dense``, for which the searches choose their kernels better."""
        if dense:
            return Clouds.of(rows.unflatten(0, (len(self), -1)))
        return Clouds(rows, self.offsets_on(rows.device), len(rows), len(self))

    def offsets_on(self, device: torch.device) -> Tensor:
        return (
            torch.from_numpy(self.offsets).to(device, non_blocking=True) if self.on_device is None else self.on_device
        )


@dataclass(frozen=True)
class Sides:
    """The arguments of a search: ``x`` and ``y``, and what divides each into clouds."""

    x: Tensor
    y: Tensor
    of_x: Tensor | None
    of_y: Tensor | None
    is_ptr: bool
    batch_size: int | None = None

    def divisions(self, op: str) -> tuple[Division, Division]:
        """With as many clouds on either side."""
        kind = "ptr" if self.is_ptr else "batch"
        first = Division.of(f"{op}: {kind}_x", self.x, self.of_x, self.is_ptr, self.batch_size)
        if len(self.x) == len(self.y) and is_same(self.of_x, self.of_y):
            return first, first
        second = Division.of(f"{op}: {kind}_y", self.y, self.of_y, self.is_ptr, self.batch_size)
        clouds = max(len(first), len(second))
        if clouds > 1 and (self.of_x is None or self.of_y is None):
            raise ValueError(f"{op}: there are {clouds} clouds, so both {kind}_x and {kind}_y are needed")
        return first.padded(clouds), second.padded(clouds)


def is_same(a: Tensor | None, b: Tensor | None) -> bool:
    """Whether two contiguous arguments are one."""
    if a is None or b is None:
        return a is b
    return a.data_ptr() == b.data_ptr() and a.shape == b.shape and a.dtype == b.dtype


def _checked(offsets: np.ndarray, rows: int) -> np.ndarray:
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != rows or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"it must ascend from 0 to {rows}, the number of points; got {offsets}")
    return offsets
