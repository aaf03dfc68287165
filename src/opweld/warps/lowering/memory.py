"""Reads and writes: with plain vector instructions where the addresses allow, and otherwise lane by lane.

A lane's consecutive elements are its row, and `rows` is all of them in lane order. A column is one element of every
lane.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.ir import Instruction, Rows, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering import addresses
from opweld.warps.lowering.addresses import Pattern
from opweld.warps.lowering.code import Writer, constants, i32, parts_of, vector
from opweld.warps.lowering.lane_loops import picked, spilled
from opweld.warps.lowering.warp import Parts, Warp

MARGIN = 16384
"""How many bytes before or after a shared or a local array can be read safely."""
PADDING = 256
"""The gap between two such arrays, in bytes."""

_LONGEST_SPAN = 64
_CACHE_LINE = 64


class _Chunks(NamedTuple):
    """An access is split into groups of `lanes` lanes, each of which takes one vector instruction."""

    lanes: int
    kind: str
    """`dense` if their rows follow one another, `same` if they have one address, and `span` if they lie close.

    If they are `spread`, each takes a scalar instruction, which is still quicker than finding its address in a vector.
    """


def _chunks(warp: Warp, pattern: Pattern, rows: Rows, is_read: bool) -> _Chunks | None:
    size = ir.bytes_of(rows.element)
    for lanes in (count for count in (32, 16, 8, 4, 2, 1) if count <= pattern.run):
        steps = {pattern.offsets[i] - pattern.offsets[i - 1] for i in range(LANES) if i % lanes}
        if steps <= {rows.bytes} and (lanes >= 4 or lanes * rows.bytes >= 16 or rows.length > 1):
            return _Chunks(lanes, "dense")
        if steps == {0} and is_read and lanes >= 4 and rows.length == 1:
            return _Chunks(lanes, "same")
        if is_read and lanes == 8 and not any(offset % size for offset in pattern.offsets):
            wide = min(pattern.run, 16)
            parts = [pattern.offsets[start : start + wide] for start in range(0, LANES, wide)]
            if all(max(part) - min(part) + rows.bytes <= _LONGEST_SPAN * size for part in parts):
                return _Chunks(wide, "span")
    is_worth_the_code = is_read or (rows.is_local and warp.is_full)
    return _Chunks(8, "spread") if rows.length == 1 and is_worth_the_code and not warp.target.has_masks else None


def load(warp: Warp, each: Instruction) -> None:
    """A load that has one address for each run."""
    pointers = warp.if_active(warp.leaders(each.operands[0], warp.shape(each.value).run), _dummy_address(warp))
    warp.define(each.value, "leaders", [load_once(warp.code, each, pointer) for pointer in pointers])


def load_once(code: Writer, each: Instruction, pointer: Value) -> Value:
    access = each.detail
    kind = f"{'atomic ' if access.ordering else ''}{'volatile ' if access.is_volatile else ''}{each.type}"
    alignment = access.alignment if access.ordering else 1
    return code.let(each.type, f"load {kind}, {pointer} {access.ordering}, align {alignment}")


def read(warp: Warp, each: Instruction) -> None:
    rows, pattern = each.detail, addresses.expected(warp, each)
    with _ordered(warp, rows):
        if not pattern or not (chunks := _chunks(warp, pattern, rows, is_read=True)):
            return warp.define(each.value, "rows", _gather(warp, each))
        pointers, tests = addresses.leaders(warp, each, pattern)
        is_safe = rows.is_local and max(pattern.offsets) - min(pattern.offsets) + rows.bytes <= MARGIN
        is_masked = not warp.is_full and not is_safe and _can_mask(warp, rows, chunks)
        if is_safe or (chunks.kind == "same" and chunks.lanes == pattern.run):
            pointers = warp.if_active(pointers, _dummy_address(warp))
        elif not is_masked:
            tests += _if_full(warp)

        def quick() -> Parts:
            starts = range(0, LANES, chunks.lanes)
            pieces = [
                _read_chunk(warp, rows, pattern, chunks, pointers[at // pattern.run], at, is_masked) for at in starts
            ]
            return [warp.code.concatenated(pieces)]

        is_rare = not any(warp.shape(operand).is_varying for operand in each.operands[:3])
        slow = functools.partial(_gather, warp, each, is_rare)
        return warp.define(each.value, "rows", warp.either(_all(warp, tests), quick, slow))


def _read_chunk(
    warp: Warp, rows: Rows, pattern: Pattern, chunks: _Chunks, leader: Value, start: int, is_masked: bool
) -> Value:
    code, size = warp.code, ir.bytes_of(rows.element)
    offsets = pattern.offsets[start : start + chunks.lanes]
    if chunks.kind == "spread":
        return code.of_elements([code.load(rows.element, code.moved(leader, offset)) for offset in offsets])
    pointer = code.moved(leader, min(offsets))
    if chunks.kind == "same":
        return code.splat(code.load(rows.element, pointer), chunks.lanes)
    type = vector(rows.element, (max(offsets) - min(offsets) + rows.bytes) // size)
    if chunks.kind == "dense" and not rows.is_local and warp.plan.layout.block[1] > 1:
        _fetch_ahead(warp, pointer, chunks.lanes * rows.bytes)
    if is_masked:
        active = code.piece(warp.active(), start, chunks.lanes)
        arguments = pointer, i32(1), active, Value(type, "zeroinitializer")
        return code.intrinsic("masked.load", type, *arguments, overloads=(type, "ptr"))
    elements = ((offset - min(offsets)) // size + i for offset in offsets for i in range(rows.length))
    return code.shuffle(code.load(type, pointer), elements)


def _fetch_ahead(warp: Warp, pointer: Value, size: int) -> None:
    """Prefetches the next block's part of the row. A tile has too many rows for the CPU's own prefetcher."""
    for offset in range(size, 2 * size - _CACHE_LINE + 1, _CACHE_LINE):
        warp.code.intrinsic(
            "prefetch", "void", warp.code.moved(pointer, offset), i32(0), i32(2), i32(1), overloads=("ptr",)
        )


def part(warp: Warp, each: Instruction) -> None:
    if columns := warp.held(each.operands[0], "columns"):
        return warp.define(each.value, "vector", [columns[each.detail]])
    (rows,) = warp.held(each.operands[0], "rows") or []
    total = parts_of(rows.type)[0]
    warp.define(each.value, f"column {each.detail} of {total // LANES}", [rows])
    return warp.define(each.value, "vector", [warp.code.shuffle(rows, range(each.detail, total, total // LANES))])


def write(warp: Warp, each: Instruction) -> None:
    rows, pattern = each.detail, addresses.expected(warp, each)
    code = warp.code
    with _ordered(warp, rows):
        if pattern and pattern.run == LANES and not any(pattern.offsets) and each.operands[2].number == 0:
            return _write_once(warp, each, addresses.leaders(warp, each, pattern)[0][0])
        values = _rows(warp, each)
        if not pattern or not (chunks := _chunks(warp, pattern, rows, is_read=False)):
            _scatter(warp, each, values, is_sparse=bool(pattern and len(set(pattern.offsets)) <= 4))
            return None
        pointers, tests = addresses.leaders(warp, each, pattern)
        is_masked = not warp.is_full and _can_mask(warp, rows, chunks)
        is_blended = (
            not warp.is_full and not is_masked and rows.is_local and (chunks.lanes, rows.length) == (pattern.run, 1)
        )
        if is_blended:
            pointers = warp.if_active(pointers, _dummy_address(warp))
        elif not is_masked:
            tests += _if_full(warp)

        def one_by_one() -> Parts:
            for lane, offset in enumerate(pattern.offsets):
                code.store(code.element(values, lane), code.moved(pointers[lane // pattern.run], offset))
            return []

        def quick() -> Parts:
            for start in range(0, LANES, chunks.lanes):
                pointer = code.moved(pointers[start // pattern.run], pattern.offsets[start])
                piece = code.piece(values, start * rows.length, chunks.lanes * rows.length)
                if is_masked or is_blended:
                    active = code.piece(warp.active(), start, chunks.lanes)
                if is_masked:
                    code.intrinsic(
                        "masked.store", "void", piece, pointer, i32(1), active, overloads=(piece.type, "ptr")
                    )
                elif is_blended:
                    _blend(warp, piece, pointer, active)
                else:
                    code.store(piece, pointer)
            return []

        way = one_by_one if chunks.kind == "spread" else quick
        warp.either(_all(warp, tests), way, lambda: _scatter(warp, each, values, is_sparse=False))
        return None


def _blend(warp: Warp, values: Value, pointer: Value, active: Value) -> None:
    """The load is volatile, or LLVM would make a masked store of this, which is very slow on AMD's CPUs."""
    old = warp.code.let(values.type, f"load volatile {values.type}, {pointer}, align 1")
    warp.code.store(warp.code.select(active, values, old), pointer)


