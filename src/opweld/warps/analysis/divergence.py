"""What follows from a branch that threads take in different ways."""

from __future__ import annotations

import heapq
from collections.abc import Container
from typing import NamedTuple

from opweld.warps.graph import Graph


class Parting(NamedTuple):
    apart: set[str]
    """The blocks that some of the threads run while others wait elsewhere."""
    joins: set[str]
    """Those that threads may come to by different edges, or from different rounds of a loop."""
    loops: set[str]
    """The headers of the loops that threads may leave in different rounds."""


def parting(graph: Graph, branch: str, within: Container[str]) -> Parting:
    """Threads that go to a block which is not `within` are forgotten.

    Each side of the branch marks the blocks that it leads to, in the order in which they run. A block that gets two
    marks is a join, and hands on a mark of its own. All have met again when one marked block is left.
    """
    found = Parting(set(), set(), set())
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
        if repeating:  # some go round again, and may then leave by any exit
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
