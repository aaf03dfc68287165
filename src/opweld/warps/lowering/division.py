"""Integer division of vectors, which CPUs lack. Doubles give it exactly for numbers of up to 32 bits."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.ir import Instruction, Value
from opweld.warps.lowering.lane_loops import for_each_lane, operand
from opweld.warps.lowering.warp import Parts, Warp

_A_LITTLE_OVER_ONE = "0x3FF0000000001000"
"""1 + 2 ** -40. It corrects an exact quotient that was rounded down, and is too small to change any other."""


def divided(warp: Warp, each: Instruction) -> Value:
    """Falls back to dividing lane by lane for numbers over 32 bits, and for the divisors 0 and -1, which may trap."""
    code, bits = warp.code, ir.bits_of(each.type)
    dividend, divisor = warp.vector(each.operands[0]), operand(warp, each.operands[1])
    is_signed = each.op[0] == "s"
    is_uniform = divisor.type == each.type

    def for_all(test: Value) -> Value:
        return test if test.type == "i1" else warp.holds_for_all(test)

    is_quick = for_all(code.compare("ugt", code.binary("add", divisor, 1), 1))
    if bits > 32:
        is_quick = code.binary(
            "and", is_quick, for_all(code.compare("ult", code.binary("or", dividend, divisor), 1 << 31))
        )

    def quick() -> Parts:
        resize = "trunc" if bits > 32 else "sext" if is_signed else "zext"
        a, b = (code.cast(resize, value, "i32") for value in (dividend, divisor))
        sign = "u" if bits == 32 and not is_signed else "s"
        x, y = (code.cast(f"{sign}itofp", value, "double") for value in (a, b))
        ratio = (
            code.binary("fmul", x, code.binary("fdiv", Value("double", _A_LITTLE_OVER_ONE), y))
            if is_uniform
            else code.binary("fdiv", x, y)
        )
        result = code.cast(f"fpto{sign}i", ratio, "i32")
        if each.op.endswith("rem"):
            result = code.binary("sub", a, code.binary("mul", result, b))
        return [code.cast("zext" if bits > 32 else "trunc", result, each.type)]

    def divide(scalars: Parts) -> Parts:
        hidden = code.temporary("divisor", each.type)  # or the optimiser would drop a division by zero
        code.do(f"store volatile {scalars[1]}, {hidden}")
        return [code.binary(each.op, scalars[0], code.let(each.type, f"load volatile {each.type}, {hidden}"))]

    return warp.either(is_quick, quick, lambda: for_each_lane(warp, [dividend, divisor], [each.type], divide))[0]
