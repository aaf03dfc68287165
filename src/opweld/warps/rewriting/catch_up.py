"""Tolerates a missing barrier between warps, as a GPU usually does.

A GPU's warps run side by side, so one seldom gets far ahead of another. Here each warp runs up to the next barrier
before the next warp starts. So a barrier, `catch_up`, is inserted where a thread stores to memory that others may still
have to load, or the reverse.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.analysis.origins import Origins
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.analysis.waits import agreement
from opweld.warps.ir import Builder, Instruction, Routine

_MOST_PER_BARRIER = 2


class _Use(NamedTuple):
    memory: str
    is_store: bool
    address: str
    is_common: bool
    """Whether all threads of the block have this one address."""
    is_shared: bool
    is_in_every_warp: bool
    """Whether all warps use the same addresses, in which case a warp operation does not order the accesses."""

    def conflicts_with(self, later: _Use) -> bool:
        if self.memory != later.memory or self.is_store == later.is_store:
            return False
        if not self.is_shared:  # in global memory, only a word that all read before one overwrites it
            return self.is_common and later.is_store
        return self.address != later.address or self.is_common


def with_catching_up(lanes: Uniformity) -> Routine:
    """Inserts only where all threads pass, and never in a loop without a barrier, where it would cost too much."""
    graph, function = lanes.graph, lanes.graph.function
    barriers = graph.holding(ir.BARRIERS)
    if barriers & (trusted := agreement(lanes, trusts_memory=True, to_the_end=True)).apart:
        trusted = agreement(lanes, trusts_memory=True)
    origins, defined = Origins(function), ir.definitions(function)

    def uses_of(each: Instruction, label: str) -> list[_Use]:
        if each.op not in ("load", "store") or each.detail.is_volatile or each.detail.ordering:
            return []
        address = root = each.operands[0]
        is_in_every_warp = address.name in trusted.values
        is_common = is_in_every_warp and lanes.at(address, label).is_uniform
        use = _Use("", each.op == "store", address.name, is_common, True, is_in_every_warp)
        if origins.is_in(address.name, "shared"):
            return [use._replace(memory=name) for name in origins.of(address.name)]
        while (step := defined.get(root.name)) and step.op == "ptradd":
            root = step.operands[0]
        return [use._replace(memory=root.name, is_shared=False)]

    # Code where no barrier can be inserted counts as one step, at the end of the block that dominates it.
    host: dict[str, str] = {}
    later: dict[str, list[_Use]] = {label: [] for label in function}
    for label, block in function.items():
        is_in_plain_loop = graph.loops[label] and barriers.isdisjoint(graph.body(graph.loops[label][0]))
        above = graph.dominator.get(label, label)
        if is_in_plain_loop or label in trusted.apart or label not in trusted.within:
            host[label] = host.get(above, above)
            later[host[label]] += [use for each in block.instructions for use in uses_of(each, label)]

    cuts: set[tuple[str, int]] = set()
    after: dict[str, frozenset[_Use]] = dict.fromkeys(function, frozenset())
    has_changed = bool(barriers)
    while has_changed:
        has_changed = False
        for label, block in function.items():
            earlier = set().union(*(after[source] for source in graph.sources[label]))
            steps = [*(uses_of(each, label) for each in block.instructions), later[label]]
            for i, step in enumerate(steps):
                has_room = label not in host and len(cuts) < _MOST_PER_BARRIER * len(barriers)
                if has_room and _conflict(earlier, step):
                    cuts.add((label, i))
                op = block.instructions[i].op if i < len(block.instructions) else None
                if (label, i) in cuts or op in ir.STOPS:
                    earlier = set()
                elif op == "meet":
                    earlier = {use for use in earlier if use.is_in_every_warp}
                if op:
                    earlier.update(step)
            if earlier != after[label]:
                after[label], has_changed = frozenset(earlier), True
    return _cut(function, cuts)


def _conflict(earlier: Iterable[_Use], step: list[_Use]) -> bool:
    return any(first.conflicts_with(second) for second in step for first in earlier)


def _cut(function: Routine, cuts: set[tuple[str, int]]) -> Routine:
    def change(out: Builder, each: Instruction) -> None:
        out.keep(each)
        if each.op == "catch_up":
            out.split()

    marked = dict(function)
    for label, i in sorted(cuts, reverse=True):
        steps = marked[label].instructions
        mark = Instruction("", "catch_up", "void", detail=ir.Place())
        marked[label] = marked[label]._replace(instructions=(*steps[:i], mark, *steps[i:]))
    return ir.rewritten(marked, "u", change)
