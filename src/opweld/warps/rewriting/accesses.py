"""Turns the lanes' loads and stores into a warp's reads and writes.

Each address is split into what the lanes share and an index, as narrow as it can be. Accesses to neighbouring
elements, such as the members of a float4, become one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.analysis.origins import Origins
from opweld.warps.analysis.sums import Sum, Sums, Term
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.ir import Builder, Instruction, Routine, Rows, Value

_MOST_ELEMENTS = 8
_NONE = ir.literal("i32", 0)

Terms = Iterable[tuple[Term, int]]


class _Member(NamedTuple):
    address: Sum
    position: int
    instruction: Instruction

    @property
    def element(self) -> str:
        each = self.instruction
        return each.type if each.op == "load" else each.operands[1].type


def with_reads_and_writes(lanes: Uniformity) -> Routine:
    return _Rewriter(lanes).function()


def _root(address: Sum) -> Value:
    return next(term.value for term, _ in address.terms if term.value.type == "ptr")


class _Rewriter:
    def __init__(self, lanes: Uniformity) -> None:
        self._lanes = lanes
        self._sums = Sums(lanes)
        self._origins = Origins(lanes.graph.function)
        self._out = Builder("a")

    def function(self) -> Routine:
        out = self._out
        for out.label, block in self._lanes.graph.function.items():
            groups = [group for run in self._runs(block.instructions) for group in self._groups(run)]
            grouped = {member.position for group in groups for member in group}
            at = {(min if g[0].instruction.op == "load" else max)(m.position for m in g): g for g in groups}
            for i, each in enumerate(block.instructions):
                if i in at:
                    self._add(at[i])
                elif i not in grouped:
                    out.keep(each)
            out.end(block.targets, block.condition)
        return out.function

    def _runs(self, instructions: tuple[Instruction, ...]) -> Iterator[list[_Member]]:
        """Lists accesses whose addresses differ only by a constant, with no conflicting access between them."""
        running: dict[tuple[object, ...], list[_Member]] = {}
        for i, each in enumerate(instructions):
            if each.op != "load" and each.op not in ir.WRITES:
                continue
            key: tuple[object, ...] = ()
            is_plain = each.op in ("load", "store") and not each.detail.ordering
            if is_plain and (each.op == "store" or self._lanes.shapes[each.name].is_varying):
                member = _Member(self._sums.of(each.operands[0], self._out.label), i, each)
                is_alone = each.detail.is_volatile or member.element == "ptr"
                key = (each.op, member.address.terms, ir.bytes_of(member.element), i if is_alone else None)
            for other, run in list(running.items()):
                if other == key:
                    is_in_the_way = any(earlier.address == member.address for earlier in run)
                else:
                    first = run[0].instruction
                    may_overlap = not is_plain or self._origins.may_overlap(
                        each.operands[0].name, first.operands[0].name
                    )
                    is_in_the_way = may_overlap and (each.op != "load" or first.op != "load" or each.detail.is_volatile)
                if is_in_the_way:
                    yield running.pop(other)
            if key:
                running.setdefault(key, []).append(member)
        yield from running.values()

    def _groups(self, run: list[_Member]) -> Iterator[list[_Member]]:
        size, pitch = ir.bytes_of(run[0].element), self._pitch(run) if len(run) > 1 else 0
        span = max(m.address.constant for m in run) - min(m.address.constant for m in run) + size
        if run[0].instruction.op == "store" and span > pitch:  # lanes may store to the same bytes, so order matters
            pairs = itertools.pairwise(run)
            is_ascending = all(first.address.constant < second.address.constant for first, second in pairs)
            pitch = pitch if is_ascending else 0
        group: list[_Member] = []
        for member in sorted(run, key=lambda member: member.address.constant):
            is_next = group and member.address.constant == group[-1].address.constant + size
            if group and not (is_next and len(group) < min(_MOST_ELEMENTS, pitch // size)):
                yield group
                group = []
            group.append(member)
        yield group

    def _pitch(self, run: list[_Member]) -> int:
        """The estimated distance in bytes between neighbouring lanes' addresses.

        Zero if many lanes share an address.
        """
        label, terms = self._out.label, []
        for term, factor in run[0].address.terms:
            inner = self._sums.of(term.value, label).terms if term.extension else [(term, 1)]
            terms += [(self._lanes.at(part.value, label), factor * times) for part, times in inner]
        if any(shape.is_varying for shape, _ in terms):
            step = math.gcd(*(factor for shape, factor in terms if not shape.is_uniform))
            return max(step, *(member.instruction.detail.alignment for member in run))
        offsets = [sum(shape.offsets[lane] * factor for shape, factor in terms) for lane in range(8)]
        return min((abs(b - a) for a, b in itertools.pairwise(offsets) if a != b), default=0) if offsets[3] else 0

    def _add(self, group: list[_Member]) -> None:
        out, first = self._out, group[0].instruction
        is_local = self._origins.is_in(first.operands[0].name, "shared", "private")
        base, head, index, scale, extension = self._split(group[0].address, is_local)
        rows = Rows(group[0].element, len(group), is_local, first.detail.is_volatile, scale, extension)
        rows = rows._replace(is_small=is_local and self._lanes.at(_root(group[0].address), out.label).is_uniform)
        place = (out.moved(base, group[0].address.constant), head, index)
        if first.op == "store":
            values = [self._cast(member.instruction.operands[1], rows.element) for member in group]
            out.add("write", "void", *place, *values, detail=rows)
            return
        result = out.add("read", "tuple", *place, detail=rows)
        for i, member in enumerate(group):
            out.name(
                member.instruction.name, self._cast(out.add("part", rows.element, result, detail=i), member.element)
            )

    def _cast(self, value: Value, type: str) -> Value:
        return value if value.type == type else self._out.add("bitcast", type, value)

    def _split(self, address: Sum, is_local: bool) -> tuple[Value, Value, Value, int, str]:
        """The base, the head, the index, the scale and the extension of `Rows`, without the constant."""
        label = self._out.label
        root = _root(address)
        terms = [(term, factor) for term, factor in address.terms if term.value != root]
        varying = [pair for pair in terms if self._sums.shape(pair[0], label).is_varying]
        uniform = [pair for pair in terms if self._sums.shape(pair[0], label).is_uniform]
        has_uniform_root = self._lanes.at(root, label).is_uniform
        if len(varying) == 1 and not (is_local and has_uniform_root) and (term := varying[0][0]).extension:
            others = [pair for pair in terms if pair not in varying]
            if not self._lanes.at(term.value, label).is_varying:
                return self._base(root, others), _NONE, term.value, varying[0][1], term.extension
            if has_uniform_root and others == uniform:
                return self._base(root, others), *self._halves([(term, 1)]), varying[0][1], term.extension
        if not varying or not has_uniform_root:
            return self._base(root, terms), _NONE, _NONE, 1, ""
        if is_local:  # the offset is small, so 32 bits give it exactly whatever wraps on the way
            scale = math.gcd(8, *(factor for _, factor in terms))
            return root, *self._halves([(term, factor // scale) for term, factor in terms]), scale, "sext"
        rest = [pair for pair in terms if pair not in uniform]
        scale = math.gcd(*(factor for _, factor in rest))
        index = self._total("i64", [(term, factor // scale) for term, factor in rest])
        return self._base(root, uniform), ir.literal("i64", 0), index, scale, ""

    def _halves(self, terms: Terms) -> tuple[Value, Value]:
        """Splits a 32-bit sum into its uniform part and the rest. The rest is often loop-invariant."""
        label, constant, parts = self._out.label, 0, []
        for term, factor in terms:
            inner = self._sums.of(term.value, label)
            constant += inner.constant * factor
            parts += [(part, times * factor) for part, times in inner.terms]
        uniform = [pair for pair in parts if self._lanes.at(pair[0].value, label).is_uniform]
        head = self._total("i32", [*uniform, *([(Term(ir.literal("i32", constant)), 1)] if constant else [])])
        return head, self._total("i32", [pair for pair in parts if pair not in uniform])

    def _scaled(self, type: str, term: Term, factor: int) -> Value:
        return self._out.times(self._out.resized(term.value, type, term.extension), factor)

    def _total(self, type: str, terms: Terms) -> Value:
        total, *others = [self._scaled(type, *pair) for pair in terms] or [ir.literal(type, 0)]
        for other in others:
            total = self._out.add("add", type, total, other)
        return total

    def _base(self, root: Value, terms: Terms) -> Value:
        for pair in terms:
            root = self._out.moved(root, self._scaled("i64", *pair))
        return root
