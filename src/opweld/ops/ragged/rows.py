"""Launches the one kernel that the ragged operators share."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

import opweld as ow
from opweld.ops._tuning import when_asked

_THREADS = 256
# One warp takes a row of up to this length, however small the tile. It counts items, times the lanes across an item.
_LONGEST = 1024
_MOST_IN_AN_INT = 2**31 - 2**20  # with room to step past the end

_kernels = ow.Module(
    Path("rows.cu"),
    cpu_flags=["-O1"],  # emulation is for checking, and this builds in half the time
    defines={"THREADS": _THREADS, "LONGEST": _LONGEST},
)
_functions = ow.Module(cpu=Path("rows.cpp"))


class Fitted(NamedTuple):
    least_tile: int = 2048  # in the same units as _LONGEST
    most_tile: int = 65536
    more_resident: int = 0  # blocks for each multiprocessor, beyond those of `_resident`


# The keywords of every op whose host side is `over_rows`.
SETTINGS: dict[str, Any] = {
    "replay": True,
    "pure": True,
    "capturable": True,
    **when_asked(Fitted(), least_tile=(1024, 8192), most_tile=(16384, 262144), more_resident=(-1, 1)),
}


class Kind(enum.IntEnum):
    """As in rules.h."""

    SUM = 0
    MAX = 1
    SOFTMAX = 2
    SPREAD = 3
    MAX_GRADIENT = 4
    SOFTMAX_GRADIENT = 5


class _Stage(enum.IntEnum):
    """What a launch does to cut rows, as in rows.cu."""

    REDUCE = 0
    MERGE = 1
    APPLY = 2
    MERGE_AND_APPLY = 3
    UNCUT = 4


class _RowLaunches(NamedTuple):
    longest_whole: int
    """Rows are cut only if one is longer than this."""
    uncut: Callable[..., None]
    """One launch with no scratch. It is correct for any rows, but gives each row to a single block."""
    launches: list[Callable[..., None]]
    scratch: int
    """In int64s."""
    sizes: tuple[float, ...]
    """The kernel's last arguments."""


def over_rows(
    kind: Kind,
    fitted: Fitted,
    rows: ow.Ragged,
    out: torch.Tensor,
    x: torch.Tensor | None = None,
    y: torch.Tensor | None = None,
    peaks: torch.Tensor | None = None,
    given: torch.Tensor | None = None,
    mean: bool = False,
) -> torch.Tensor:
    """Fills and returns `out`. The inputs are those of rules.h; the caller has checked their shapes."""
    shape, offsets = out.shape, rows.offsets
    if 0 in shape:
        return out
    count, dtype = offsets.shape[0] - 1, rows.dtype
    if not ow.uses_cuda_source(out):
        width = math.prod(shape[1:])
        _functions["over_rows_cpu", dtype, kind](x, y, peaks, given, out, offsets, mean, count, width)
        return out
    items = rows.values.shape[0]
    plan = _plan(kind, dtype, count, items, shape, ow.device_info(out).multiprocessors, fitted)
    longest = items
    if items > plan.longest_whole:
        ow.skip_replay(unless_exporting=True)  # the launches, and so the order of a sum, depend on the row lengths
        longest = rows.longest or items
    if longest <= plan.longest_whole:
        plan.uncut(x, y, peaks, given, out, offsets, None, mean, *plan.sizes)
    else:
        scratch = offsets.new_empty(plan.scratch) if plan.scratch else None
        for launch in plan.launches:
            launch(x, y, peaks, given, out, offsets, scratch, mean, *plan.sizes)
    return out


def _resident(kind: Kind, pack: int, narrow: bool) -> int:
    """Blocks for each multiprocessor: as many as leave each thread the registers it needs."""
    if kind in (Kind.SUM, Kind.MAX, Kind.SPREAD):
        return 3 if narrow else 4
    return 2 if narrow and kind != Kind.SOFTMAX else 3


@functools.lru_cache(maxsize=256)
def _plan(
    kind: Kind, dtype: torch.dtype, rows: int, items: int, shape: torch.Size, multiprocessors: int, fitted: Fitted
) -> _RowLaunches:
    width = math.prod(shape[1:])
    narrow = width <= 4 and items + rows < _MOST_IN_AN_INT  # runs.h counts in ints
    pack = width if narrow else min(4, 16 // dtype.itemsize)
    pack = pack if width % pack == 0 else 1
    packs = width // pack
    column_bits = min(5, (packs - 1).bit_length())
    chunks = -(-packs >> column_bits)
    resident = _resident(kind, pack, narrow) + fitted.more_resident

    # Tiles that fill the GPU a whole number of times.
    steps, wave = items + rows, max(1, multiprocessors * resident // chunks)
    most = fitted.most_tile
    if (
        items << column_bits < rows * _LONGEST
    ):  # short rows balance well, and a larger tile spreads the cost of a search
        most *= 4 if kind in (Kind.SUM, Kind.MAX) else 2 if narrow else 1
    waves = -(-steps // (wave * (most >> column_bits)))
    if waves > 1 and kind in (Kind.SUM, Kind.MAX):
        waves = max(waves, 4)  # more blocks may fit than were asked for, which leaves a last wave part empty
    tile = max(-(-steps // (wave * waves)), fitted.least_tile >> column_bits)
    tile += -tile % (_THREADS // 32)
    tiles = -(-steps // tile)

    # Wide items that a lane loads at once. A softmax needs more of them to keep memory busy, if its rows are that long.
    is_long_softmax = kind == Kind.SOFTMAX and dtype == torch.float32 and items >= 8 * rows
    in_flight = 0 if narrow else 8 if pack == 1 or is_long_softmax else 4
    kernel = _kernels["over_rows", dtype, kind, pack, narrow, in_flight, resident]

    def launch(stage: _Stage, whole_rows: bool = False) -> Callable[..., None]:
        blocks = tiles * chunks * (whole_rows + (stage != _Stage.UNCUT))
        return functools.partial(kernel[blocks, _THREADS], int(stage), tiles * whole_rows)

    if kind == Kind.SPREAD:
        launches = [launch(_Stage.APPLY, whole_rows=True)]
    elif kind in (Kind.SUM, Kind.MAX):
        launches = [launch(_Stage.REDUCE, whole_rows=True), launch(_Stage.MERGE)]
    elif 4 * tiles <= tile:  # each piece can afford to merge its row's states for itself
        launches = [launch(_Stage.REDUCE), launch(_Stage.MERGE_AND_APPLY, whole_rows=True)]
    else:
        launches = [launch(_Stage.REDUCE), launch(_Stage.MERGE), launch(_Stage.APPLY, whole_rows=True)]
    # In int64s: a peak and a total for each column.
    state = width * (2 if dtype in (torch.float64, torch.int32, torch.int64) else 1)
    return _RowLaunches(
        2 * tile if items < _MOST_IN_AN_INT else -1,  # a block counts its row's items in an int
        launch(_Stage.UNCUT, whole_rows=True),
        launches,
        0 if kind == Kind.SPREAD else 2 * tiles * (1 + state),
        (rows, items, packs, column_bits, chunks, tile, tiles, rows / steps),
    )
