"""Atomics run lane by lane, from the lowest. If all lanes update one address and ignore the result, they run as one."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.ir import Instruction, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering import memory
from opweld.warps.lowering.code import Writer, constants
from opweld.warps.lowering.lane_loops import for_each_lane, operand
from opweld.warps.lowering.warp import Parts, Warp

_INTEGER = {"add": "add", "sub": "add", "and": "and", "or": "or", "xor": "xor"}
_EXTREMES = {"max": "smax", "min": "smin", "umax": "umax", "umin": "umin"}


def atomic(warp: Warp, each: Instruction, is_local: bool, is_used: bool) -> None:
    """Shared and local memory need no atomic instruction, since a block runs on one CPU thread."""
    code, address = warp.code, each.operands[0]
    if each.op == "atomicrmw" and not is_used and warp.shape(address).is_uniform and (total := _combined(warp, each)):
        _once(code, each, [warp.scalar(address), total], is_local)
        return
    is_swap = each.op == "cmpxchg" or each.detail.change == "xchg"
    if is_swap and is_used and all(warp.shape(value).is_uniform for value in each.operands):
        warp.define(each.value, "vector", [_swapped_once(warp, each, is_local)])
        return
    operands = [operand(warp, value) for value in each.operands]
    types = [each.type] if is_used else []
    results = for_each_lane(warp, operands, types, lambda row: _once(code, each, row, is_local)[: len(types)])
    if is_used:
        warp.define(each.value, "vector", results)


def _swapped_once(warp: Warp, each: Instruction, is_local: bool) -> Value:
    """An exchange or a compare-and-swap with the same operands in all lanes, as when taking a lock.

    Only the first lane changes memory. The others see what it left.
    """
    code, scalars = warp.code, [warp.scalar(value) for value in each.operands]
    (old,) = _once(code, each, scalars, is_local)
    first = code.intrinsic("cttz", "i32", warp.mask, Value("i1", "true"))
    is_first = code.compare("eq", constants("i32", range(LANES)), first)
    return code.select(is_first, code.splat(old), code.splat(_changed(code, each, old, scalars[1:])))


def _combined(warp: Warp, each: Instruction) -> Value | None:
    code, change, type = warp.code, each.detail.change, each.type
    if change == "fadd" and type in ("float", "double"):
        values = warp.only_active(warp.vector(each.operands[1]), Value(type, "-0.0"))
        for half in (16, 8, 4, 2, 1):
            values = code.binary("fadd", code.piece(values, 0, half), code.piece(values, half, half))
        return code.element(values, 0)
    if change not in _INTEGER and change not in _EXTREMES:
        return None
    top = 1 << ir.bits_of(type) - 1
    neutral = {"and": -1, "umin": -1, "min": top - 1, "max": -top}.get(change, 0)
    values = warp.only_active(warp.vector(each.operands[1]), ir.literal(type, neutral))
    return code.intrinsic(f"vector.reduce.{(_INTEGER | _EXTREMES)[change]}", type, values)


def _once(code: Writer, each: Instruction, scalars: Parts, is_local: bool) -> Parts:
    access, (address, *values) = each.detail, scalars
    tail = f"{access.ordering}, align {access.alignment}"
    if each.op == "load":
        return [memory.load_once(code, each, address)]
    if each.op == "store":
        code.do(f"store atomic {values[0]}, {address} {tail}")
        return []
    if is_local and (each.op == "cmpxchg" or access.change in (*_INTEGER, *_EXTREMES, "fadd", "xchg")):
        old = code.load(each.type, address)
        code.store(_changed(code, each, old, values), address)
        return [old]
    if each.op == "atomicrmw":
        return [code.let(each.type, f"atomicrmw {access.change} {address}, {values[0]} {tail}")]
    both = code.let(f"{{ {each.type}, i1 }}", f"cmpxchg {address}, {values[0]}, {values[1]} {tail}")
    return [code.let(each.type, f"extractvalue {both}, 0")]


def _changed(code: Writer, each: Instruction, old: Value, values: Parts) -> Value:
    change = each.detail.change
    if each.op == "cmpxchg":
        return code.select(code.compare("eq", old, values[0]), values[1], old)
    if change in _EXTREMES:
        return code.intrinsic(_EXTREMES[change], each.type, old, values[0])
    return values[0] if change == "xchg" else code.binary(change, old, values[0])
