"""Finds the blocks that are affected when threads diverge at a branch."""

from __future__ import annotations

import heapq
from collections.abc import Container
from typing import NamedTuple

from opweld.warps.graph import Graph


class Divergence(NamedTuple):
    apart: set[str]
    """The blocks that some of the threads run while others wait elsewhere."""
    joins: set[str]
    """The blocks that threads may reach by different edges, or in different iterations of a loop."""
    loops: set[str]
    """The headers of the loops that threads may leave in different iterations."""


def divergence_at(graph: Graph, branch: str, within: Container[str]) -> Divergence:
    """Where threads that diverge at `branch` run apart and reconverge. Paths that leave `within` are ignored.

    Each side of the branch marks the blocks that it leads to, in execution order. A block that gets two different marks
    is a join, and passes on a new mark. All threads have reconverged when only one marked block is left.
    """
    found = Divergence(set(), set(), set())
    marks: dict[str, str] = {}
    waiting: list[int] = []

    def go(source: str, target: str, mark: str) -> None:
        if target not in within:
            return
        if graph.position[target] <= graph.position[source]:
            if target in graph.loops[branch]:
                repeating.append(target)
        elif target not in marks:
            marks[target] = mark
            heapq.heappush(waiting, graph.position[target])
        elif marks[target] != mark:
            marks[target] = target
            found.joins.add(target)

    repeating: list[str] = []
    for target in graph.function[branch].targets:
        go(branch, target, target)
    while len(waiting) + len(repeating) > 1:
        if repeating:  # some threads iterate again, and may then leave by any exit
            header = repeating.pop()
            found.loops.add(header)
            found.apart.update(label for label in graph.body(header) if label in within)
            for target in graph.exits(header):
                go(header, target, f"{target} later")
                found.joins.add(target)
            continue
        label = graph.labels[heapq.heappop(waiting)]
        found.apart.add(label)
        for target in graph.function[label].targets:
            go(label, target, marks[label])
    return found
