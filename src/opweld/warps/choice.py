"""Decides whether a kernel runs faster as warps than as plain loops or on fibers."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.graph import Graph
from opweld.warps.ir import Declined, Routine
from opweld.warps.layout import BlockLayout

_FEWEST_LANES = 8
_WAITS_FOR_A_LOCK = 2
"""On fibers, this many waits cost about as much as a lock that all lanes contend for costs on warps."""


class LoopsServe(Declined):
    """The kernel is no slower as a plain loop over its threads."""


def require_gain(function: Routine, layout: BlockLayout) -> None:
    if _cooperation(function):
        graph = Graph(function)
        if 1 < layout.threads < _FEWEST_LANES and _has_a_loop_with_no_wait(graph):
            raise Declined("its blocks would fill few lanes of a warp")
        if _seldom_waits(graph) and any(_all_want_one_lock(graph, label, layout) for label in graph.holding(["poll"])):
            raise Declined("its threads all take one lock, which is quicker in turns")
        return
    if 0 < layout.threads < _FEWEST_LANES:
        raise LoopsServe("its blocks would fill few lanes of a warp")
    if layout.step < _FEWEST_LANES and layout.block[1:] != (1, 1):
        raise LoopsServe("the rows of its blocks do not line up with warps")


def reason(function: Routine, of_the_file: str | None) -> str:
    """Why a kernel runs as warps. `of_the_file` names what made its file suit warps; None if the user forced them."""
    if not of_the_file:
        return "OPWELD_CPU_ENGINE says so"
    return _cooperation(function) or f"its source has {of_the_file}"


def _has_a_loop_with_no_wait(graph: Graph) -> bool:
    """Fibers are slow only where they wait."""
    waits = graph.holding(ir.WAITS)
    return any(waits.isdisjoint(graph.body(header)) for header in graph.latch)


def _seldom_waits(graph: Graph) -> bool:
    kinds = ir.BARRIERS | {"meet"}
    count = sum(each.op in kinds for each in ir.instructions(graph.function))
    return count <= _WAITS_FOR_A_LOCK and not any(graph.loops[label] for label in graph.holding(kinds))


def _all_want_one_lock(graph: Graph, poll: str, layout: BlockLayout) -> bool:
    """Whether the loop around `poll` only tries to take one lock, with no guard such as `lane == 0` in front of it."""
    function, header = graph.function, graph.loops[poll][0]
    body = [each for label in graph.body(header) for each in function[label].instructions]
    writes = [each for each in body if each.op in ir.WRITES - ir.WAITS]
    if [each.op for each in writes] not in (["cmpxchg"], ["atomicrmw"]):
        return False
    lanes, defined = Uniformity(graph, layout), ir.definitions(function)
    guards = (function[label].condition for label in lanes.branches - {header} if graph.dominates(label, header))
    tests = [defined[guard.name] for guard in guards if guard]
    is_open = all(test.op == "icmp" and test.detail not in ("eq", "ne") for test in tests)
    return is_open and lanes.at(writes[0].operands[0], header).is_uniform


def _cooperation(function: Routine) -> str | None:
    ops = {each.op for each in ir.instructions(function)}
    kinds = (({"shared"}, "shared memory"), (ir.BARRIERS, "barriers"), ({"meet", "active"}, "warp operations"))
    return next((f"it has {name}" for signs, name in kinds if ops & signs), None)
