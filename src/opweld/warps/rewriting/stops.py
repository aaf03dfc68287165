"""For a kernel whose threads do not wait in step: ends a block wherever lanes may have to stop."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.analysis.waits import names_active_lanes
from opweld.warps.ir import Builder, Instruction, Routine


def with_stops(function: Routine) -> Routine:
    defined = ir.definitions(function)

    def change(out: Builder, each: Instruction) -> None:
        if each.op == "meet" and not names_active_lanes(each, defined):
            each = each._replace(op="await")
        out.keep(each)
        if each.op in ("await", "sleep", "poll"):
            out.split()

    return ir.rewritten(function, "w", change)
