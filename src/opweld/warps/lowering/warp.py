"""The state of a warp during lowering: its active lanes, and each value as scalars, a vector or a bit mask."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from opweld.warps import ir
from opweld.warps.analysis import shapes
from opweld.warps.analysis.plan import WarpPlan
from opweld.warps.analysis.shapes import LaneShape
from opweld.warps.ir import Value
from opweld.warps.layout import LANES
from opweld.warps.lowering.code import ALL, Writer, constants, i32, vector
from opweld.warps.target import VectorUnit

Parts = list[Value]
"""A lowered value: its leaders if it has any, the bit mask of a varying boolean, or else one vector."""


class Warp:
    def __init__(self, code: Writer, plan: WarpPlan, target: VectorUnit) -> None:
        self.code, self.plan, self.target = code, plan, target
        self.mask = i32(ALL)
        """The active lanes. There is always one at least."""
        self.given: dict[str, Value] = {}
        """The leader of each `ir.GIVEN` value; also `votes` and the addresses `exchange`, `saved` and `dummy`."""
        self.slots: dict[str, list[Value]] = {}
        """The memory slots of the values that outlive their basic block."""
        self.locals: list[tuple[str, Value]] = []
        """The type and the address of each slot that was made here."""
        self._forms: dict[tuple[str, str], Parts] = {}

    @property
    def is_full(self) -> bool:
        return self.mask.name == ALL

    def begin(self, mask: Value) -> None:
        self.mask, self._forms = mask, {}

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Wraps code that may be skipped, so that later code does not reuse the values that it computed."""
        forms = dict(self._forms)
        yield
        self._forms = forms

    def either(self, is_quick: Value | None, quick: Callable[[], Parts], slow: Callable[[], Parts]) -> Parts:
        """The results of `quick` if the condition holds or there is none, and otherwise those of `slow`."""
        if is_quick is None:
            return quick()
        code, ends = self.code, []
        labels = code.fresh(), code.fresh(), code.fresh()
        code.branch(code.frozen(is_quick), *labels[:2], is_likely=True)
        for label, way in zip(labels, (quick, slow), strict=False):
            code.begin(label)
            with self.aside():
                ends.append((way(), code.label))
            code.go(labels[2])
        code.begin(labels[2])
        (firsts, one), (seconds, other) = ends
        pairs = zip(firsts, seconds, strict=True)
        return [code.let(a.type, f"phi {a.type} [{a.name}, %{one}], [{b.name}, %{other}]") for a, b in pairs]

    def shape(self, value: Value) -> LaneShape:
        return self.plan.shapes[value.name] if value.is_result else shapes.of_literal(value)

    def part_types(self, name: str) -> list[str]:
        type, run = self.plan.types[name], self.plan.shapes[name].run
        return [type] * (LANES // run) if run else ["i32" if type == "i1" else vector(type)]

    def define(self, value: Value, form: str, parts: Parts) -> None:
        """`form` is `leaders`, `vector` or `bits`; or anything else for a result that only its own block uses."""
        self._forms[value.name, form] = parts

    def held(self, value: Value, form: str) -> Parts | None:
        return self._forms.get((value.name, form))

    def parts(self, value: Value, like: Value) -> Parts:
        """`value` in the same form as `like`."""
        if run := self.shape(like).run:
            return self.leaders(value, run)
        return [self.bits(value) if value.type == "i1" else self.vector(value)]

    def slots_of(self, name: str) -> list[Value]:
        if name not in self.slots:
            made = [(type, self.code.variable(type)) for type in self.part_types(name)]
            self.slots[name] = [slot for _, slot in made]
            self.locals += made
        return self.slots[name]

    def fetch(self, name: str) -> Parts:
        pairs = zip(self.part_types(name), self.slots_of(name), strict=True)
        return [self.code.load(type, slot, alignment_of(type)) for type, slot in pairs]

    def assign(self, name: str, parts: Parts) -> None:
        for part, slot in zip(parts, self.slots_of(name), strict=True):
            self.code.store(part, slot, alignment_of(part.type))

    def _form(self, value: Value, form: str, make: Callable[[], Parts]) -> Parts:
        if (value.name, form) not in self._forms or not value.is_result:
            self._forms[value.name, form] = make()
        return self._forms[value.name, form]

    def scalar(self, value: Value) -> Value:
        return self.leaders(value, LANES)[0]

    def leaders(self, value: Value, run: int) -> Parts:
        """The value of each run's leader. `run` must not be longer than the value's own run."""
        shape = self.shape(value)
        if not value.is_result:
            return [value] * (LANES // run)
        if numbers := shape.numbers:
            return [ir.literal(value.type, number) for number in numbers[::run]]
        given = self.given.get(value.name)
        own = [given] if given else self._form(value, "leaders", lambda: self.fetch(value.name))
        return [self._plus(own[lane // shape.run], shape.offsets[lane]) for lane in range(0, LANES, run)]

    def _plus(self, leader: Value, offset: int) -> Value:
        if leader.type == "ptr" or offset == 0:
            return self.code.moved(leader, offset)
        return self.code.binary("add", leader, ir.literal(leader.type, offset))

    def vector(self, value: Value) -> Value:
        return self._form(value, "vector", lambda: [self._spread(value)])[0]

    def _spread(self, value: Value) -> Value:
        code, shape = self.code, self.shape(value)
        if value.is_result and (numbers := shape.numbers):
            return constants(value.type, numbers)
        if shape.is_varying:
            return (
                code.cast("bitcast", self.bits(value), vector("i1"))
                if value.type == "i1"
                else self.fetch(value.name)[0]
            )
        result = code.concatenated([code.splat(leader, shape.run) for leader in self.leaders(value, shape.run)])
        if shape.is_flat:
            return result
        if value.type == "ptr":
            return code.moved(result, constants("i64", shape.offsets))
        return code.binary("add", result, constants(value.type, shape.offsets))

    def bits(self, value: Value) -> Value:
        """A boolean as an i32 with a bit for each lane."""
        return self._form(value, "bits", lambda: [self._packed(value)])[0]

    def _packed(self, value: Value) -> Value:
        code, shape = self.code, self.shape(value)
        if numbers := shape.numbers:
            return ir.literal("i32", sum((number & 1) << lane for lane, number in enumerate(numbers)))
        if shape.is_flat:
            leaders = self.leaders(value, shape.run)
            total, *others = (
                code.select(code.frozen(leader), lanes_of_run(i, shape.run), 0) for i, leader in enumerate(leaders)
            )
            for other in others:
                total = code.binary("or", total, other)
            return total
        if shape.is_varying and not self.held(value, "vector"):
            return self.fetch(value.name)[0]
        return code.cast("bitcast", code.frozen(self.vector(value)), "i32")

    def active(self) -> Value:
        """The mask as a vector."""
        mask = Value("i1", "%mask")
        return self._form(mask, "vector", lambda: [self.code.cast("bitcast", self.mask, vector("i1"))])[0]

    def if_active(self, leaders: Parts, otherwise: Value) -> Parts:
        """Replaces the leaders of the runs that have no active lane with `otherwise`."""
        if self.is_full or len(leaders) == 1:
            return leaders
        code, run = self.code, LANES // len(leaders)
        is_active = (
            code.compare("ne", code.binary("and", self.mask, lanes_of_run(i, run)), 0) for i in range(len(leaders))
        )
        return [code.select(test, leader, otherwise) for test, leader in zip(is_active, leaders, strict=True)]

    def only_active(self, values: Value, otherwise: Value) -> Value:
        return values if self.is_full else self.code.select(self.active(), values, otherwise)

    def holds_for_all(self, tests: Value) -> Value:
        """Whether a vector of booleans is true in each active lane."""
        code = self.code
        failed = code.binary("xor", code.cast("bitcast", code.frozen(tests), "i32"), -1)
        return code.compare("eq", code.binary("and", failed, self.mask), 0)


def lanes_of_run(index: int, run: int) -> Value:
    return ir.literal("i32", (1 << run) - 1 << index * run)


def alignment_of(type: str) -> int:
    """The alignment of a slot of that type."""
    return 32 if type[0] == "<" else 8
