"""The segments along which a field crosses a level."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, NamedTuple

import torch

import opweld as ow
from opweld.ops.fields import mailbox

THREADS = 256
_SPAN = 256  # words of 64 cells that the CPU counts together
TYPES = {"T": ("float32", "float64")}
_LONGEST_SIDE = 2**24  # float32 holds every coordinate up to this
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in (torch.float32, torch.float64)}

_kernels = ow.Module(
    Path("marching_squares.cu"),
    cpu=Path("marching_squares.cpp"),
    defines={"THREADS": THREADS, "SPAN": _SPAN, "COUNT_BITS": mailbox.COUNT_BITS},
)


def marching_squares(field: torch.Tensor, level: float = 0.0) -> torch.Tensor | ow.Ragged:
    """Float32 `[E, 2, 2]`: segments of two (x, y) points where `field`, `[H, W]`, crosses `level`.

    They come in row-major order of their cells, and run anticlockwise round the inside (values >= level) if y
    points up. A saddle is decided by the cell's mean, a cell with a NaN gives nothing, and no segment has zero
    length. A batch `[B, H, W]` gives a Ragged with a row for each field. It waits for a GPU, to learn `E`.
    """
    field = as_floats("marching_squares", field, (2, 3))
    return (_single if field.dim() == 2 else _batch)(field, level)


def as_floats(op: str, field: torch.Tensor, ranks: tuple[int, ...]) -> torch.Tensor:
    """The field in the narrower of float32 and float64 that holds its values."""
    if not isinstance(field, torch.Tensor):
        raise TypeError(f"{op}: argument 'field' must be a tensor, got {type(field).__name__}")
    if field.dim() not in ranks:
        shapes = " or ".join({2: "[H, W]", 3: "[B, H, W]"}[rank] for rank in ranks)
        raise ValueError(f"{op}: argument 'field' must have shape {shapes}, got {list(field.shape)}")
    if field.dtype in _LARGEST or field.is_complex():
        return field
    return field.float() if field.dtype.itemsize <= 2 else field.double()


class _Plan(NamedTuple):
    size: int
    height: int
    width: int
    scratch: int
    """In int64s."""
    classify: Any
    """None on the CPU."""
    count: Any
    emit: Any


@functools.lru_cache(maxsize=64)
def _plan(shape: torch.Size, dtype: torch.dtype, uses_cuda: bool) -> _Plan:
    size, (height, width) = shape.numel(), shape[-2:]
    if max(height, width) > _LONGEST_SIDE:
        raise ValueError(f"a field to contour has sides of at most {_LONGEST_SIDE}, got {height} x {width}")
    if not uses_cuda:
        words = -(-size // 64)
        scratch = 3 + 2 * words + words // _SPAN
        return _Plan(size, height, width, scratch, None, _kernels["count_cpu", dtype], _kernels["emit_cpu", dtype])
    sheets = -(-size // 1024)
    books = -(-sheets // 32)
    warp_a_sheet = -(-32 * sheets // THREADS), THREADS
    return _Plan(
        size,
        height,
        width,
        3 + 65 * sheets + books + books // 32,
        _kernels["classify", dtype][warp_a_sheet],
        _kernels["count", dtype][books, 1024],
        _kernels["emit", dtype][warp_a_sheet],
    )


class March:
    """Starts to count the segments of one field or a batch; `emit` then writes them."""

    def __init__(self, field: torch.Tensor, level: float) -> None:
        dtype = field.dtype
        if not abs(level) <= _LARGEST[dtype]:
            raise ValueError(f"the level of a contour must be finite in {dtype}, got {level}")
        self.uses_cuda = ow.uses_cuda_source(field)
        size, height, width, scratch_size, classify, count, self._emit = _plan(field.shape, dtype, self.uses_cuda)
        self.scratch = scratch = field.new_empty(scratch_size, dtype=torch.int64)
        """Its first number is the count."""
        self._arguments = arguments = (field, size, height, width, level, scratch)
        self._ticket = mailbox.NO_TICKET
        if not size:
            scratch.zero_()
        elif classify:
            classify(field, size, width, level, scratch)
            self._ticket = mailbox.ticket(field)
            count(*arguments, *self._ticket)
        else:
            count(*arguments)

    def count(self) -> int:
        """Waits for a GPU."""
        return mailbox.collect(self._ticket, self.scratch)

    def emit(
        self,
        room: int,
        segments: torch.Tensor | None = None,
        names: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
    ) -> None:
        """Fills what it is given: up to `room` segments, their names (see cells.h), and where each field's begin."""
        if room:
            self._emit(*self._arguments, room, segments, names, offsets)
        elif offsets is not None:
            offsets.zero_()


@ow.op(
    "opweld::marching_squares(T[H, W] field, float level) -> float32[?E, 2, 2] segments",
    types=TYPES,
    backward=lambda field, level, grad_segments: {"field": pull_back(field, level, grad_segments)},
)
def _single(field: torch.Tensor, level: float) -> torch.Tensor:
    march = March(field, level)
    count = march.count()
    segments = field.new_empty(count, 2, 2, dtype=torch.float32)
    march.emit(count, segments)
    return segments


@ow.op(
    "opweld::marching_squares_batch(T[B, H, W] field, float level) -> float32[B, *?E, 2, 2] segments",
    types=TYPES,
    backward=lambda field, level, grad_segments: {"field": pull_back(field, level, grad_segments.values)},
)
def _batch(field: torch.Tensor, level: float, B: int) -> ow.Ragged:
    march = March(field, level)
    offsets = march.scratch.new_empty(B + 1)
    count = march.count()
    segments = field.new_empty((count, 2, 2), dtype=torch.float32)
    march.emit(count, segments, offsets=offsets)
    return ow.Ragged(segments, offsets, check=False)


@ow.op(
    "opweld::marching_squares_backward(T[..., H, W] field, float level, float32[E, 2, 2] grad) -> T[..., H, W] out",
    types=TYPES,
)
def pull_back(field: torch.Tensor, level: float, grad: torch.Tensor, E: int, W: int) -> torch.Tensor:
    """`grad` may run on past the last segment. Finding the segments again is cheaper than a result of zeros."""
    march = March(field, level)
    names = march.scratch.new_empty(E)
    march.emit(E, names=names)
    out = torch.zeros_like(field)
    arguments = (field, W, level, names, march.scratch, E, grad, out)
    if march.uses_cuda:
        _kernels["pull_back", field.dtype][-(-4 * E // THREADS), THREADS](*arguments)
    else:
        _kernels["pull_back_cpu", field.dtype](*arguments)
    return out
