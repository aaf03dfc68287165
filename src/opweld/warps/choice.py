"""Whether one kernel of a file that is built for warps gains by them."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.ir import Declined, Routine
from opweld.warps.layout import BlockLayout

_FEWEST_LANES = 8


class LoopsServe(Declined):
    """The kernel is no slower as a plain loop over its threads."""


def require_gain(function: Routine, layout: BlockLayout) -> None:
    if _cooperation(function):
        return
    if 0 < layout.threads < _FEWEST_LANES:
        raise LoopsServe("its blocks would fill few lanes of a warp")
    if layout.step < _FEWEST_LANES and layout.block[1:] != (1, 1):
        raise LoopsServe("the rows of its blocks do not line up with warps")


def reason(function: Routine, of_the_file: str | None) -> str:
    """`of_the_file` is what its source has that suits warps; None if the user forced the engine."""
    if not of_the_file:
        return "OPWELD_CPU_ENGINE says so"
    return _cooperation(function) or f"its source has {of_the_file}"


def _cooperation(function: Routine) -> str | None:
    ops = {each.op for each in ir.instructions(function)}
    kinds = (({"shared"}, "shared memory"), (ir.BARRIERS, "barriers"), ({"meet", "active"}, "warp operations"))
    return next((f"it has {name}" for signs, name in kinds if ops & signs), None)
