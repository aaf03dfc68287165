"""The mesh on which a 3-D field crosses a level."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._tuning import when_asked
from opweld.ops.fields import cube_cases, mailbox
from opweld.ops.fields.arguments import TYPES, as_floats, check_level, check_sides

_CHUNK = 256  # words of 64 points that are counted together
_MOST_VERTICES = 2**31 - 1

_kernels = ow.Module(Path("marching_cubes.cu"), cpu=Path("marching_cubes.cpp"), defines={"CHUNK": _CHUNK})


class Fitted(NamedTuple):
    threads: int = 128
    warps: int = 16384  # a small field is divided among about this many
    counters: int = 4096  # blocks that count


_TUNED = when_asked(Fitted(), threads=(64, 256), warps=(4096, 65536), counters=(1024,))


def marching_cubes(
    field: torch.Tensor, level: float = 0.0
) -> tuple[torch.Tensor, torch.Tensor] | tuple[ow.Ragged, ow.Ragged]:
    """The surface where `field`, `[D, H, W]`, crosses `level`: float32 `[V, 3]` vertices (x, y, z), and int32
    `[F, 3]` faces.

    Vertices are shared, and the mesh is closed except at the grid's border. Normals point out of the inside: values
    >= level, which a NaN is not. A batch `[B, D, H, W]` gives two Raggeds with a row for each field, whose faces
    count from that field's first vertex. It waits for a GPU, to learn `V` and `F`.
    """
    field = as_floats("marching_cubes", field, "DHW", "BDHW")
    return (_single if field.dim() == 3 else _batch)(field, level)


@functools.cache
def _table(device: torch.device) -> torch.Tensor:
    return torch.tensor(cube_cases.table(), dtype=torch.int16, device=device)


@dataclass(frozen=True, slots=True)
class _Passes:
    grid: tuple[int, ...]
    """The first fields of `Grid` in cubes.h. A launch takes numbers much faster than a struct."""
    scratch: int
    """In int64s."""
    count: Callable[..., None]
    find_offsets: Callable[..., None]
    emit: Callable[..., None]
    gradient: Callable[..., None]
    classify: Callable[..., None] | None = None
    span: tuple[int, ...] = ()
    """On a GPU, the number of words that a warp owns. It is the last argument of `emit` and `gradient`."""


@functools.lru_cache(maxsize=64)
def _plan(
    shape: torch.Size, dtype: torch.dtype, uses_cuda: bool, threads: int, warps: int, counters: int
) -> _Passes | None:
    """None if there are no cells."""
    size, sides = shape.numel(), shape[-3:]
    check_sides(*sides)
    if not size or 1 in sides:
        return None
    if sides[1] * sides[2] > 2**30 or size > 2**36:
        raise ValueError(f"marching_cubes takes up to 2^30 values a slice and 2^36 in all, got {list(shape)}")
    words = (size + 32) // 2048 * 32 + 32
    chunks = -(-words // _CHUNK)
    scratch = 6 + 7 * words + 2 * chunks
    if not uses_cuda:
        count, emit, gradient = (_kernels[f"{name}_cpu", dtype] for name in ("count", "emit", "gradient"))
        return _Passes((size, *sides), scratch, count, _kernels.find_offsets_cpu, emit, gradient)
    span = min(1 << (words // warps).bit_length(), 32)
    warp_per_span = -(-32 * words // span // threads), threads
    return _Passes(
        (size, *sides, *((2**64 - 1) // side for side in sides)),
        scratch,
        _kernels.count[min(chunks, counters), _CHUNK],
        _kernels.find_offsets[shape[:-3].numel() // threads + 1, threads],
        _kernels["emit", dtype, threads][warp_per_span],
        _kernels["gradient", dtype, threads][warp_per_span],
        _kernels["classify", dtype, threads][-(-2 * words // threads), threads],
        (span,),
    )


def _planned(field: torch.Tensor, level: float, *fitted: int) -> _Passes | None:
    check_level(level, field.dtype)
    return _plan(field.shape, field.dtype, ow.uses_cuda_source(field), *fitted)


def _counted(field: torch.Tensor, level: float, plan: _Passes, *tickets: tuple[int, int]) -> torch.Tensor:
    """The `Index` of cubes.h. A GPU sends the numbers of vertices and faces through the two tickets."""
    index = field.new_empty(plan.scratch, dtype=torch.int64)
    if plan.classify:
        plan.classify(field, level, plan.grid[0], index)
        plan.count(*plan.grid, index, *tickets[0], *tickets[1])
    else:
        plan.count(field, level, *plan.grid, index)
    return index


def _mesh(field: torch.Tensor, level: float, plan: _Passes | None, *offsets: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """For a batch it also fills `offsets`, those of the vertices and of the faces."""
    if not plan:
        for each in offsets:
            each.zero_()
        return field.new_empty((0, 3), dtype=torch.float32), field.new_empty((0, 3), dtype=torch.int32)
    tickets = mailbox.ticket(field), mailbox.ticket(field)
    index = _counted(field, level, plan, *tickets)
    if offsets:
        plan.find_offsets(*plan.grid, index, len(field), *offsets)
    arguments = (field, level, *plan.grid, index, _table(field.device), offsets[0] if offsets else None)
    V, F = mailbox.collect(tickets[0], index, 0), mailbox.collect(tickets[1], index, 1)
    if V > _MOST_VERTICES:
        raise ValueError(
            f"marching_cubes: the surface has {V} vertices, but int32 faces can number only {_MOST_VERTICES}. "
            "Pass the field, or the batch, in parts"
        )
    vertices, faces = field.new_empty((V, 3), dtype=torch.float32), field.new_empty((F, 3), dtype=torch.int32)
    if V:
        plan.emit(*arguments, vertices, faces, *plan.span)
    return vertices, faces


@ow.op(
    "opweld::marching_cubes(T[D, H, W] field, float level) -> (float32[?V, 3] vertices, int32[?F, 3] faces)",
    types=TYPES,
    backward=lambda field, level, grad_vertices: {"field": _field_gradient(field, level, grad_vertices)},
    pure=True,
    **_TUNED,
)
def _single(field: torch.Tensor, level: float, threads: int, warps: int, counters: int) -> tuple[torch.Tensor, ...]:
    return _mesh(field, level, _planned(field, level, threads, warps, counters))


@ow.op(
    "opweld::marching_cubes_batch(T[B, D, H, W] field, float level)"
    " -> (float32[B, *?V, 3] vertices, int32[B, *?F, 3] faces)",
    types=TYPES,
    backward=lambda field, level, grad_vertices: {"field": _field_gradient(field, level, grad_vertices.values)},
    pure=True,
    **_TUNED,
)
def _batch(field: torch.Tensor, level: float, B: int, threads: int, warps: int, counters: int) -> tuple[ow.Ragged, ...]:
    offsets = [field.new_empty(B + 1, dtype=torch.int64) for _ in range(2)]
    mesh = _mesh(field, level, _planned(field, level, threads, warps, counters), *offsets)
    return tuple(ow.Ragged(values, rows, check=False) for values, rows in zip(mesh, offsets, strict=True))


@ow.op(
    "opweld::marching_cubes_backward(T[..., D, H, W] field, float level, float32[V, 3] grad) -> T[..., D, H, W] out",
    types=TYPES,
    pure=True,
    capturable=True,
    **_TUNED,
)
def _field_gradient(
    field: torch.Tensor, level: float, grad: torch.Tensor, V: int, threads: int, warps: int, counters: int
) -> torch.Tensor:
    """The vertices are numbered again, so only the field is saved."""
    plan = _planned(field, level, threads, warps, counters)
    if not (plan and V):
        return torch.zeros_like(field)
    index = _counted(field, level, plan, mailbox.NO_TICKET, mailbox.NO_TICKET)
    out = torch.empty_like(field)
    plan.gradient(field, level, *plan.grid, index, grad, V, out, *plan.span)
    return out
