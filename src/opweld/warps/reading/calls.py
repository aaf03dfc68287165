"""Replaces known calls with the engine's operations: those of emulate/primitives.h, LLVM's intrinsics, and libm."""

from __future__ import annotations

import math
import re

from opweld.warps import ir
from opweld.warps.ir import Access, Builder, Declined, Instruction, Place, Routine, Value

PRIMITIVE = "@ow_warps_"

_IGNORED = re.compile(r"lifetime|assume|experimental\.noalias|dbg|invariant\.end|prefetch|donothing|sideeffect|var\.")
_IDENTITIES = re.compile(r"expect|threadlocal\.address|(?:launder|strip)\.invariant|ssa\.copy|ptr\.annotation")
_LANE_BY_LANE = re.compile(
    r"(abs|[su]m(?:in|ax)|[su](?:add|sub)\.sat|[su]cmp|ctpop|ctlz|cttz|bswap|bitreverse|fsh[lr]|is\.fpclass"
    r"|fabs|copysign|sqrt|fma|fmuladd|floor|ceil|trunc|rint|nearbyint|round|roundeven|m(?:in|ax)(?:num|imum|imumnum)"
    r"|fpto[su]i\.sat|canonicalize)\.[if]\d.*"
)
_MATHS = re.compile(
    r"(a?(?:sin|cos|tan)h?|atan2|exp(?:2|10|m1)?|log(?:2|10|1p|b)?|pow|cbrt|hypot|erfc?|tgamma|fmod|remainder|fdim"
    r"|nextafter|[jy][01])(f|\.f32|\.f64|)"
)
_PIECES = 16
"""A copy of more pieces than this is a loop."""


def with_meanings(function: Routine) -> Routine:
    return ir.rewritten(function, "c", _change)


def _change(out: Builder, each: Instruction) -> None:
    if each.op == "frem":
        return out.keep(each._replace(op="maths", detail="fmod"))
    if each.op == "or" and "disjoint" in each.flags:
        return out.keep(each._replace(op="add", flags=("nsw", "nuw")))
    if each.op == "zext" and "nneg" in each.flags:
        return out.keep(each._replace(op="sext", flags=()))
    if each.op != "call":
        return out.keep(each)
    callee, arguments = each.operands[0].name, each.operands[1:]
    is_intrinsic, name = callee.startswith("@llvm."), callee[1:].removeprefix("llvm.")
    if each.detail.assembly:
        _assembly(out, each)
    elif callee.startswith(PRIMITIVE):
        if (result := _primitive(out, callee.removeprefix(PRIMITIVE), arguments)) and each.name:
            out.name(each.name, result)
    elif (match := _MATHS.fullmatch(name)) and {each.type, *(a.type for a in arguments)} in ({"float"}, {"double"}):
        out.keep(each._replace(op="maths", operands=arguments, detail=match[1]))
    elif name in ("sincos", "sincosf"):
        for maths, address in zip(("sin", "cos"), arguments[1:], strict=True):
            result = out.add("maths", arguments[0].type, arguments[0], detail=maths)
            out.add("store", "void", address, result, detail=Access(ir.bytes_of(result.type)))
    elif name == "fesetround" or (is_intrinsic and re.match("stack(?:save|restore)|va_|frameaddress|eh", name)):
        raise Declined(f"it calls {name}")
    elif not is_intrinsic:
        out.keep(each)
    elif _IDENTITIES.match(name):
        out.name(each.name, arguments[0])
    elif match := _LANE_BY_LANE.fullmatch(name):
        out.keep(each._replace(op="intrinsic", operands=arguments, detail=match[1]))
    elif name.startswith(("memcpy", "memset", "memmove")):
        _copy(out, each, name[:6])
    elif name.startswith("invariant.start"):
        out.name(each.name, Value("ptr", "null"))
    elif not _IGNORED.match(name):
        out.keep(each)
    return None


def _assembly(out: Builder, each: Instruction) -> None:
    """An empty `asm` statement is only a barrier to the optimiser."""
    is_empty = '""' in each.detail.assembly.split()[:-1]
    if is_empty and len(each.operands) == 2 and each.operands[1].type == each.type:
        out.keep(each._replace(op="opaque", operands=each.operands[1:], detail=None))
    elif is_empty and not each.name and len(each.operands) == 1:
        out.add("fence", "void", detail=Access(1, ordering='syncscope("singlethread") seq_cst'))
    else:
        out.keep(each)


def _primitive(out: Builder, name: str, arguments: tuple[Value, ...]) -> Value | None:
    if name in ("rank", "active"):
        return out.add(name, "i32")
    if name == "last_round":
        return None
    if name in ("sleep", "poll"):
        out.add(name, "void", detail=Place())
        return None
    file, line = arguments[-2:]
    place = Place("null" if file.is_result else file.name, line.number or 0)
    if name in ("barrier", "grid_barrier"):
        out.add(name, "void", *arguments[:-2], detail=place)
        out.split()
        return out.add("votes", "i32")
    mask, value = arguments[:2]

    def met(brought: Value) -> Value:
        return out.add("meet", brought.type, mask, brought, detail=place)

    if name == "ballot":
        return out.add("ballot", "i32", met(value))
    if name == "exchange":
        members = out.add("and", "i32", mask, out.add("ballot", "i32", met(ir.literal("i1", 1))))
        return out.add("publish", "ptr", met(value), members)
    return out.add("permute", value.type, met(value), arguments[2])


def _copy(out: Builder, each: Instruction, kind: str) -> None:
    """Expands memcpy, memset or memmove into loads and stores, which can be vectorised across lanes."""
    _, to, source, length, is_volatile = each.operands
    pointers = each.detail.parameters[: 1 if kind == "memset" else 2]
    alignments = [int(match[1]) if (match := re.search(r"align (\d+)", text)) else 1 for _, text in pointers]
    if length.number is None or (kind == "memmov" and length.number > _PIECES):
        return out.keep(each)
    piece = math.gcd(length.number, 8, *alignments)
    type, access = f"i{8 * piece}", Access(piece, is_volatile.number != 0)
    if kind == "memset":
        source = out.times(out.resized(source, type, "zext"), int("01" * piece, 16))

    def move(offsets: list[Value]) -> None:
        values = [
            source if kind == "memset" else out.add("load", type, out.moved(source, at), detail=access)
            for at in offsets
        ]
        for at, value in zip(offsets, values, strict=True):
            out.add("store", "void", out.moved(to, at), value, detail=access)

    if length.number <= _PIECES * piece:
        return move([ir.literal("i64", at) for at in range(0, length.number, piece)])
    before, loop, after, following = out.label, out.fresh(), out.fresh(), Value("i64", f"%{out.fresh()}")
    out.end((loop,), then=loop)
    offset = out.add("phi", "i64", ir.literal("i64", 0), following, detail=(before, loop))
    move([offset])
    out.name(following.name, out.add("add", "i64", offset, ir.literal("i64", piece)))
    return out.end(
        (loop, after), out.add("icmp", "i1", following, ir.literal("i64", length.number), detail="ne"), after
    )