def _write_once(warp: Warp, each: Instruction, pointer: Value) -> None:
    """A store to one address by all lanes: only the last active lane's value is written."""
    code = warp.code
    last = code.binary("sub", i32(LANES - 1), code.intrinsic("ctlz", "i32", warp.mask, Value("i1", "true")))
    for i, value in enumerate(each.operands[3:]):
        scalar = warp.scalar(value) if warp.shape(value).is_uniform else code.element(warp.vector(value), last)
        code.store(scalar, code.moved(pointer, i * ir.bytes_of(value.type)))


def _rows(warp: Warp, each: Instruction) -> Value:
    """The values to write, as rows. Values that were read as rows and keep their order need no shuffle."""
    code, values = warp.code, each.operands[3:]
    first, *others = (warp.held(value, f"column {i} of {len(values)}") for i, value in enumerate(values))
    if first and all(other == first for other in others):
        return first[0]
    columns = [warp.vector(value) for value in values]
    unused = [Value(columns[0].type, "poison")] * ((1 << (len(columns) - 1).bit_length()) - len(columns))
    order = (column * LANES + lane for lane in range(LANES) for column in range(len(columns)))
    return code.shuffle(code.concatenated(columns + unused), order)


def _gather(warp: Warp, each: Instruction, is_rare: bool = False) -> Parts:
    """`is_rare` says that a full warp seldom comes here."""
    code, rows, pointers = warp.code, each.detail, addresses.every_lane(warp, each)
    type = vector(rows.element, LANES * rows.length)

    def at_once(lanes: Value) -> Parts:
        arguments = pointers, i32(1), lanes, Value(type, "zeroinitializer")
        return [code.intrinsic("masked.gather", type, *arguments, overloads=(type, pointers.type))]

    if rows.length > 1 or rows.bytes < 4 or not warp.target.has_gathers:
        memory = code.temporary("rows", type)
        _copy_rows(warp, rows, pointers, memory, is_read=True)
        return [code.load(type, memory)]
    if warp.is_full or warp.target.has_masks:
        return at_once(warp.active())
    some = functools.partial(_gather_some, warp, rows.element, pointers)  # LLVM would write a branch for each lane
    if is_rare:
        return some()
    return warp.either(_all(warp, _if_full(warp)), lambda: at_once(code.splat(Value("i1", "true"))), some)


