"""The values that a thread still needs at the start of each block."""

from __future__ import annotations

from opweld.warps.ir import Routine, Value

Moves = dict[tuple[str, str], list[tuple[Value, Value]]]
"""For each edge, the (variable, value) assignments that replace phis. All values are read before any is assigned."""


def live_at_starts(function: Routine, moves: Moves) -> dict[str, set[str]]:
    defined, needed = {}, {}
    for label, block in function.items():
        defined[label] = {each.name for each in block.instructions}
        values = [operand for each in block.instructions for operand in each.operands]
        values += [value for target in block.targets for _, value in moves.get((label, target), ())]
        needed[label] = {value.name for value in (*values, block.condition) if value and value.is_result}
    live = {label: needed[label] - defined[label] for label in function}
    has_changed = True
    while has_changed:
        has_changed = False
        for label in reversed(function):
            count = len(live[label])
            for target in function[label].targets:
                assigned = {variable.name for variable, _ in moves.get((label, target), ())}
                live[label] |= live[target] - assigned - defined[label]
            has_changed |= len(live[label]) > count
    return live
