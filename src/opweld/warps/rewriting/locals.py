"""Gives each lane its own copy of the local arrays that stay in memory.

Where all uses are known, the copies are interleaved, so that `a[i]` with one `i` for the warp is one vector.
Otherwise they lie one after another. Other accesses of odd sizes are cut into pieces here too.
"""

from __future__ import annotations

import math

from opweld.warps import ir
from opweld.warps.analysis.origins import ELSEWHERE, Origins
from opweld.warps.ir import Builder, Declined, Instruction, Routine
from opweld.warps.layout import LANES
from opweld.warps.reading.types import Types

_WIDEST = 8


def with_private_memory(function: Routine, types: Types) -> Routine:
    origins = Origins(function)
    grains = _grains(function, origins)

    def grain_at(pointer: ir.Value) -> int:
        return max((grains.get(origin, 0) for origin in origins.of(pointer.name)), default=0)

    def change(out: Builder, each: Instruction) -> None:
        if each.op == "alloca":
            type, alignment = each.detail
            if (count := each.operands[0].number if each.operands else 1) is None:
                raise Declined("it has a local array whose size is not a constant")
            size = max(1, types.form(type).size * count)
            size += -size % max(alignment, grains[each.name])
            lane = out.resized(out.add("and", "i32", out.add("rank", "i32"), ir.literal("i32", LANES - 1)), "i64")
            memory = out.add("private", "ptr", detail=(each.name, size * LANES, alignment))
            out.name(each.name, out.moved(memory, out.times(lane, grains[each.name] or size)))
        elif each.op == "ptradd" and grain_at(each.operands[0]):
            out.name(each.name, out.moved(each.operands[0], out.times(each.operands[1], LANES)))
        elif each.op in ("load", "store") and not each.detail.ordering:
            _in_pieces(out, each, grain_at(each.operands[0]))
        else:
            out.keep(each)

    return ir.rewritten(function, "l", change)


def _accessed(each: Instruction) -> str:
    return each.type if each.op == "load" else each.operands[1].type


def _grains(function: Routine, origins: Origins) -> dict[str, int]:
    """For each array, how many consecutive bytes belong to one lane. Zero if it cannot be interleaved."""
    grains = {name: _WIDEST for name, kind in origins.kinds.items() if kind == "alloca"}
    grains[ELSEWHERE] = 0
    merged = []
    for each in ir.instructions(function):
        for i, operand in enumerate(each.operands):
            if operand.type != "ptr" or each.op in ("ptradd", "icmp", "freeze"):
                continue
            if each.op in ("phi", "select"):
                merged.append(origins.of(each.name))
                continue
            is_access = each.op in ("load", "store") and i == 0 and not each.detail.ordering
            grain = math.gcd(ir.bytes_of(_accessed(each)), each.detail.alignment) if is_access else 0
            for origin in origins.of(operand.name) & grains.keys():
                grains[origin] = min(grains[origin], grain)
    for _ in grains:
        for together in merged:  # a pointer that may be either needs them laid out alike
            least = min((grains.get(origin, 0) for origin in together), default=0)
            grains.update(dict.fromkeys(together & grains.keys(), least))
    return grains


def _in_pieces(out: Builder, each: Instruction, grain: int) -> None:
    type = _accessed(each)
    size = ir.bytes_of(type)
    piece = grain or math.gcd(size, _WIDEST)
    if piece * 8 == ir.bits_of(type):
        return out.keep(each)
    access = each.detail._replace(alignment=min(piece, each.detail.alignment))
    addresses = [out.moved(each.operands[0], at * (LANES if grain else 1)) for at in range(0, size, piece)]
    if each.op == "load":
        whole = out.joined([out.add("load", f"i{8 * piece}", at, detail=access) for at in addresses], f"i{8 * size}")
        return out.name(each.name, out.from_integer(out.resized(whole, f"i{ir.bits_of(type)}"), type))
    whole = out.resized(out.as_integer(each.operands[1]), f"i{8 * size}", "zext")
    for at, value in zip(addresses, out.cut(whole, f"i{8 * piece}"), strict=True):
        out.add("store", "void", at, value, detail=access)
    return None
