"""Lowers control flow between two waits. Each block has a mask of its waiting lanes; analysis/turns.py orders them."""

from __future__ import annotations

from typing import Protocol

from opweld.warps import ir
from opweld.warps.analysis.origins import Origins
from opweld.warps.analysis.turns import INACTIVE, Turns
from opweld.warps.ir import Instruction, Value
from opweld.warps.lowering import atomics, collectives, lane_loops, memory
from opweld.warps.lowering.arithmetic import arithmetic
from opweld.warps.lowering.code import i32, vector
from opweld.warps.lowering.warp import Parts, Warp
from opweld.warps.reading.types import Types

_SIMPLE = {
    "read": memory.read,
    "write": memory.write,
    "part": memory.part,
    "meet": collectives.meet,
    "await": collectives.meet,
    "permute": collectives.permute,
    "publish": collectives.publish,
}


class Scheduler(Protocol):
    def before_meeting(self, meet: Instruction, is_whole: bool) -> None:
        """Called before a `meet` inside a block.

        `is_whole` says that no lane of the warp is waiting at another block.
        """

    def must_wait(self, wait: Instruction) -> Value | None:
        """For a wait that ends a block: whether the lanes have to stop there; None if they always do."""

    def stop(self, wait: Instruction, resume: str) -> None:
        """Makes the active lanes wait. They resume at the block `resume`."""


