"""Loops over the active lanes, for operations that have no vector form."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opweld.warps import ir
from opweld.warps.ir import Instruction, Value
from opweld.warps.lowering.code import Writer, i32, parts_of, vector
from opweld.warps.lowering.warp import Parts, Warp
from opweld.warps.reading.types import Types, is_vector

_ONCE = "@_ZN2ow3ptx4once"
"""`once` of emulate/ptx/matrices.h, which one lane calls on behalf of the whole warp."""


def for_each_lane(
    warp: Warp, operands: Parts, results: Sequence[str], body: Callable[[Parts], Parts], is_once: bool = False
) -> Parts:
    """`body` gets each vector's element and each scalar itself, and gives scalars of the types in `results`.

    With `is_once`, it runs for the first active lane alone.
    """
    code = warp.code
    lanes = code.binary("and", warp.mask, code.binary("sub", i32(0), warp.mask)) if is_once else warp.mask
    stored = {i: spilled(code, f"operand {i}", operand) for i, operand in enumerate(operands) if operand.type[0] == "<"}
    outputs = [code.temporary(f"result {i}", vector(storable(type))) for i, type in enumerate(results)]
    with code.each_lane(lanes) as lane:
        scalars = [
            picked(code, stored[i], parts_of(operand.type)[1], lane) if i in stored else operand
            for i, operand in enumerate(operands)
        ]
        for output, result in zip(outputs, body(scalars), strict=True):
            wide = to_storable(code, result)
            code.store(wide, code.moved(output, lane, wide.type))
    pairs = zip(outputs, results, strict=True)
    return [from_storable(code, code.load(vector(storable(type)), output), type) for output, type in pairs]


def operand(warp: Warp, value: Value) -> Value:
    return warp.scalar(value) if warp.shape(value).is_uniform else warp.vector(value)


def spilled(code: Writer, role: str, values: Value) -> Value:
    """Stores a vector in memory, so that `picked` can load an element. Returns the address."""
    wide = to_storable(code, values)
    memory = code.temporary(role, wide.type)
    code.store(wide, memory)
    return memory


def picked(code: Writer, memory: Value, type: str, lane: Value) -> Value:
    return from_storable(code, code.load(storable(type), code.moved(memory, lane, storable(type))), type)


def storable(type: str) -> str:
    """The type widened to a power of two of bytes. Only then is a vector laid out like an array."""
    bits = max(8, 1 << (ir.bits_of(type) - 1).bit_length())
    return type if bits == ir.bits_of(type) else f"i{bits}"


def to_storable(code: Writer, value: Value) -> Value:
    count, type = parts_of(value.type)
    if storable(type) == type:
        return value
    integer = f"i{ir.bits_of(type)}"
    return code.cast("zext", code.cast("bitcast", value, vector(integer) if count else integer), storable(type))


def from_storable(code: Writer, value: Value, type: str) -> Value:
    if storable(type) == type:
        return value
    narrow = code.cast("trunc", value, f"i{ir.bits_of(type)}")
    return code.cast("bitcast", narrow, vector(type) if parts_of(value.type)[0] else type)


def call(warp: Warp, each: Instruction, types: Types) -> None:
    code, details = warp.code, each.detail
    results = types.scalars(details.result)

    def call_once(scalars: Parts) -> Parts:
        callee, *rest = scalars
        arguments = []
        for type, attributes in details.parameters:
            whole = Value(type, "poison")
            for scalar in types.scalars(type):
                whole = _inserted(code, whole, scalar.path, rest.pop(0))
            arguments.append(f"{type} {attributes} {whole.name}")
        if callee.name.startswith("@llvm."):
            listed = ", ".join(type for type, _ in details.parameters)
            code.declarations[callee.name] = f"declare {details.result} {callee.name}({listed})"
        text = f"call {details.head} {details.assembly or callee.name}({', '.join(arguments)})"
        if not results:
            code.do(text)
            return []
        whole = code.let(details.result, text)
        return [_extracted(code, whole, scalar.path, scalar.type) for scalar in results]

    operands, is_once = [operand(warp, value) for value in each.operands], each.operands[0].name.startswith(_ONCE)
    vectors = for_each_lane(warp, operands, [s.type for s in results], call_once, is_once)
    if each.name:
        warp.define(each.value, "columns" if each.type == "tuple" else "vector", vectors)


Path = tuple[tuple[str, int], ...]


def _extracted(code: Writer, whole: Value, path: Path, type: str) -> Value:
    for i, (outer, index) in enumerate(path):
        inner = path[i + 1][0] if i + 1 < len(path) else type
        text = f"extractelement {whole}, i32 {index}" if is_vector(outer) else f"extractvalue {whole}, {index}"
        whole = code.let(inner, text)
    return whole


def _inserted(code: Writer, whole: Value, path: Path, scalar: Value) -> Value:
    if not path:
        return scalar
    (outer, index), *rest = path
    if is_vector(outer):
        return code.let(outer, f"insertelement {whole}, {scalar}, i32 {index}")
    member = _inserted(code, _extracted(code, whole, path[:1], rest[0][0]), tuple(rest), scalar) if rest else scalar
    return code.let(outer, f"insertvalue {whole}, {member}, {index}")