def _gather_some(warp: Warp, element: str, pointers: Value) -> Parts:
    """Gathers for the active lanes, into a register: a vector load would stall on scalar stores to memory."""
    code, type = warp.code, vector(element)
    table, found = spilled(code, "pointers", pointers), code.variable(type)
    code.store(Value(type, "zeroinitializer"), found)
    with code.each_lane(warp.mask) as lane:
        value = code.splat(code.load(element, picked(code, table, "ptr", lane)))
        is_own = code.compare("eq", constants("i32", range(LANES)), lane)
        code.store(code.select(is_own, value, code.load(type, found)), found)
    return [code.load(type, found)]


def _scatter(warp: Warp, each: Instruction, values: Value, is_sparse: bool) -> Parts:
    """`is_sparse` says that many lanes share an address. Few are then active as a rule, so a loop is faster."""
    code, rows, pointers = warp.code, each.detail, addresses.every_lane(warp, each)
    if rows.length == 1 and rows.bytes >= 4 and warp.target.has_masks and not is_sparse:
        code.intrinsic(
            "masked.scatter", "void", values, pointers, i32(1), warp.active(), overloads=(values.type, pointers.type)
        )
    else:
        _copy_rows(warp, rows, pointers, spilled(code, "rows", values), is_read=False)
    return []


def _copy_rows(warp: Warp, rows: Rows, pointers: Value, memory: Value, is_read: bool) -> None:
    code = warp.code
    table = spilled(code, "pointers", pointers)
    with code.each_lane(warp.mask) as lane:
        ends = picked(code, table, "ptr", lane), code.moved(memory, lane, f"[{rows.length} x {rows.element}]")
        source, to = ends if is_read else ends[::-1]
        code.store(code.load(vector(rows.element, rows.length) if rows.length > 1 else rows.element, source), to)


def _can_mask(warp: Warp, rows: Rows, chunks: _Chunks) -> bool:
    return warp.target.has_masks and chunks.kind == "dense" and rows.length == 1


def _if_full(warp: Warp) -> Parts:
    return [] if warp.is_full else [warp.code.compare("eq", warp.mask, -1)]


def _all(warp: Warp, tests: Parts) -> Value | None:
    return functools.reduce(functools.partial(warp.code.binary, "and"), tests) if tests else None


def _dummy_address(warp: Warp) -> Value:
    """An address that a run with no active lane can use."""
    return warp.given["dummy"]


@contextlib.contextmanager
def _ordered(warp: Warp, rows: Rows) -> Iterator[None]:
    """Other blocks may see a volatile access, so it must neither move nor be dropped."""
    fence = 'fence syncscope("singlethread") seq_cst'
    if is_seen := rows.is_volatile and not rows.is_local:
        warp.code.do(fence)
    yield
    if is_seen:
        warp.code.do(fence)