class Control:
    def __init__(self, warp: Warp, types: Types, scheduler: Scheduler) -> None:
        self._warp, self._types, self._scheduler = warp, types, scheduler
        self._code, self._plan = warp.code, warp.plan
        self._origins = Origins(warp.plan.whole)
        self._used = ir.uses(warp.plan.whole)
        self._outliving = set().union(*warp.plan.live.values())
        self._resets = self._variable_resets()

    def begin(self, starts: list[str], lanes: Value | None, end: str) -> None:
        """Prepares a run from any of `starts` to the label `end`.

        `lanes` is the mask of its lanes, if that is known.
        """
        self.turns = Turns(self._plan.graph, self._plan.branches, starts)
        self._lanes, self._end, self._prefix = lanes, end, self._code.fresh("r")
        self._masks = {label: self._code.variable("i32") for label in self.turns.others}
        self._awaited = set().union(*self.turns.others.values()) | self.turns.unsure
        for label in (label for label in self._masks if label in self._awaited):
            self._code.store(i32(0), self._masks[label], 4)

    def enter(self, start: str, lanes: Value) -> None:
        self._code.store(lanes, self._masks[start], 4)
        self._code.go(f"{self._prefix}.{start}")

    def write_blocks(self) -> None:
        for label in (label for label in self._plan.graph.labels if label in self.turns.others):
            self._block(label)

    def _block(self, label: str) -> None:
        code, warp, block = self._code, self._warp, self._plan.graph.function[label]
        is_whole = not self.turns.others[label]
        if label in self.turns.unsure and not is_whole:
            code.begin(f"{self._prefix}.{label}.maybe")
            has_lanes = code.compare("ne", code.load("i32", self._masks[label], 4), 0)
            code.branch(has_lanes, f"{self._prefix}.{label}", self._next(label, ()))
        code.begin(f"{self._prefix}.{label}")
        warp.begin(self._lanes if is_whole and self._lanes else code.load("i32", self._masks[label], 4))
        if label in self._awaited:
            code.store(i32(0), self._masks[label], 4)
        wait = block.wait
        for each in block.instructions[:-1] if wait else block.instructions:
            if each.op == "meet":
                self._scheduler.before_meeting(each, is_whole)
            self._instruction(each)
        for name in self._resets.get(label, ()):
            if name not in warp.slots or (warp.part_types(name)[0], warp.slots[name][0]) in warp.locals:
                warp.assign(name, [Value(type, "undef") for type in warp.part_types(name)])
        if wait:
            self._wait(label, wait)
        elif label in self._plan.branches:
            self._diverge(label)
        else:
            self._branch(label)

    def _instruction(self, each: Instruction) -> None:
        warp, op = self._warp, each.op
        if op in ir.ARITHMETIC:
            arithmetic(warp, each)
        elif op in _SIMPLE:
            _SIMPLE[op](warp, each)
        elif op == "load" and not warp.shape(each.value).is_varying:
            memory.load(warp, each)
        elif op in ("load", "store", "atomicrmw", "cmpxchg"):
            is_local = self._origins.is_in(each.operands[0].name, "shared", "private")
            atomics.atomic(warp, each, is_local, each.name in self._used)
        elif op == "call":
            lane_loops.call(warp, each, self._types)
        elif op == "fence":
            self._code.do(f"fence {each.detail.ordering}")
        elif op in ("active", "votes", "ballot"):
            found = (
                warp.mask if op == "active" else warp.given["votes"] if op == "votes" else warp.bits(each.operands[0])
            )
            warp.define(each.value, "leaders", [found])
        if each.name in self._outliving:
            warp.assign(each.name, warp.parts(each.value, each.value))

    def _wait(self, label: str, wait: Instruction) -> None:
        code, (resume,) = self._code, self._plan.graph.function[label].targets
        if must := self._scheduler.must_wait(wait):
            stop, go_on = code.fresh(), code.fresh()
            code.branch(code.binary("xor", must, Value("i1", "true")), go_on, stop, is_likely=True)
            code.begin(go_on)
            with self._warp.aside():
                self._instruction(wait)
                self._branch(label)
            code.begin(stop)
        self._scheduler.stop(wait, resume)
        code.go(self._next(label, (INACTIVE,)))

    def _branch(self, label: str) -> None:
        """All active lanes go the same way."""
        code, warp, block = self._code, self._warp, self._plan.graph.function[label]
        edges = [code.fresh() for _ in block.targets]
        if block.condition:
            code.branch(warp.scalar(block.condition), edges[0], edges[1])
        else:
            code.go(edges[0] if edges else self._next(label, (INACTIVE,)))
        for edge, target in zip(edges, block.targets, strict=True):
            code.begin(edge)
            with warp.aside():
                self._hand_over(label, target, warp.mask, self._moved(label, target))
            code.go(self._next(label, (target,)))

    def _diverge(self, label: str) -> None:
        code, warp, graph = self._code, self._warp, self._plan.graph
        block = graph.function[label]
        assert block.condition
        taken = code.binary("and", warp.mask, warp.bits(block.condition))
        sides = list(zip(block.targets, (taken, code.binary("xor", warp.mask, taken)), strict=True))
        # An exit must read the loop's variables before the other edge assigns them. It is skipped if no lane takes it.
        for target, lanes in sides:
            if self._is_exit(label, target) and not graph.is_end(target):
                with code.unless(code.compare("eq", lanes, 0), is_likely=False), warp.aside():
                    self._hand_over(label, target, lanes, self._moved(label, target))
        others = [(target, lanes) for target, lanes in sides if not self._is_exit(label, target)]
        for (target, lanes), values in zip(others, [self._moved(label, target) for target, _ in others], strict=True):
            self._hand_over(label, target, lanes, values)
        code.go(self._next(label, block.targets))

    def _is_exit(self, label: str, target: str) -> bool:
        loops = self._plan.graph.loops
        return bool(loops[label]) and loops[label][0] not in loops[target]

    def _moved(self, label: str, target: str) -> list[tuple[Value, Parts]]:
        warp, moves = self._warp, self._plan.moves.get((label, target), ())
        needed = (pair for pair in moves if not pair[1].is_undefined and not warp.shape(pair[0]).numbers)
        return [(variable, warp.parts(value, variable)) for variable, value in needed]

    def _hand_over(self, label: str, target: str, lanes: Value, values: list[tuple[Value, Parts]]) -> None:
        code, warp = self._code, self._warp
        if target not in self._masks:
            return
        has_others = target in self.turns.others[label]
        for variable, parts in values:
            if warp.shape(variable).is_varying and (has_others or variable.name in self._plan.kept):
                parts = [self._blended(variable, lanes, parts[0])]
            warp.assign(variable.name, parts)
        code.store(
            code.binary("or", code.load("i32", self._masks[target], 4), lanes) if has_others else lanes,
            self._masks[target],
            4,
        )

    def _blended(self, variable: Value, lanes: Value, new: Value) -> Value:
        code, (old,) = self._code, self._warp.fetch(variable.name)
        if variable.type != "i1":
            return code.select(code.cast("bitcast", lanes, vector("i1")), new, old)
        others = code.binary("and", code.frozen(old), code.binary("xor", lanes, -1))
        return code.binary("or", others, code.binary("and", new, lanes))

    def _next(self, label: str, targets: tuple[str, ...]) -> str:
        first, is_sure = self.turns.jump(label, targets)
        if first == INACTIVE:
            return self._end
        return f"{self._prefix}.{first}{'' if is_sure or not self.turns.others[first] else '.maybe'}"

    def _variable_resets(self) -> dict[str, list[str]]:
        """For each block, the variables to reset to undef there.

        A blend reads a variable's old value, so without the reset LLVM would keep it alive through the outer loops.
        """
        graph, found = self._plan.graph, dict[str, list[str]]()
        meeting = {variable.name: target for (_, target), moves in self._plan.moves.items() for variable, _ in moves}
        for name, label in (meeting | self._plan.kept).items():
            if self._plan.shapes[name].is_varying and (name in self._plan.kept or label not in graph.latch):
                above = graph.dominator[label]
                while graph.loops[above] and graph.loops[above][0] not in graph.loops[label]:
                    above = graph.dominator[above]
                found.setdefault(above, []).append(name)
        return found
