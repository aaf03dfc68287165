"""Where the lanes of a read or a write point."""

from __future__ import annotations

from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.analysis import shapes
from opweld.warps.analysis.shapes import LaneShape, Offsets
from opweld.warps.ir import Instruction, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering.code import constants, parts_of
from opweld.warps.lowering.warp import Warp


class Pattern(NamedTuple):
    """Each lane's distance in bytes from the leader of its run."""

    run: int
    offsets: Offsets


def expected(warp: Warp, each: Instruction) -> Pattern | None:
    """The pattern of the addresses unless an index wraps. For a varying index it guesses that they are consecutive."""
    base, _, index = (warp.shape(operand) for operand in each.operands[:3])
    rows = each.detail
    if not base.is_varying and not index.is_varying:
        run = min(base.run, index.run)
        pairs = zip(shapes.in_runs(base, run).offsets, shapes.in_runs(index, run).offsets, strict=True)
        return Pattern(run, tuple(a + rows.scale * b for a, b in pairs))
    if rows.bytes % rows.scale or not (base if index.is_varying else index).is_uniform:
        return None
    return Pattern(LANES, tuple(range(0, LANES * rows.bytes, rows.bytes)))


def leaders(warp: Warp, each: Instruction, pattern: Pattern) -> tuple[list[Value], list[Value]]:
    """The address of each run's leader, and the conditions under which the pattern holds."""
    code, rows = warp.code, each.detail
    base, head, index = each.operands[:3]
    shape, tests = warp.shape(index), []
    if warp.shape(base).is_varying:
        numbers = code.frozen(code.cast("ptrtoint", warp.vector(base), "i64"))
        tests.append(_is_as_expected(warp, numbers, pattern.offsets))
        bases = [code.element(warp.vector(base), 0)]
    else:
        bases = warp.leaders(base, pattern.run)
    if index.number == 0 and head.number == 0:
        return bases, tests
    if shape.is_varying:
        numbers = code.frozen(warp.vector(index))
        shape = shapes.uniform(index.type)._replace(offsets=tuple(offset // rows.scale for offset in pattern.offsets))
        tests.append(_is_as_expected(warp, numbers, shape.offsets))
        firsts = [code.element(numbers, 0)]
    else:
        firsts = warp.leaders(index, pattern.run)
    if head.number != 0:
        firsts = [code.binary("add", first, warp.scalar(head)) for first in firsts]
    if rows.extension and not rows.is_small:
        tests += [_does_not_wrap(warp, first, shapes.in_runs(shape, pattern.run), rows.extension) for first in firsts]
    offsets = [code.binary("mul", code.cast(rows.extension, first, "i64"), rows.scale) for first in firsts]
    return [code.moved(*pair) for pair in zip(bases, offsets, strict=True)], tests


def _is_as_expected(warp: Warp, numbers: Value, offsets: Offsets) -> Value:
    code = warp.code
    starts = code.binary("sub", numbers, constants(parts_of(numbers.type)[1], offsets))
    return warp.holds_for_all(code.compare("eq", starts, code.element(numbers, 0)))


def _does_not_wrap(warp: Warp, leader: Value, shape: LaneShape, extension: str) -> Value:
    least, most = min(shape.offsets), max(shape.offsets)
    lowest = warp.code.binary("add", leader, ir.literal("i32", least + (1 << 31 if extension == "sext" else 0)))
    return warp.code.compare("ule", lowest, ir.literal("i32", -1 - (most - least)))


def every_lane(warp: Warp, each: Instruction) -> Value:
    """A vector of pointers, written so that a gather can take 32-bit indices."""
    code, rows = warp.code, each.detail
    base, head, index = each.operands[:3]
    shape = warp.shape(base)
    if index.number == 0 and head.number == 0:
        if shape.run == LANES and max(map(abs, shape.offsets)) < 1 << 31:
            return code.moved(warp.scalar(base), constants("i32", shape.offsets))
        return warp.vector(base)
    pointer = warp.scalar(base) if shape.is_uniform else warp.vector(base)
    numbers = warp.vector(index) if head.number == 0 else code.binary("add", warp.vector(index), warp.vector(head))
    if rows.extension == "zext":
        numbers, pointer = (
            code.binary("xor", numbers, -(1 << 31)),
            code.moved(pointer, ir.wrapped(rows.scale << 31, 64)),
        )
    if rows.scale in (1, 2, 4, 8):
        return code.moved(pointer, numbers, f"i{8 * rows.scale}")
    return code.moved(pointer, code.binary("mul", code.cast("sext", numbers, "i64"), rows.scale))
