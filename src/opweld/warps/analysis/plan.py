"""The results of analysis that lowering needs."""

from __future__ import annotations

from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.analysis.liveness import Moves, live_at_starts
from opweld.warps.analysis.shapes import LaneShape
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.analysis.waits import agreement
from opweld.warps.graph import Graph
from opweld.warps.ir import Instruction, Routine
from opweld.warps.layout import BlockLayout
from opweld.warps.rewriting.moves import with_moves

_LONGEST_RECIPE = 10


class WarpPlan(NamedTuple):
    layout: BlockLayout
    whole: Routine
    """The function in SSA form."""
    graph: Graph
    """The graph of the same function, with its phis replaced by `moves`."""
    defined: dict[str, Instruction]
    types: dict[str, str]
    shapes: dict[str, LaneShape]
    branches: set[str]
    """The blocks at whose end lanes may diverge."""
    moves: Moves
    kept: dict[str, str]
    """The variables for values that leave a loop, each with that loop's header."""
    live: dict[str, set[str]]
    """The live values at the start of each block, except constants and `ir.GIVEN` values."""
    recipes: dict[str, list[Instruction]]
    """The instructions that recompute a value, where that is cheaper than saving it across a wait."""
    common: set[str]
    """The values that are the same for all warps."""
    warps_may_end: bool
    """Whether some threads may have ended when others come to a barrier."""
    lanes_may_end: bool
    """Whether that can happen to some lanes of a warp and not to others."""
    trusts_memory: bool
    """Whether the warps come to the same barrier only because they loaded the same value."""


def plan_of(lanes: Uniformity, layout: BlockLayout) -> WarpPlan:
    function, moves, shapes, kept = with_moves(lanes)
    defined = ir.definitions(lanes.graph.function)
    types = {variable.name: variable.type for edge in moves.values() for variable, _ in edge}
    free = {name for name, each in defined.items() if each.op in ir.GIVEN or shapes[name].numbers}
    strict = agreement(lanes, trusts_memory=False)
    ending = {label for label in strict.branches if not strict.within.issuperset(function[label].targets)}
    return WarpPlan(
        layout,
        lanes.graph.function,
        Graph(function),
        defined,
        types | {name: each.type for name, each in defined.items()},
        shapes,
        lanes.branches,
        moves,
        kept,
        {label: names - free for label, names in live_at_starts(function, moves).items()},
        _recipes(defined, shapes, free),
        strict.values,
        bool(ending),
        bool(ending & lanes.branches),
        bool(lanes.graph.holding(ir.BARRIERS) & strict.apart),
    )


def _recipes(
    defined: dict[str, Instruction], shapes: dict[str, LaneShape], free: set[str]
) -> dict[str, list[Instruction]]:
    recipes: dict[str, list[Instruction]] = {name: [] for name in free}
    for name, each in defined.items():
        is_slow = each.op in ir.DIVISIONS and each.operands[1].number is None
        is_cheap = each.op in ir.ARITHMETIC and not is_slow and not ir.is_float(each.type)
        if name in free or not is_cheap or (shapes[name].is_varying and each.op != "icmp"):
            continue
        inputs = [operand.name for operand in each.operands if operand.is_result]
        if all(input in recipes for input in inputs):
            steps = [*{step.name: step for input in inputs for step in recipes[input]}.values(), each]
            if len(steps) <= _LONGEST_RECIPE:
                recipes[name] = steps
    return recipes
