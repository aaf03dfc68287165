"""Removes the polls that source/spins.py inserted from the loops that cannot be waiting for another thread."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.graph import Graph
from opweld.warps.ir import Builder, Instruction, Routine, Value


def _may_see_others(each: Instruction, used: set[str]) -> bool:
    if each.op == "load":
        return each.detail.is_volatile or bool(each.detail.ordering)
    return each.op in ("fence", "call") or (each.op in ("atomicrmw", "cmpxchg") and each.name in used)


def without_idle_polls(function: Routine) -> Routine:
    graph, defined, used = Graph(function), ir.definitions(function), ir.uses(function)

    def source(value: Value) -> str:
        while (found := defined.get(value.name)) and found.op in ("bitcast", "freeze"):
            value = found.operands[0]
        return value.name

    def is_retry(header: str, swap: Instruction) -> bool:
        """Whether the loop retries a compare-and-swap with the value that it last saw. Such a loop never waits."""
        expected = defined.get(source(swap.operands[1]))
        if not expected or expected.op != "phi" or graph.home[expected.name] != header:
            return False
        is_renewed = source(expected.operands[expected.detail.index(graph.latch[header])]) == swap.name
        return is_renewed and any(
            leaves_on_success(header, label, {swap.name, expected.name}) for label in graph.body(header)
        )

    def leaves_on_success(header: str, label: str, compared: set[str]) -> bool:
        block = function[label]
        test = defined.get(block.condition.name) if block.condition else None
        if (
            not test
            or test.op != "icmp"
            or test.detail not in ("eq", "ne")
            or {*map(source, test.operands)} != compared
        ):
            return False
        return header not in graph.loops[block.targets[test.detail == "ne"]] and graph.dominates(
            label, graph.latch[header]
        )

    def may_wait(header: str) -> bool:
        body = [each for label in graph.body(header) for each in function[label].instructions]
        return any(_may_see_others(each, used) for each in body) and not any(
            each.op == "cmpxchg" and is_retry(header, each) for each in body
        )

    waiting = {label for label in graph.holding(["poll"]) if graph.loops[label] and may_wait(graph.loops[label][0])}

    def change(out: Builder, each: Instruction) -> None:
        if each.op != "poll":
            out.keep(each)
        elif out.label in waiting:
            # A warp counts its polls only until the next barrier, so in a loop with one it sleeps in every round.
            has_barrier = not graph.holding(ir.BARRIERS).isdisjoint(graph.body(graph.loops[out.label][0]))
            out.keep(each._replace(op="sleep") if has_barrier else each)

    return ir.rewritten(function, "o", change)
