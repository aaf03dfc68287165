"""Warp operations. `meet` collects every lane's value, with zero for an inactive lane. The others read its result."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.ir import Instruction, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering.code import i32, vector
from opweld.warps.lowering.lane_loops import spilled
from opweld.warps.lowering.warp import Warp

EXCHANGE_BYTES = 392
"""The size of `Exchange` in emulate/runtime.h."""


def meet(warp: Warp, each: Instruction) -> None:
    brought = each.operands[1]
    if each.type == "i1":
        warp.define(each.value, "bits", [warp.code.binary("and", warp.bits(brought), warp.mask)])
    else:
        warp.define(
            each.value, "vector", [warp.only_active(warp.code.frozen(warp.vector(brought)), ir.zero(each.type))]
        )


def permute(warp: Warp, each: Instruction) -> None:
    code, values, source = warp.code, warp.vector(each.operands[0]), each.operands[1]
    if warp.shape(each.value).is_uniform:
        return warp.define(
            each.value, "leaders", [code.element(values, code.binary("and", warp.scalar(source), LANES - 1))]
        )
    if numbers := warp.shape(source).numbers:
        return warp.define(each.value, "vector", [code.shuffle(values, (number % LANES for number in numbers))])
    lanes = code.binary("and", code.frozen(warp.vector(source)), LANES - 1)
    if warp.target.vector_bits == 512 and each.type == "i32":
        low, high = code.piece(values, 0, 16), code.piece(values, 16, 16)
        name = "@llvm.x86.avx512.vpermi2var.d.512"
        result = code.concatenated([code.call(low.type, name, low, code.piece(lanes, at, 16), high) for at in (0, 16)])
    else:
        pointers = code.moved(spilled(code, "lanes", values), lanes, each.type)
        arguments = pointers, i32(1), code.splat(Value("i1", "true")), Value(values.type, "poison")
        result = code.intrinsic("masked.gather", values.type, *arguments, overloads=(values.type, pointers.type))
    return warp.define(each.value, "vector", [result])


def publish(warp: Warp, each: Instruction) -> None:
    """Fills an `Exchange`, for the operations that the device library builds on one."""
    code, memory = warp.code, warp.given["exchange"]
    values, members = (warp.vector(operand) for operand in each.operands)
    code.store(values, memory)
    code.store(members, code.moved(memory, 8 * LANES))
    code.store(code.cast("bitcast", code.compare("ne", values, 0), "i32"), code.moved(memory, 12 * LANES))
    warp.define(each.value, "leaders", [memory])


def named_lanes(warp: Warp, meet: Instruction) -> Value:
    """The union of the masks that the active lanes passed to a warp operation."""
    mask = meet.operands[0]
    if warp.shape(mask).is_uniform:
        return warp.scalar(mask)
    masks = warp.only_active(warp.vector(mask), i32(0))
    return warp.code.intrinsic("vector.reduce.or", "i32", masks, overloads=[vector("i32")])
