"""The maths functions that the device library leaves to the C library. glibc has most in vector form, in libmvec."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.ir import Instruction, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering.code import Writer, vector
from opweld.warps.lowering.lane_loops import for_each_lane
from opweld.warps.lowering.warp import Parts, Warp


def on_scalars(code: Writer, name: str, operands: Parts) -> Value:
    return code.call(operands[0].type, f"@{_spelled(name, operands[0].type)}", *operands)


def on_vectors(warp: Warp, each: Instruction) -> Value:
    code, target = warp.code, warp.target
    operands = [warp.vector(operand) for operand in each.operands]
    count = target.vector_bits // ir.bits_of(each.type)
    name = f"{target.maths_prefix}N{count}{'v' * len(operands)}_{_spelled(each.detail, each.type)}"
    if name not in target.maths:
        return for_each_lane(warp, operands, [each.type], lambda scalars: [on_scalars(code, each.detail, scalars)])[0]
    # What an inactive lane holds could take the function's slow path.
    operands = [warp.only_active(values, Value(each.type, "0.5")) for values in operands]
    pieces = [[code.piece(values, start, count) for values in operands] for start in range(0, LANES, count)]
    return code.concatenated([code.call(vector(each.type, count), f"@{name}", *piece) for piece in pieces])


def _spelled(name: str, type: str) -> str:
    return f"{name}f" if type == "float" else name
