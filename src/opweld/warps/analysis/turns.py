"""The order in which a warp runs its blocks: always the earliest one at which lanes wait."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterable
from typing import NamedTuple

from opweld.warps.graph import Graph

INACTIVE = ""
"""Stands for the lanes that have ended, or that wait for other threads."""


class Jump(NamedTuple):
    label: str
    """`INACTIVE` if no lane is left to run."""
    is_sure: bool
    """Whether some lane is known to wait there."""


class Turns:
    """The execution order of the blocks that a warp can run from `starts`, until all its lanes wait or have ended."""

    def __init__(self, graph: Graph, branches: Container[str], starts: Iterable[str]) -> None:
        self._graph = graph
        self.others: dict[str, frozenset[str]] = dict.fromkeys(starts, frozenset())
        """For each block, where other lanes may be waiting when its turn comes."""
        self.unsure: set[str] = set()
        """The blocks whose turn may come with no lane."""
        self._due = sorted(graph.position[label] for label in self.others)
        while self._due:
            label = graph.labels[heapq.heappop(self._due)]
            block = graph.function[label]
            wait = block.wait and block.wait.op
            if label in self.unsure and self.others[label]:
                self._follow(label, ())
            if label in branches:
                self._follow(label, block.targets)
            elif wait or not block.targets:
                self._follow(label, (INACTIVE,))
            if label not in branches and wait in (
                None,
                "await",
                "poll",
            ):  # an await or a poll may continue without stopping
                for target in block.targets:
                    self._follow(label, (target,))

    def jump(self, label: str, targets: tuple[str, ...]) -> Jump:
        """The block to run after `label` has passed its lanes to `targets`, which is empty if it had no lanes."""
        return self._first(self._waiting(label, targets), targets)

    def _waiting(self, label: str, targets: tuple[str, ...]) -> frozenset[str]:
        return self.others[label].union(
            INACTIVE if target and self._graph.is_end(target) else target for target in targets
        )

    def _first(self, waiting: frozenset[str], targets: tuple[str, ...]) -> Jump:
        first = min(waiting - {INACTIVE}, key=self._graph.position.__getitem__, default=INACTIVE)
        return Jump(first, targets == (first,))

    def _follow(self, label: str, targets: tuple[str, ...]) -> None:
        waiting = self._waiting(label, targets)
        first, is_sure = self._first(waiting, targets)
        if first == INACTIVE:
            return
        others = self.others.get(first, frozenset()) | waiting - {first}
        if others != self.others.get(first) or not (is_sure or first in self.unsure):
            self.others[first] = others
            self.unsure.update(() if is_sure else (first,))
            heapq.heappush(self._due, self._graph.position[first])
