"""Removes what other steps leave behind: copies, repeated arithmetic, and results that nothing uses."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.graph import Graph, reached
from opweld.warps.ir import Instruction, Routine, Value

_REMOVABLE = ir.ARITHMETIC | ir.GIVEN | {"phi", "part", "alloca", "votes", "active", "permute", "ballot", "copy"}


def tidied(function: Routine) -> Routine:
    """The function must be `ordered`."""
    graph = Graph(function)
    same = {each.name: each.operands[0] for each in ir.instructions(function) if each.op == "copy"}

    def resolved(value: Value) -> Value:
        while value.name in same:
            value = same[value.name]
        return value

    def updated(each: Instruction) -> Instruction:
        if any(operand.name in same for operand in each.operands):
            return each._replace(operands=tuple(map(resolved, each.operands)))
        return each

    seen: dict[tuple[object, ...], list[Instruction]] = {}
    for label, block in function.items():
        for each in map(updated, block.instructions):
            if each.op == "phi" and len(each.operands) == 1:
                same[each.name] = each.operands[0]
            elif each.op in ir.ARITHMETIC or each.op == "rank":
                alike = seen.setdefault(each[1:], [])
                if twin := next((other for other in alike if graph.dominates(graph.home[other.name], label)), None):
                    same[each.name] = twin.value
                else:
                    alike.append(each)
    return _without_unused(
        {
            label: block._replace(
                instructions=tuple(updated(each) for each in block.instructions if each.name not in same),
                condition=block.condition and resolved(block.condition),
            )
            for label, block in function.items()
        }
    )


def _without_unused(function: Routine) -> Routine:
    def is_needed(each: Instruction) -> bool:
        is_plain_load = each.op == "load" and not each.detail.is_volatile and not each.detail.ordering
        return each.op not in _REMOVABLE and not is_plain_load

    defined = ir.definitions(function)
    roots = [block.condition.name for block in function.values() if block.condition]
    roots += [operand.name for each in ir.instructions(function) if is_needed(each) for operand in each.operands]
    used = reached(roots, lambda name: (o.name for o in defined[name].operands) if name in defined else ())
    return {
        label: block._replace(instructions=tuple(i for i in block.instructions if i.name in used or is_needed(i)))
        for label, block in function.items()
    }
