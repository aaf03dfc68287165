"""Describes dense, ragged and stacked batches in the single form that the kernels take (see ``clouds.h``)."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import torch

import opweld as ow

Batch = TypeVar("Batch", torch.Tensor, "ow.Ragged")

# The type variables of an op's points, and of its centres or queries.
POINTS = {"U": ("float32", "float64")}
POINTS_AND_QUERIES = {**POINTS, "V": POINTS["U"]}


class Clouds(NamedTuple):
    """A batch as kernel arguments: ``span_of(bounds, size, cloud)`` finds a cloud's rows in ``values``."""

    values: torch.Tensor
    bounds: torch.Tensor | None
    size: int  # rows in each cloud if dense, else in all: no cloud is longer
    clouds: int

    @classmethod
    def of(cls, batch: torch.Tensor | ow.Ragged) -> Clouds:
        """A dense ``[B, N, ...]`` tensor or a ragged batch."""
        if isinstance(batch, torch.Tensor):
            shape = batch.shape
            return cls(batch, None, shape[1], shape[0])
        return cls(batch.values, batch.offsets, batch.values.shape[0], batch.offsets.shape[0] - 1)

    @classmethod
    def stacked(cls, values: torch.Tensor, counts: torch.Tensor) -> Clouds:
        """Clouds laid end to end with an int32 count each, as OpenPCDet keeps them."""
        return cls(values, counts, values.shape[0], counts.shape[0])

    @property
    def dims(self) -> int:
        """How many coordinates a point has."""
        return self.values.shape[-1]

    @property
    def rows(self) -> int:
        """How many rows all the clouds have together."""
        return self.size * self.clouds if self.bounds is None else self.size

    @property
    def typical_size(self) -> int:
        """A cloud's length for choosing an algorithm, without waiting for the GPU.

        For a ragged batch it is the mean, raised so that no cloud is more than 64 times as long.
        """
        return self.size if self.bounds is None else -(-self.size // min(max(self.clouds, 1), 64))

    @property
    def bounds_dtype(self) -> torch.dtype:
        """The template argument of a kernel that takes all three layouts."""
        return torch.int64 if self.bounds is None else self.bounds.dtype


def as_ragged(batch: torch.Tensor) -> ow.Ragged:
    """A dense ``[B, N, ...]`` batch as ``B`` rows of ``N`` items. It never waits for the GPU."""
    offsets = torch.arange(batch.shape[0] + 1, device=batch.device) * batch.shape[1]
    return ow.Ragged(batch.flatten(0, 1), offsets, check=False)


def require_tensor(value: torch.Tensor, op: str, name: str) -> None:
    """For argument ``name`` of ``op``, where it is used before a signature checks it. TorchScript can compile this."""
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{op}: {name} must be a tensor, got {type(value).__name__}")


def floating_values(batch: Batch, op: str, name: str) -> torch.Tensor:
    """The values of argument ``name`` of ``op``, which must be a batch of a floating dtype."""
    if isinstance(batch, torch.Tensor):
        values = batch
    elif isinstance(batch, ow.Ragged):
        values = batch.values
    else:
        raise TypeError(f"{op}: {name} must be a tensor or an opweld.Ragged, got {type(batch).__name__}")
    if not values.dtype.is_floating_point:
        raise TypeError(f"{op}: {name} must have a floating dtype, got {values.dtype}")
    return values


def coordinates(batch: Batch, op: str, name: str) -> Batch:
    """Argument ``name`` of ``op`` as a search takes it: float32 or float64, with no gradient."""
    values = floating_values(batch, op, name)
    if values.dtype == torch.float32 and not values.requires_grad:
        return batch
    values = widened(values.detach())
    return values if isinstance(batch, torch.Tensor) else batch.with_values(values)


def tensor_coordinates(tensor: torch.Tensor, op: str, name: str) -> torch.Tensor:
    """As ``coordinates``, for an argument that cannot be ragged."""
    if isinstance(tensor, torch.Tensor) and tensor.dtype == torch.float32 and not tensor.requires_grad:
        return tensor
    require_tensor(tensor, op, name)
    return coordinates(tensor, op, name)


def widened(batch: Batch) -> Batch:
    """Coordinates in float32, unless they are float64."""
    return batch if batch.dtype in (torch.float32, torch.float64) else batch.to(torch.float32)


def in_common_dtype(a: Batch, b: Batch) -> tuple[Batch, Batch]:
    """Two floating batches in float64 if either is, and otherwise in float32. They keep their gradients."""
    first, second = a.dtype, b.dtype
    common = torch.float64 if torch.float64 in (first, second) else torch.float32
    return (a, b) if first == second == common else (a.to(common), b.to(common))


def all_ragged(op: str, **batches: object) -> bool:
    """Whether the named arguments of ``op`` are ragged; a mix of dense and ragged is an error."""
    ragged = dense = None
    for name, batch in batches.items():
        if isinstance(batch, ow.Ragged):
            ragged = ragged or name
        else:
            dense = dense or name
    if ragged and dense:
        raise TypeError(f"{op}: {ragged} is ragged but {dense} is not; pass both as tensors or both as opweld.Ragged")
    return ragged is not None
