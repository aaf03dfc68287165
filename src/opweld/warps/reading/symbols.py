"""Replaces the globals that a thread names: its indices, shared memory, and the variables of its library."""

from __future__ import annotations

from collections.abc import Mapping

from opweld.warps import ir
from opweld.warps.ir import Access, Builder, Declined, Instruction, Routine, Value
from opweld.warps.layout import BlockLayout
from opweld.warps.reading.module import LlvmModule, variable
from opweld.warps.reading.types import Types

INDICES = ("threadIdx", "blockIdx", "blockDim", "gridDim")
DYNAMIC_SHARED = "@ow.dynamic_shared"
RUNTIME = "@_ZN2ow7emulate7runtimeE"


def with_symbols(function: Routine, module: LlvmModule, layout: BlockLayout, variables: Mapping[str, int]) -> Routine:
    """`variables` has each variable's index in the table of addresses that the kernel is given."""
    start, types, defined = Builder("g"), Types(module.items), ir.definitions(function)
    indices = _indices(start, layout)
    known: dict[str, Value] = {}

    def symbol(value: Value) -> Value:
        if value.name not in known:
            found = variable(module.items[value.name])
            if value.name in indices:  # its address is taken, so it needs a copy in memory
                known[value.name] = start.add("alloca", "ptr", detail=("[ 3 x i32 ]", 4))
                for axis, index in enumerate(indices[value.name]):
                    start.add("store", "void", start.moved(known[value.name], 4 * axis), index, detail=Access(4))
            elif found and found.is_thread_local:
                size = None if value.name == DYNAMIC_SHARED else types.form(found.type).size
                known[value.name] = start.add("shared", "ptr", detail=(value.name, size, found.alignment))
            elif value.name in variables or value.name == RUNTIME:
                known[value.name] = start.add("variable", "ptr", detail=variables.get(value.name))
            else:
                known[value.name] = value
        return known[value.name]

    def index_at(address: Value) -> list[Value]:
        step = defined.get(address.name)
        if step and step.op == "ptradd" and step.operands[1].number in (4, 8):
            return indices.get(step.operands[0].name, [])[(step.operands[1].number or 0) // 4 :]
        return indices.get(address.name, [])

    def argument_at(address: Value) -> int | None:
        step = defined.get(address.name)
        if step and step.op == "ptradd" and (offset := step.operands[1].number) is not None:
            return None if (before := argument_at(step.operands[0])) is None else before + offset
        return 0 if step and step.op == "closure" else None

    def read_indices(out: Builder, each: Instruction) -> None:
        if each.op == "load" and each.type == "i32" and (found := index_at(each.operands[0])):
            out.name(each.name, found[0])
        elif each.op == "load" and each.type == "i64" and len(found := index_at(each.operands[0])) > 1:
            out.name(each.name, out.joined(found[:2], "i64"))
        elif each.op == "load" and each.type != "i1" and (offset := argument_at(each.operands[0])) is not None:
            out.name(each.name, out.add("argument", each.type, detail=offset))
        else:
            out.keep(each)

    def replace(out: Builder, each: Instruction) -> None:
        if each.op != "ptradd" or each.name in used:
            out.keep(each._replace(operands=tuple(symbol(o) if o.name[0] == "@" else o for o in each.operands)))

    function = ir.rewritten(function, "i", read_indices)
    used = ir.uses(function)
    function = ir.rewritten(function, "j", replace)
    start.label = "start"
    start.end((next(iter(function)),))
    return start.function | function


def require_known_callees(function: Routine) -> None:
    """Declines indirect calls, except to the runtime: the callee would read thread indices that only fibers set."""
    defined = ir.definitions(function)

    def source(value: Value) -> Instruction | None:
        """The instruction that gives the address that `value` was loaded from, ignoring an offset."""
        found = defined.get(value.name)
        found = defined.get(found.operands[0].name) if found and found.op == "load" else None
        return defined.get(found.operands[0].name) if found and found.op == "ptradd" else found

    for each in ir.instructions(function):
        if each.op == "call" and each.operands[0].is_result:
            table = source(each.operands[0])
            holder = table and source(table.value)
            if not (holder and holder.op == "variable" and holder.detail is None):
                raise Declined("it calls a function through a pointer")


def _indices(out: Builder, layout: BlockLayout) -> dict[str, list[Value]]:
    def given(name: str, axis: int) -> Value:
        least, most = layout.bounds(name, axis)
        return ir.literal("i32", least) if least == most else out.add("index", "i32", detail=(name, axis))

    found = {name: [given(name, axis) for axis in range(3)] for name in INDICES[1:]}
    rest, found["threadIdx"] = out.add("rank", "i32"), []
    for axis, size in enumerate(found["blockDim"]):
        if size.number == 1:
            index = ir.literal("i32", 0)
        elif all(later == 1 for later in layout.block[axis + 1 :]):
            index = rest
        else:
            index, rest = out.add("urem", "i32", rest, size), out.add("udiv", "i32", rest, size)
        found["threadIdx"].append(index)
    return {f"@ow.{name}": values for name, values in found.items()}
