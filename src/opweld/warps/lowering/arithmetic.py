"""Operations that depend on their operands alone: once for each leader, or once on vectors."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.ir import Instruction, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering import division, maths
from opweld.warps.lowering.code import Writer, parts_of, vector
from opweld.warps.lowering.warp import Parts, Warp

# Other flags, such as nsw, promise something about every lane, which an inactive lane may violate.
_KEPT_FLAGS = frozenset(("contract", "reassoc", "nsz", "arcp", "afn"))
_WITH_A_POISON_FLAG = ("abs", "ctlz", "cttz")
_SWAPPED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def arithmetic(warp: Warp, each: Instruction) -> None:
    shape = warp.shape(each.value)
    if shape.numbers:
        return
    if not shape.is_varying:
        operands = [warp.leaders(operand, shape.run) for operand in each.operands]
        if each.op in ir.DIVISIONS and (each.operands[1].number or 0) <= 0:
            operands[1] = warp.if_active(operands[1], ir.literal(each.type, 1))
        leaders = [_operation(warp.code, each, each.type, list(row)) for row in zip(*operands, strict=True)]
        warp.define(each.value, "leaders", leaders)
    elif each.type == "i1" and (bits := _compared(warp, each) or _logic(warp, each)):
        warp.define(each.value, "bits", [bits])
    else:
        warp.define(each.value, "vector", [_on_vectors(warp, each)])


def _on_vectors(warp: Warp, each: Instruction) -> Value:
    if each.op in ir.DIVISIONS and each.operands[1].number in (None, 0, -1):
        return division.divided(warp, each)
    if each.op == "maths":
        return maths.on_vectors(warp, each)
    operands = [warp.vector(operand) for operand in each.operands]
    if each.op == "select" and warp.shape(each.operands[0]).is_uniform:
        operands[0] = warp.scalar(each.operands[0])
    return _operation(warp.code, each, vector(each.type), operands)


def _operation(code: Writer, each: Instruction, type: str, operands: Parts) -> Value:
    op, first = each.op, operands[0]
    flags = " ".join(flag for flag in each.flags if flag in _KEPT_FLAGS)
    if op == "ptradd":
        return code.moved(first, operands[1])
    if op in ir.CASTS:
        return code.let(type, f"{op} {first} to {type}")
    if op in ("icmp", "fcmp"):
        return code.let(type, f"{op} {each.detail} {first}, {operands[1].name}")
    if op in ir.BINARY:
        return code.let(type, f"{op} {flags} {first}, {operands[1].name}")
    if op == "maths":
        return maths.on_scalars(code, each.detail, operands)
    if op == "opaque":
        return code.intrinsic("arithmetic.fence", type, first) if ir.is_float(parts_of(type)[1]) else first
    if op != "intrinsic":
        return code.let(type, f"{op} {', '.join(map(str, operands))}")
    if each.detail in (*_WITH_A_POISON_FLAG, "is.fpclass"):
        operands = [first, each.operands[1] if each.detail == "is.fpclass" else Value("i1", "false")]
    has_two_types = each.detail.endswith("cmp") or each.detail.startswith("fpto")
    return code.intrinsic(each.detail, type, *operands, overloads=[type, first.type] if has_two_types else ())


def _logic(warp: Warp, each: Instruction) -> Value | None:
    """Does a boolean operation on bit masks. None if it is not one, or if all operands are vectors already."""
    code = warp.code
    results = [operand for operand in each.operands if operand.is_result]
    if each.op not in ("and", "or", "xor", "select", "freeze") or all(warp.held(value, "vector") for value in results):
        return None
    bits = [warp.bits(operand) for operand in each.operands]
    if each.op == "select":
        otherwise = code.binary("and", code.binary("xor", bits[0], -1), bits[2])
        return code.binary("or", code.binary("and", bits[0], bits[1]), otherwise)
    return bits[0] if each.op == "freeze" else code.binary(each.op, *bits)


def _compared(warp: Warp, each: Instruction) -> Value | None:
    """Compares an index that rises from lane to lane with a uniform bound, in scalar code. None for other comparisons.

    The result is true in the first n lanes or in the rest, so it is enough to compute n.
    """
    if each.op != "icmp" or each.operands[0].type not in ("i32", "i64"):
        return None
    (index, bound), sign, relation = each.operands, each.detail[:-2], each.detail[-2:]
    if warp.shape(index).is_uniform:
        index, bound, relation = bound, index, _SWAPPED.get(relation, relation)
    shape = warp.shape(index)
    if shape.run != LANES or not warp.shape(bound).is_uniform:
        return None
    step = shape.offsets[1]
    if step <= 0 or shape.offsets != tuple(range(0, LANES * step, step)):
        return None
    code, first, bound = warp.code, warp.scalar(index), warp.scalar(bound)
    span, width = (LANES - 1) * step, ir.bits_of(index.type)
    if (not sign and step != 1) or span >> 30:
        return None

    def counted() -> Parts:
        distance = code.binary("sub", bound, first)
        if sign:
            is_strict = relation in ("lt", "ge")
            capped = code.intrinsic("umin", index.type, distance, ir.literal(index.type, span + is_strict))
            count = code.binary("udiv", code.binary("add", capped, step - is_strict), step)
            below = code.binary("add", code.binary("shl", Value("i64", "1"), code.cast("zext", count, "i64")), -1)
            any_below = code.compare(sign + ("lt" if is_strict else "le"), first, bound)
            bits = code.select(any_below, code.cast("trunc", below, "i32"), 0)
        else:
            lane = code.binary("shl", Value("i32", "1"), code.cast("trunc", distance, "i32"))
            bits = code.select(code.compare("ult", distance, LANES), lane, 0)
        bits = code.frozen(bits)
        return [bits if relation in ("eq", "lt", "le") else code.binary("xor", bits, -1)]

    def on_vectors() -> Parts:
        return [code.cast("bitcast", code.frozen(_on_vectors(warp, each)), "i32")]

    if not sign or shape.never_wraps(sign == "s"):
        return counted()[0]
    highest = ir.literal(index.type, (1 << width - (sign == "s")) - 1 - span)
    return warp.either(code.compare(f"{sign}le", first, highest), counted, on_vectors)[0]
