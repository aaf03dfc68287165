"""An address or an integer as a sum of terms, each times a constant."""

from __future__ import annotations

from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.analysis import shapes
from opweld.warps.analysis.shapes import LaneShape
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.ir import Instruction, Value

_DEEPEST = 16


class Term(NamedTuple):
    value: Value
    extension: str = ""
    """`sext` or `zext`, if the value is an i32 in a sum of 64 bits."""


class Sum(NamedTuple):
    terms: tuple[tuple[Term, int], ...]
    """In the order in which they are defined. An address has one that is a pointer."""
    constant: int


class Sums:
    def __init__(self, lanes: Uniformity) -> None:
        self._lanes = lanes
        self._defined = ir.definitions(lanes.graph.function)
        self._order = {name: i for i, name in enumerate(self._defined)}

    def shape(self, term: Term, label: str) -> LaneShape:
        shape = self._lanes.at(term.value, label)
        return shapes.after(term.extension, "i64", (shape,)) if term.extension else shape

    def of(self, value: Value, label: str) -> Sum:
        """`value` as a sum, as it is seen in block `label`.

        A uniform term is not split further, except for its constant.
        """
        factors: dict[Term, int] = {}
        constant = 0
        waiting = [(Term(value), 1, 0)]
        while waiting:
            term, factor, depth = waiting.pop()
            if (number := term.value.number) is not None:
                constant += factor * (number % (1 << 32) if term.extension == "zext" else number)
            elif depth < _DEEPEST and (parts := self._parts(term, label)):
                waiting += [(part, factor * times, depth + 1) for part, times in parts]
            else:
                factors[term] = factors.get(term, 0) + factor
        bits = ir.bits_of(value.type)
        terms = [(term, ir.wrapped(factor, bits)) for term, factor in factors.items() if factor % (1 << bits)]
        terms.sort(key=lambda pair: (self._order.get(pair[0].value.name, -1), pair[0]))
        return Sum(tuple(terms), ir.wrapped(constant, bits))

    def _parts(self, term: Term, label: str) -> list[tuple[Term, int]]:
        each = self._defined.get(term.value.name)
        if not each or not each.operands or self._lanes.loop_left(each.name, label):
            return []
        number = each.operands[-1].number
        is_uniform = self._lanes.at(term.value, label).is_uniform
        if each.op in ("add", "ptradd", "sub"):
            if number is None and (is_uniform or (term.extension and not self._is_worth_splitting(term, each, label))):
                return []
            if term.extension and {"sext": "nsw", "zext": "nuw"}[term.extension] not in each.flags:
                return []
            first, second = (Term(operand, term.extension) for operand in each.operands)
            return [(first, 1), (second, -1 if each.op == "sub" else 1)]
        if is_uniform or term.extension:
            return []
        if each.op in ("sext", "zext") and (each.operands[0].type, each.type) == ("i32", "i64"):
            return [(Term(each.operands[0], each.op), 1)]
        if number is not None and (each.op == "mul" or (each.op == "shl" and 0 <= number < ir.bits_of(each.type))):
            return [(Term(each.operands[0]), number if each.op == "mul" else 1 << number)]
        return []

    def _is_worth_splitting(self, term: Term, each: Instruction, label: str) -> bool:
        """Whether extending the two operands separately leaves less to test at run time."""
        halves = [self.shape(Term(operand, term.extension), label) for operand in each.operands]
        is_simpler = any(half.is_uniform for half in halves) or not any(half.is_varying for half in halves)
        return is_simpler and self.shape(term, label).is_varying
