"""Whether all threads of a block reach its barriers and warp operations together, and which values they share."""

from __future__ import annotations

from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.analysis.divergence import divergence_at
from opweld.warps.analysis.origins import Origins
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.ir import Instruction
from opweld.warps.layout import LANES

_SAME_EVERYWHERE = frozenset(("closure", "argument", "index", "shared", "variable", "votes"))


class Agreement(NamedTuple):
    within: set[str]
    """The blocks that were analysed: those that lead to a barrier or, with `to_the_end`, to any side effect."""
    values: set[str]
    """The values that are the same for all warps."""
    branches: set[str]
    """The blocks at whose end threads may go different ways."""
    apart: set[str]
    """The blocks that only some of the threads may run."""


def agreement(lanes: Uniformity, trusts_memory: bool, to_the_end: bool = False) -> Agreement:
    """`trusts_memory` assumes no race, so that a plain load from one address gives all warps the same value."""
    graph, origins = lanes.graph, Origins(lanes.graph.function)
    within = graph.leading_to(graph.holding(ir.WRITES if to_the_end else ir.BARRIERS))
    found = Agreement(within, set(ir.definitions(graph.function)), set(), set())
    mixed: set[str] = set()

    def agrees(value: ir.Value, label: str) -> bool:
        return not value.is_result or (value.name in found.values and not lanes.at(value, label).is_varying)

    def is_same(each: Instruction, label: str) -> bool:
        shape = lanes.shapes[each.name]
        if shape.numbers or each.op in _SAME_EVERYWHERE:
            return True
        if shape.run != LANES or not all(agrees(operand, label) for operand in each.operands):
            return False
        if each.op == "load":
            is_plain = not each.detail.is_volatile and not each.detail.ordering
            return origins.is_in(each.operands[0].name, "closure") or (
                trusts_memory and is_plain and label not in found.apart
            )
        return each.op in ir.ARITHMETIC or (each.op == "phi" and label not in mixed)

    has_changed = True
    while has_changed:
        has_changed = False
        for label, block in graph.function.items():
            for each in block.instructions:
                if each.name in found.values and not is_same(each, label):
                    found.values.remove(each.name)
                    has_changed = True
            if not block.condition or label in found.branches or label not in within:
                continue
            if label in lanes.branches or not agrees(block.condition, label):
                diverged, has_changed = divergence_at(graph, label, within), True
                found.branches.add(label)
                found.apart.update(diverged.apart)
                mixed |= diverged.joins | diverged.loops
    return found


def why_not_in_step(lanes: Uniformity, trusted: Agreement) -> str | None:
    """None if each warp can run from barrier to barrier, doing its warp operations as it comes to them."""
    graph = lanes.graph
    if graph.holding(("sleep", "poll")):
        return "threads may wait for one another in a loop"
    barriers = graph.holding(ir.BARRIERS)
    if barriers & trusted.apart:
        return "threads may wait at different barriers"
    defined = ir.definitions(graph.function)
    meetings = {
        label
        for label, block in graph.function.items()
        if any(each.op == "meet" and not names_active_lanes(each, defined) for each in block.instructions)
    }
    within = graph.leading_to(meetings, avoiding=barriers)
    if any(divergence_at(graph, branch, within).apart & meetings for branch in lanes.branches & within):
        return "lanes may meet from different warp operations"
    return None


def names_active_lanes(meet: Instruction, defined: dict[str, Instruction]) -> bool:
    """Whether its mask is `__activemask()`, or a part of that."""
    masks = [defined.get(meet.operands[0].name)]
    for mask in masks:
        if mask and mask.op == "active":
            return True
        if mask and mask.op == "and":
            masks += [defined.get(operand.name) for operand in mask.operands]
    return False
