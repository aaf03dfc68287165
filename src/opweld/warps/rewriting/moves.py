"""Translates out of SSA form: a phi becomes a variable that each incoming edge assigns.

So does a value that is used after a loop that lanes leave in different iterations. Each lane keeps the value that it
had when it left.
"""

from __future__ import annotations

from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.analysis.liveness import Moves, live_at_starts
from opweld.warps.analysis.shapes import VARYING, LaneShape
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.ir import Routine, Value


class Assigned(NamedTuple):
    function: Routine
    """The function without its phis."""
    moves: Moves
    shapes: dict[str, LaneShape]
    kept: dict[str, str]
    """The variables for values that leave a loop, each with that loop's header."""


def with_moves(lanes: Uniformity) -> Assigned:
    graph = lanes.graph
    leaving: dict[Value, str] = {}

    def used(value: Value, label: str) -> Value:
        if value.is_result and not lanes.shapes[value.name].numbers and (header := lanes.loop_left(value.name, label)):
            leaving[value] = header
            return _left(value)
        return value

    moves: Moves = {}
    function: Routine = {}
    for label, block in graph.function.items():
        for phi in (each for each in block.instructions if each.op == "phi"):
            for source, operand in zip(phi.detail, phi.operands, strict=True):
                moves.setdefault((source, label), []).append((phi.value, used(operand, source)))
        others = (each for each in block.instructions if each.op != "phi")
        function[label] = ir.Block(
            tuple(each._replace(operands=tuple(used(operand, label) for operand in each.operands)) for each in others),
            block.targets,
            block.condition and used(block.condition, label),
        )
    if leaving:
        live = live_at_starts(function, moves)
        for value, header in leaving.items():
            for label in graph.body(header):
                for target in function[label].targets:
                    is_exit = header not in graph.loops[target] and graph.dominates(graph.home[value.name], label)
                    if is_exit and _left(value).name in live[target]:
                        moves.setdefault((label, target), []).append((_left(value), value))
    kept = {_left(value).name: header for value, header in leaving.items()}
    return Assigned(function, moves, lanes.shapes | dict.fromkeys(kept, VARYING), kept)


def _left(value: Value) -> Value:
    return Value(value.type, f"{value.name}.left")
