"""The segments along which a field crosses a level."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._tuning import when_asked
from opweld.ops.fields import mailbox
from opweld.ops.fields.arguments import TYPES, as_floats, check_level, check_sides

_SPAN = 256  # words of 64 cells that the CPU counts together

_kernels = ow.Module(
    Path("marching_squares.cu"),
    cpu=Path("marching_squares.cpp"),
    defines={"SPAN": _SPAN, "COUNT_BITS": mailbox.COUNT_BITS},
)


class Fitted(NamedTuple):
    threads: int = 128
    counters: int = 512  # threads in a block that counts


_USUAL = Fitted()
_TUNED = when_asked(_USUAL, threads=(64, 256), counters=(256, 1024))


def marching_squares(field: torch.Tensor, level: float = 0.0) -> torch.Tensor | ow.Ragged:
    """Float32 `[E, 2, 2]`: segments of two (x, y) points where `field`, `[H, W]`, crosses `level`.

    They come in row-major order of their cells, and run anticlockwise round the inside (values >= level) if y
    points up. A saddle is decided by the cell's mean, a cell with a NaN gives nothing, and no segment has zero
    length. A batch `[B, H, W]` gives a Ragged with a row for each field. It waits for a GPU, to learn `E`.
    """
    field = as_floats("marching_squares", field, "HW", "BHW")
    return (_single if field.dim() == 2 else _batch)(field, level)


@dataclass(slots=True)
class _Passes:
    sizes: tuple[int, int, int]
    """The number of values, the height and the width."""
    scratch: int
    """In int64s."""
    count: Callable[..., None]
    emit: Callable[..., None]
    classify: Callable[..., None] | None = None
    last_count: int = 0


@functools.lru_cache(maxsize=64)
def _plan(shape: torch.Size, dtype: torch.dtype, uses_cuda: bool, threads: int, counters: int) -> _Passes:
    sizes = size, height, width = shape.numel(), shape[-2], shape[-1]
    check_sides(height, width)
    if not uses_cuda:
        words = -(-size // 64)
        return _Passes(sizes, 3 + 2 * words + words // _SPAN, _kernels["count_cpu", dtype], _kernels["emit_cpu", dtype])
    tiles = -(-size // 1024)
    chunks = -(-tiles // 32)
    warp_per_tile = -(-32 * tiles // threads), threads
    return _Passes(
        sizes,
        3 + 65 * tiles + chunks + chunks // 32,
        _kernels["count", dtype, counters][chunks, counters],
        _kernels["emit", dtype, threads][warp_per_tile],
        _kernels["classify", dtype, threads][warp_per_tile],
    )


class March:
    """Starts to count the segments of one field or a batch, into `scratch[0]`; `emit` then writes them."""

    def __init__(
        self, field: torch.Tensor, level: float, threads: int = _USUAL.threads, counters: int = _USUAL.counters
    ) -> None:
        dtype = field.dtype
        check_level(level, dtype)
        self.uses_cuda = ow.uses_cuda_source(field)
        self._plan = plan = _plan(field.shape, dtype, self.uses_cuda, threads, counters)
        self.scratch = scratch = field.new_empty(plan.scratch, dtype=torch.int64)
        self._ticket = mailbox.NO_TICKET
        size, height, width = plan.sizes
        self._arguments = arguments = (field, size, height, width, level, scratch)
        if not size:
            scratch.zero_()
        elif plan.classify:
            plan.classify(field, size, width, level, scratch)
            self._ticket = mailbox.ticket(field)
            plan.count(*arguments, *self._ticket)
        else:
            plan.count(*arguments)

    def count(self) -> int:
        """Waits for a GPU."""
        return mailbox.collect(self._ticket, self.scratch)

    def emit(
        self,
        room: int,
        segments: torch.Tensor | None = None,
        ids: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
    ) -> None:
        """Fills the tensors that are given: up to `room` segments, their ids (see cells.h), and each field's offset."""
        if room:
            self._plan.emit(*self._arguments, room, segments, ids, offsets)
        elif offsets is not None:
            offsets.zero_()

    def segments(self, offsets: torch.Tensor | None = None) -> torch.Tensor:
        """A GPU would idle while the host waits for the count and allocates. Fields of one shape tend to be alike, so
        this first emits into a little more room than the last one needed, and emits again only if that did not fit."""

        def emitted(room: int) -> torch.Tensor:
            segments = self.scratch.new_empty(room, 2, 2, dtype=torch.float32)
            self.emit(room, segments, None, offsets)
            return segments

        room = self._plan.last_count * 9 // 8
        early = emitted(room) if room and self.uses_cuda else None
        count = self._plan.last_count = self.count()
        if early is not None and 3 * room <= 4 * count <= 4 * room:
            return early.resize_(count, 2, 2)
        del early
        return emitted(count)


@ow.op(
    "opweld::marching_squares(T[H, W] field, float level) -> float32[?E, 2, 2] segments",
    types=TYPES,
    backward=lambda field, level, grad_segments: {"field": field_gradient(field, level, grad_segments)},
    pure=True,
    **_TUNED,
)
def _single(field: torch.Tensor, level: float, threads: int, counters: int) -> torch.Tensor:
    return March(field, level, threads, counters).segments()


@ow.op(
    "opweld::marching_squares_batch(T[B, H, W] field, float level) -> float32[B, *?E, 2, 2] segments",
    types=TYPES,
    backward=lambda field, level, grad_segments: {"field": field_gradient(field, level, grad_segments.values)},
    pure=True,
    **_TUNED,
)
def _batch(field: torch.Tensor, level: float, B: int, threads: int, counters: int) -> ow.Ragged:
    march = March(field, level, threads, counters)
    offsets = march.scratch.new_empty(B + 1)
    return ow.Ragged(march.segments(offsets), offsets, check=False)


@ow.op(
    "opweld::marching_squares_backward(T[..., H, W] field, float level, float32[E, 2, 2] grad) -> T[..., H, W] out",
    types=TYPES,
    pure=True,
    capturable=True,
    **_TUNED,
)
def field_gradient(
    field: torch.Tensor, level: float, grad: torch.Tensor, E: int, W: int, threads: int, counters: int
) -> torch.Tensor:
    """`grad` may have more rows than there are segments. The segments are found again, so only the field is saved."""
    march = March(field, level, threads, counters)
    ids = march.scratch.new_empty(E)
    march.emit(E, ids=ids)
    out = torch.zeros_like(field)
    arguments = (field, W, level, ids, march.scratch, E, grad, out)
    if march.uses_cuda:
        _kernels["gradient", field.dtype][-(-4 * E // threads), threads](*arguments)
    else:
        _kernels["gradient_cpu", field.dtype](*arguments)
    return out
