"""Scalarises a function: structs and short vectors become their members, and `getelementptr` plain arithmetic."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from opweld.warps import ir
from opweld.warps.ir import Builder, Declined, Instruction, Routine, Value
from opweld.warps.reading.types import Types, is_scalar, is_vector

_OVERFLOW = re.compile(r"@llvm\.([su])(add|sub|mul)\.with\.overflow\.i\d+")
_REDUCE = re.compile(r"@llvm\.vector\.reduce\.(add|mul|and|or|xor)\.")


def scalarised(function: Routine, types: Types) -> Routine:
    return ir.rewritten(function, "s", _Scalariser(function, types).change)


class _Scalariser:
    def __init__(self, function: Routine, types: Types) -> None:
        self._types = types
        self._defined = ir.definitions(function)

    def _parts(self, value: Value) -> list[Value]:
        if is_scalar(value.type):
            return [value]
        types = [scalar.type for scalar in self._types.scalars(value.type)]
        if value.is_result:
            return [Value(type, f"{value.name}.{i}") for i, type in enumerate(types)]
        if not value.is_undefined and value.name != "zeroinitializer":
            raise Declined(f"the engine cannot read the constant {value.name}")
        return [Value(type, "undef") if value.is_undefined else ir.zero(type) for type in types]

    def change(self, out: Builder, each: Instruction) -> None:
        if each.op == "call":
            results = self._call(out, each)
        elif each.op == "getelementptr":
            results = [self._address(out, each)]
        elif is_scalar(each.type) and all(is_scalar(operand.type) for operand in each.operands):
            return out.keep(each)
        elif each.op == "phi":
            columns = zip(*map(self._parts, each.operands), strict=True)
            for part, operands in zip(self._parts(each.value), columns, strict=True):
                out.keep(each._replace(name=part.name, type=part.type, operands=operands))
            return None
        else:
            results = self._members(out, each)
        if each.name:
            names = [each.name] if self._has_scalar_result(each) else [f"{each.name}.{i}" for i in range(len(results))]
            for name, result in zip(names, results, strict=True):
                out.name(name, result)
        return None

    def _has_scalar_result(self, each: Instruction) -> bool:
        if each.op == "extractvalue":
            return is_scalar(self._span(each.type, each.detail)[0])
        return each.op == "extractelement" or is_scalar(each.type)

    def _span(self, type: str, indices: Iterable[int]) -> tuple[str, int]:
        """A member's type, and the number of scalars before it."""
        first = 0
        for index in indices:
            first += sum(len(self._types.scalars(self._types.member(type, i)[0])) for i in range(index))
            type = self._types.member(type, index)[0]
        return type, first

    def _members(self, out: Builder, each: Instruction) -> list[Value]:
        op, parts = each.op, [self._parts(operand) for operand in each.operands]
        if op == "compose":
            return [part for member in parts for part in member]
        if op in ("extractvalue", "insertvalue"):
            type, first = self._span(each.type, each.detail)
            end = first + len(self._types.scalars(type))
            return parts[0][first:end] if op == "extractvalue" else [*parts[0][:first], *parts[1], *parts[0][end:]]
        if op == "extractelement":
            found = parts[0][0]
            for i, part in enumerate(parts[0][1:], 1):
                found = _if_equal(out, each.operands[1], i, part, found)
            return [found]
        if op == "insertelement":
            return [_if_equal(out, each.operands[2], i, parts[1][0], part) for i, part in enumerate(parts[0])]
        if op == "shufflevector":
            mask = self._defined[each.operands[2].name].operands if each.operands[2].is_result else parts[2]
            return [(parts[0] + parts[1])[index.number or 0] for index in mask]
        if op in ("load", "store"):
            return self._accesses(out, each, parts[-1])
        if op == "cmpxchg":
            old = out.add(op, each.operands[1].type, *each.operands, detail=each.detail)
            return [old, out.add("icmp", "i1", old, each.operands[1], detail="eq")]
        types = [scalar.type for scalar in self._types.scalars(each.type)]
        if op == "bitcast" and len(parts[0]) != len(types):
            return _recut(out, parts[0], types)
        if op not in ir.ARITHMETIC and op != "frem":
            raise Declined(f"the engine has no vector form of LLVM's `{op}` on {each.type}")
        return [
            out.add(op, type, *(part[i % len(part)] for part in parts), detail=each.detail, flags=each.flags)
            for i, type in enumerate(types)
        ]

    def _accesses(self, out: Builder, each: Instruction, values: list[Value]) -> list[Value]:
        scalars = self._types.scalars(each.type if each.op == "load" else each.operands[1].type)
        if each.detail.ordering or any(s.type == "i1" and is_vector(s.path[-1][0]) for s in scalars):
            raise Declined("it keeps a vector of booleans in memory, or loads or stores a vector atomically")
        results = []
        for i, scalar in enumerate(scalars):
            address = out.moved(each.operands[0], scalar.offset)
            access = each.detail._replace(alignment=math.gcd(each.detail.alignment, scalar.offset))
            if each.op == "load":
                results.append(out.add("load", scalar.type, address, detail=access))
            else:
                out.add("store", "void", address, values[i], detail=access)
        return results

    def _address(self, out: Builder, each: Instruction) -> Value:
        if not all(is_scalar(operand.type) for operand in each.operands):
            raise Declined("it has a vector of pointers")
        (pointer, *indices), constant = each.operands, 0
        type = f"[ 0 x {each.detail[0]} ]"
        for index in indices:
            if (number := index.number) is not None:
                type, offset = self._types.member(type, number)
                constant += offset
            else:
                type, step = self._types.member(type, 1)
                pointer = out.moved(pointer, out.times(out.resized(index, "i64"), step))
        return out.moved(pointer, constant)

    def _call(self, out: Builder, each: Instruction) -> list[Value]:
        callee, *arguments = each.operands
        types = [scalar.type for scalar in self._types.scalars(each.type)]
        if match := _OVERFLOW.fullmatch(callee.name):
            extension, wide = "sext" if match[1] == "s" else "zext", f"i{2 * ir.bits_of(types[0])}"
            exact = out.add(match[2], wide, *(out.resized(argument, wide, extension) for argument in arguments))
            result = out.add(match[2], types[0], *arguments)
            return [result, out.add("icmp", "i1", exact, out.resized(result, wide, extension), detail="ne")]
        parts = [self._parts(argument) for argument in arguments]
        if match := _REDUCE.match(callee.name):
            total, *others = parts[0]
            for other in others:
                total = out.add(match[1], total.type, total, other)
            return [total]
        if callee.name.startswith("@llvm.") and is_vector(each.type):  # these work member by member
            name = Value("ptr", re.sub(r"\.v\d+(?=[a-z])", ".", callee.name))
            rows = [[part[i % len(part)] for part in parts] for i in range(len(types))]
            call = ir.Call(types[0], tuple((value.type, "") for value in rows[0]), types[0])
            return [out.add("call", types[0], name, *row, detail=call, flags=each.flags) for row in rows]
        operands = [part for argument in parts for part in argument]
        type = each.type if is_scalar(each.type) else "tuple"
        result = out.add("call", type, callee, *operands, detail=each.detail, flags=each.flags)
        return (
            [out.add("part", part, result, detail=i) for i, part in enumerate(types)] if type == "tuple" else [result]
        )


def _if_equal(out: Builder, index: Value, number: int, then: Value, otherwise: Value) -> Value:
    if index.number is not None:
        return then if index.number == number else otherwise
    is_equal = out.add("icmp", "i1", index, ir.literal(index.type, number), detail="eq")
    return out.add("select", then.type, is_equal, then, otherwise)


def _recut(out: Builder, parts: list[Value], types: list[str]) -> list[Value]:
    """The same bits in pieces of another size."""
    if len(parts) % len(types) == 0:
        count = len(parts) // len(types)
        return [out.joined(parts[i * count : (i + 1) * count], type) for i, type in enumerate(types)]
    if len(types) % len(parts):
        parts = [out.joined(parts, f"i{len(parts) * ir.bits_of(parts[0].type)}")]
    return [piece for part in parts for piece in out.cut(part, types[0])]
