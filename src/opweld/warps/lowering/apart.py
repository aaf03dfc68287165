"""Lowers a kernel whose threads may wait at different places. The runtime schedules some lanes of one warp at a time.

Each lane saves its own values where it stops. Lanes that resume at one place run together only if their leaders' values
agree, so the shapes that the analysis found still hold.
"""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.analysis.plan import WarpPlan
from opweld.warps.ir import Instruction, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering.code import Writer, i32, vector
from opweld.warps.lowering.collectives import named_lanes
from opweld.warps.lowering.control import Control
from opweld.warps.lowering.frame import CLOSURE, Frame, place_of
from opweld.warps.lowering.in_step import recompute
from opweld.warps.lowering.lane_loops import from_storable, picked, spilled, storable, to_storable
from opweld.warps.lowering.warp import Warp, lanes_of_run
from opweld.warps.reading.types import Types
from opweld.warps.target import VectorUnit

_KINDS = ("barrier", "grid_barrier", "await", "sleep")
"""As `Wait` in emulate/warp_runtime.h. A poll sleeps."""
_POLLS_FOR_A_SLEEP = 4

_WARP, _POINT, _READY, _ALIVE, _VOTES = (i32(f"%{name}") for name in ("warp", "point", "ready", "alive", "votes"))
_MET = Value("ptr", "%met")


class Apart:
    def __init__(self, plan: WarpPlan, target: VectorUnit, types: Types) -> None:
        self._plan, self.code = plan, Writer()
        self._warp = Warp(self.code, plan, target)
        self._waits = {block.targets[0]: block.wait for block in plan.graph.function.values() if block.wait}
        self._starts = [plan.graph.labels[0], *self._waits]
        self.frame = Frame(self._warp, plan.layout.most_warps)
        self._control = Control(self._warp, types, self)
        self._saved: dict[str, int] = {}
        size = 0
        for name in sorted({name for start in self._waits for name in self._to_save(start)}):
            self._saved[name] = size
            size += LANES * ir.bytes_of(storable(plan.types[name]))
        self.frame.for_each_warp("saved", size)
        self._polls, self._running = self.code.variable("i32"), self.code.variable("i32")

    def _to_save(self, start: str) -> list[str]:
        return sorted(self._plan.live[start] - self._plan.recipes.keys() - {self._waits[start].name})

    def text(self, name: str) -> str:
        code, warp, control = self.code, self._warp, self._control
        self.frame.select(_WARP)
        warp.given["votes"] = _VOTES
        code.store(i32(0), self._polls, 4)
        control.begin(self._starts, None, "done")
        cases = " ".join(f"i32 {number}, label %start{number}" for number in range(1, len(self._starts)))
        code.do(f"switch {_POINT}, label %start0 [{cases}]")
        for number, start in enumerate(self._starts):
            code.begin(f"start{number}")
            warp.begin(_READY)
            lanes = self._restore(start) if number else _READY
            code.store(lanes, self._running, 4)
            control.enter(start, lanes)
        control.write_blocks()
        code.begin("done")
        code.do(f"ret {code.load('i32', self._running, 4)}")
        step = self.frame.functions(
            f"{name}.step", "i32", [_WARP, _POINT, _READY, _ALIVE, _VOTES, _MET], never_alias=False
        )
        return step + self.frame.forwarding(name, "run_apart", CLOSURE, Value("ptr", f"{name}.step"))

    def _restore(self, start: str) -> Value:
        """Reloads the saved values for resuming at `start`, and returns the mask of the lanes that resume together."""
        code, warp, plan, lanes = self.code, self._warp, self._plan, _READY
        for name in self._to_save(start):
            type, run = plan.types[name], plan.shapes[name].run
            memory = code.moved(warp.given["saved"], self._saved[name])
            values = code.frozen(code.load(vector(storable(type)), memory))
            if not run:
                self._assign(name, from_storable(code, values, type))
                continue
            # A run with no ready lane reads its last lane, whose value is not used.
            lasts = (ir.literal("i32", 1 << end - 1) for end in range(run, LANES + 1, run))
            own = (
                code.binary("or", code.binary("and", lanes, lanes_of_run(i, run)), last) for i, last in enumerate(lasts)
            )
            firsts = [code.intrinsic("cttz", "i32", each, Value("i1", "true")) for each in own]
            leaders = [code.frozen(picked(code, memory, type, first)) for first in firsts]
            warp.assign(name, leaders)
            spread = to_storable(code, code.concatenated([code.splat(leader, run) for leader in leaders]))
            as_integers = vector(f"i{ir.bits_of(storable(type))}")
            pair = (code.cast("bitcast", each, as_integers) if ir.is_float(type) else each for each in (values, spread))
            lanes = code.binary("and", lanes, code.cast("bitcast", code.compare("eq", *pair), "i32"))
        if (wait := self._waits[start]).name in plan.live[start]:
            self._assign(wait.name, code.cast("trunc", code.load(vector("i64"), _MET), wait.type))
        warp.begin(lanes)
        for name in sorted(plan.live[start] & plan.recipes.keys()):
            recompute(warp, name)
        return lanes

    def _assign(self, name: str, values: Value) -> None:
        is_boolean = self._plan.types[name] == "i1"
        self._warp.assign(name, [self.code.cast("bitcast", values, "i32") if is_boolean else values])

    def before_meeting(self, meet: Instruction, is_whole: bool) -> None:
        """Nothing to check: here a `meet` that does not end its block names only active lanes."""

    def must_wait(self, wait: Instruction) -> Value | None:
        code, warp = self.code, self._warp
        if wait.op == "poll":
            polls = code.binary("add", code.load("i32", self._polls, 4), 1)
            code.store(polls, self._polls, 4)
            return code.compare("uge", polls, _POLLS_FOR_A_SLEEP)
        if wait.op != "await":
            return None
        absent = code.binary("and", _ALIVE, code.binary("xor", warp.mask, -1))
        return code.compare("ne", code.binary("and", named_lanes(warp, wait), absent), 0)

    def stop(self, wait: Instruction, resume: str) -> None:
        code, warp, plan = self.code, self._warp, self._plan
        for name in self._to_save(resume):
            value, run = Value(plan.types[name], name), plan.shapes[name].run
            values = (
                code.concatenated([code.splat(each, run) for each in warp.leaders(value, run)])
                if run
                else warp.vector(value)
            )
            values, memory = to_storable(code, values), code.moved(warp.given["saved"], self._saved[name])
            code.store(code.select(warp.active(), values, code.load(values.type, memory)), memory)
        masks = brought = Value("ptr", "null")
        votes = i32(0)
        if wait.op == "await":
            masks = spilled(code, "masks", code.frozen(warp.vector(wait.operands[0])))
            brought = spilled(code, "brought", code.frozen(code.cast("zext", warp.vector(wait.operands[1]), "i64")))
        elif wait.operands:
            votes = code.binary("and", warp.bits(wait.operands[0]), warp.mask)
        kind = i32(_KINDS.index("sleep" if wait.op == "poll" else wait.op))
        point = i32(self._starts.index(resume))
        self.frame.serve("wait", kind, point, warp.mask, votes, masks, brought, *place_of(wait.detail))
