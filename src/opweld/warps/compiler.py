"""From the optimised code of one thread to the code of a block of warps, step by step. docs/warps.md explains each."""

from __future__ import annotations

from typing import NamedTuple

from opweld.warps import graph, ir, unit
from opweld.warps.analysis.plan import plan_of
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.analysis.waits import agreement, why_not_in_step
from opweld.warps.graph import Graph
from opweld.warps.ir import Declined, Routine
from opweld.warps.layout import BlockLayout
from opweld.warps.lowering.apart import Apart
from opweld.warps.lowering.in_step import InStep
from opweld.warps.reading.calls import PRIMITIVE, with_meanings
from opweld.warps.reading.module import LlvmModule
from opweld.warps.reading.parse import parse
from opweld.warps.reading.scalars import scalarised
from opweld.warps.reading.symbols import require_known_callees, with_symbols
from opweld.warps.reading.types import Types
from opweld.warps.rewriting.accesses import with_reads_and_writes
from opweld.warps.rewriting.catch_up import with_catching_up
from opweld.warps.rewriting.locals import with_private_memory
from opweld.warps.rewriting.polls import without_idle_polls
from opweld.warps.rewriting.stops import with_stops
from opweld.warps.rewriting.tidy import tidied
from opweld.warps.target import VectorUnit

RUN = "@ow.run"

_MOST_INSTRUCTIONS = 40_000
"""The limit for a thread's code, and for its vector code. clang takes several seconds for this many."""


class Prepared(NamedTuple):
    lanes: Uniformity
    why_apart: str | None
    """Why its threads do not wait in step, if they do not."""


class Lowered(NamedTuple):
    module: LlvmModule
    """It defines `RUN`, which runs one block."""
    scratch_bytes: int


def read(module: LlvmModule, kernel: unit.UnitKernel, layout: BlockLayout) -> Routine:
    """Parses the thread in `module`, which is the result of `unit.for_warps` after clang has optimised it."""
    unit.require_inlined(module, kernel)
    text, types = module.items[unit.THREAD], Types(module.items)
    _require_short(text)
    if (
        f"{PRIMITIVE}last_round" in text and f"{PRIMITIVE}active" in text
    ):  # the optimiser would move `active` out of the loop
        raise Declined("it asks for the active lanes just before it leaves a loop")
    function = tidied(graph.ordered(with_meanings(scalarised(parse(text), types))))
    function = tidied(with_symbols(function, module, layout, {name: i for i, name in enumerate(kernel.variables)}))
    require_known_callees(function)
    return tidied(with_private_memory(without_idle_polls(function), types))


def prepare(function: Routine, layout: BlockLayout) -> Prepared:
    def analysed(function: Routine) -> Uniformity:
        return Uniformity(Graph(function), layout)

    lanes = analysed(function)
    if why_apart := why_not_in_step(lanes, agreement(lanes, trusts_memory=True)):
        lanes = analysed(with_stops(function))
    elif layout.most_warps > 1 and lanes.graph.holding(ir.BARRIERS) and (cut := with_catching_up(lanes)) != function:
        lanes = analysed(cut)
    return Prepared(analysed(tidied(with_reads_and_writes(lanes))), why_apart)


def lower(prepared: Prepared, module: LlvmModule, layout: BlockLayout, target: VectorUnit) -> Lowered:
    block = (Apart if prepared.why_apart else InStep)(plan_of(prepared.lanes, layout), target, Types(module.items))
    text = block.text(RUN)
    _require_short(text)
    declared = {name: line for name, line in block.code.declarations.items() if name not in module.items}
    return Lowered(module.with_items({**declared, RUN: text}).needed_by([RUN]), block.frame.bytes)


def _require_short(text: str) -> None:
    if text.count("\n") > _MOST_INSTRUCTIONS:
        raise Declined(f"it needs more than {_MOST_INSTRUCTIONS:,} instructions, and would take too long to build")
