"""Lowers a kernel whose threads all wait at the same barriers: the code between two barriers is a loop over the warps.

Values that live across a barrier are saved in each warp's part of the block's memory. Those that are the same for all
warps are saved once.
"""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.analysis.plan import WarpPlan
from opweld.warps.analysis.waits import names_active_lanes
from opweld.warps.ir import Instruction, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering.arithmetic import arithmetic
from opweld.warps.lowering.code import ALL, Writer, i32, parts_of
from opweld.warps.lowering.control import Control
from opweld.warps.lowering.frame import Frame, place_of
from opweld.warps.lowering.warp import Warp, alignment_of
from opweld.warps.reading.types import Types
from opweld.warps.target import VectorUnit

_DONE = 0


class InStep:
    def __init__(self, plan: WarpPlan, target: VectorUnit, types: Types) -> None:
        self._plan, self.code = plan, Writer()
        self._warp = Warp(self.code, plan, target)
        self._barriers = {block.targets[0]: block.wait for block in plan.graph.function.values() if block.wait}
        self._starts = [plan.graph.labels[0], *self._barriers]
        self.frame = Frame(self._warp, plan.layout.most_warps if self._barriers else 1)
        self._control = Control(self._warp, types, self)
        crossing = sorted(set().union(*(plan.live[start] for start in self._barriers)))
        self._common = {name: self.code.variable(plan.types[name]) for name in crossing if name in plan.common}
        self._saved: dict[str, list[int]] = {}
        size = 0
        for name in sorted(crossing, key=lambda name: not plan.shapes[name].is_varying or plan.types[name] == "i1"):
            if name not in plan.common and name not in plan.recipes:
                for type in self._warp.part_types(name):
                    count, element = parts_of(type)
                    self._saved.setdefault(name, []).append(size)
                    size += (count or 1) * ir.bytes_of(element)
                    size += -size % alignment_of(type)
        if size:
            self.frame.for_each_warp("saved", size)
        self._alive = self.frame.memory(4 * LANES) if plan.warps_may_end else None
        self._next, self._votes = self.code.variable("i32"), self.code.variable("i32")
        self._absent_lanes = self.code.variable("i32")
        self._absent_at = [self.code.variable(type) for type in ("i32", "i32", "ptr", "i32")]
        self._may_have_absent_lanes = False

    def text(self, name: str) -> str:
        code = self.code
        threads = self.frame.threads()
        code.store(i32(0), self._votes, 4)
        code.go("stretch0")
        for number, start in enumerate(self._starts):
            code.begin(f"stretch{number}")
            self._stretch(start, threads)
        code.begin("done")
        code.do("ret void")
        # A pointer that a call returns may lead into any of the arrays.
        never_alias = not any(each.op == "call" and "ptr" in each.detail.result for each in self._plan.defined.values())
        return self.frame.functions(name, "void", [], never_alias)

    def _stretch(self, start: str, threads: Value) -> None:
        code, warp, plan = self.code, self._warp, self._plan
        barrier = self._barriers.get(start)
        if barrier and barrier.op == "grid_barrier":
            self.frame.serve("meet_grid", *place_of(barrier.detail))
        warp.given["votes"] = code.load("i32", self._votes, 4)
        code.store(i32(0), self._votes, 4)
        code.store(i32(_DONE), self._next, 4)
        common = {
            name: code.load(plan.types[name], self._common[name], 8)
            for name in self._common
            if name in plan.live[start]
        }
        before, head, tail, following = code.label, code.fresh(), code.fresh(), code.fresh("%t")
        code.go(head)
        code.begin(head)
        self._index = code.let("i32", f"phi i32 [0, %{before}], [{following}, %{tail}]")
        self.frame.select(self._index)
        self._lanes = self._living(barrier is None, threads, tail)
        unset = code.gap()
        warp.begin(self._lanes)
        warp.slots = {
            name: [code.moved(warp.given["saved"], at) for at in places] for name, places in self._saved.items()
        }
        warp.locals = []
        for name in sorted(plan.live[start]):
            if name in common:
                warp.assign(name, [common[name]])
            elif name in plan.recipes:
                recompute(warp, name)
        code.store(i32(0), self._absent_lanes, 4)
        self._may_have_absent_lanes = False
        self._reached: list[str] = []
        self._control.begin([start], self._lanes, tail)
        self._control.enter(start, self._lanes)
        self._control.write_blocks()
        unset += [f"  store {type} undef, {slot}" for type, slot in warp.locals]
        code.begin(tail)
        code.do(f"{following} = add nuw nsw {self._index}, 1")
        after = code.fresh()
        code.branch(code.compare("ult", code.binary("shl", i32(following), 5), threads), head, after)
        code.begin(after)
        cases = " ".join(f"i32 {n}, label %stretch{n}" for n in map(self._starts.index, self._reached))
        code.do(f"switch {code.load('i32', self._next, 4)}, label %done [{cases}]")

    def _living(self, is_first: bool, threads: Value, tail: str) -> Value:
        """The mask of the running warp's threads that have not ended. A warp with none is skipped."""
        code, lanes = self.code, self.frame.lanes_of(self._index, threads)
        if not self._alive:
            return lanes
        slot = code.moved(self._alive, self._index, "i32")
        left = code.load("i32", slot, 4)
        code.store(i32(0), slot, 4)
        if is_first:
            return lanes
        living = code.fresh()
        code.branch(code.compare("ne", left, 0), living, tail)
        code.begin(living)
        return left if self._plan.lanes_may_end or lanes.name != ALL else lanes

    def before_meeting(self, meet: Instruction, is_whole: bool) -> None:
        """Records lanes that the mask names but that are not active.

        If they reach a barrier instead, a GPU would hang.
        """
        code, warp = self.code, self._warp
        mask = meet.operands[0]
        if (
            is_whole
            or not self._barriers
            or not warp.shape(mask).is_uniform
            or names_active_lanes(meet, self._plan.defined)
        ):
            return
        named = warp.scalar(mask)
        missing = code.binary("and", named, code.binary("and", self._lanes, code.binary("xor", warp.mask, -1)))
        with code.unless(code.compare("eq", missing, 0)):
            code.store(missing, self._absent_lanes, 4)
            for value, slot in zip([warp.mask, named, *place_of(meet.detail)], self._absent_at, strict=True):
                code.store(value, slot, 4)
        self._may_have_absent_lanes = True

    def must_wait(self, wait: Instruction) -> Value | None:
        return None

    def stop(self, wait: Instruction, resume: str) -> None:
        code, warp, plan = self.code, self._warp, self._plan
        if self._may_have_absent_lanes and wait.op != "catch_up":
            stuck = code.binary("and", code.load("i32", self._absent_lanes, 4), warp.mask)
            with code.unless(code.compare("eq", stuck, 0)):
                absent_at = [
                    code.load(type, slot, 4)
                    for type, slot in zip(("i32", "i32", "ptr", "i32"), self._absent_at, strict=True)
                ]
                self.frame.serve("fail_deadlocked", self._index, stuck, *absent_at, *place_of(wait.detail))
        number = self._starts.index(resume)
        if plan.trusts_memory:
            earlier = code.load("i32", self._next, 4)
            with code.unless(
                code.binary("or", code.compare("eq", earlier, _DONE), code.compare("eq", earlier, number))
            ):
                self.frame.serve("fail_parted", self._index, *place_of(wait.detail))
        code.store(i32(number), self._next, 4)
        if wait.operands and wait.operands[0].number != 0:
            votes = code.intrinsic("ctpop", "i32", code.binary("and", warp.bits(wait.operands[0]), warp.mask))
            code.store(code.binary("add", code.load("i32", self._votes, 4), votes), self._votes, 4)
        if self._alive:
            code.store(warp.mask, code.moved(self._alive, self._index, "i32"), 4)
        for name in (name for name in self._common if name in plan.live[resume]):
            code.store(warp.fetch(name)[0], self._common[name], 8)
        self._reached.append(resume)


def recompute(warp: Warp, name: str) -> None:
    """Recomputes a value from its recipe, after a wait."""
    for step in warp.plan.recipes[name]:
        arithmetic(warp, step)
    value = Value(warp.plan.types[name], name)
    warp.assign(name, warp.parts(value, value))
