"""Known bits and value ranges of integers, and how each operation transforms them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from opweld.warps.ir import wrapped


class Facts(NamedTuple):
    bits: int
    known: int
    """How many of the lowest bits are known."""
    residue: int
    """The value of the known bits."""
    low: int
    high: int
    """`low` and `high` are signed and inclusive."""

    @staticmethod
    def of(bits: int, known: int = 0, residue: int = 0, bounds: tuple[int, int] | None = None) -> Facts:
        """Bounds that do not fit the type are dropped, since the number may have wrapped."""
        half = 1 << bits - 1
        low, high = bounds if bounds and -half <= bounds[0] <= bounds[1] < half else (-half, half - 1)
        if known >= bits or low == high:
            number = wrapped(residue, bits) if known >= bits else low
            return Facts(bits, bits, number % (2 * half), number, number)
        return Facts(bits, known, residue % (1 << known), low, high)

    @property
    def number(self) -> int | None:
        return self.low if self.low == self.high else None

    @property
    def zeros(self) -> int:
        """How many of the lowest bits are sure to be zero."""
        return trailing_zeros(self.residue, self.known)

    def either(self, other: Facts) -> Facts:
        known = trailing_zeros(self.residue - other.residue, min(self.known, other.known))
        return Facts.of(self.bits, known, self.residue, (min(self.low, other.low), max(self.high, other.high)))


def constant(bits: int, number: int) -> Facts:
    return Facts.of(bits, bits, number)


def trailing_zeros(number: int, most: int) -> int:
    return min((number & -number).bit_length() - 1, most) if number else most


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_SIGNED: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "eq", "ne")},
    **{f"s{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    **dict.fromkeys(("sext", "trunc", "freeze"), operator.pos),
    "and": operator.and_,
    "or": operator.or_,
    "ashr": operator.rshift,
    "sdiv": _quotient,
    "srem": lambda a, b: a - b * _quotient(a, b),
    "smin": min,
    "smax": max,
    "select": lambda condition, a, b: a if condition else b,
}
_UNSIGNED: dict[str, Callable[..., int]] = {
    **{f"u{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "zext": operator.pos,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "udiv": operator.floordiv,
    "urem": operator.mod,
    "umin": min,
    "umax": max,
    "ctpop": int.bit_count,
}


def evaluate(op: str, bits: int, numbers: tuple[int, ...]) -> int | None:
    """Evaluates `op` on signed numbers of width `bits`. None if `op` is unknown or its result undefined."""
    if op in ("shl", "lshr", "ashr") and not 0 <= numbers[1] < bits:
        return None
    if op in ("udiv", "urem", "sdiv", "srem") and numbers[1] == 0:
        return None
    if op in _UNSIGNED:
        return _UNSIGNED[op](*(number % (1 << bits) for number in numbers))
    return _SIGNED[op](*numbers) if op in _SIGNED else None


def after(op: str, bits: int, operands: tuple[Facts, ...]) -> Facts:
    """What is known of the result of `op`, which has the width `bits`."""
    a, b = operands[0], operands[-1]
    common = min(a.known, b.known)
    if op == "shl" and b.number is not None and 0 <= b.number < bits:
        op, b = "mul", constant(bits, 1 << b.number)
    elif op == "urem" and b.number and b.number > 0 and b.number.bit_count() == 1:
        op, b = "and", constant(bits, b.number - 1)
    if op in ("add", "ptradd"):
        return Facts.of(bits, common, a.residue + b.residue, (a.low + b.low, a.high + b.high))
    if op == "sub":
        return Facts.of(bits, common, a.residue - b.residue, (a.low - b.high, a.high - b.low))
    if op == "mul":
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        known = min(a.known + b.zeros, b.known + a.zeros)
        return Facts.of(bits, known, a.residue * b.residue, (min(corners), max(corners)))
    if op == "shl":
        return Facts.of(bits, a.zeros)
    if op == "and":
        settled = [~facts.residue & (1 << facts.known) - 1 for facts in (a, b)]  # bits that are sure to be zero
        known = trailing_zeros(~(settled[0] | settled[1] | (1 << common) - 1), bits)
        highs = [facts.high for facts in (a, b) if facts.low >= 0]
        return Facts.of(bits, known, a.residue & b.residue, (0, min(highs)) if highs else None)
    if op in ("or", "xor"):
        bounds = (0, (1 << max(a.high, b.high).bit_length()) - 1) if min(a.low, b.low) >= 0 else None
        return Facts.of(bits, common, _SIGNED[op](a.residue, b.residue), bounds)
    if op in ("lshr", "ashr", "udiv", "sdiv", "urem", "srem"):
        return _after_division(op, bits, a, b)
    if op in ("sext", "trunc", "freeze") or (op == "zext" and a.low >= 0):
        return Facts.of(bits, a.known, a.residue, (a.low, a.high))
    if op == "zext":
        return Facts.of(bits, a.known, a.residue, (0, (1 << a.bits) - 1))
    if op == "select":
        return operands[1].either(b)
    return a.either(b) if op in ("smin", "smax", "umin", "umax") else Facts.of(bits)


def _after_division(op: str, bits: int, a: Facts, b: Facts) -> Facts:
    if op in ("lshr", "ashr"):
        if b.number is None or not 0 <= b.number < bits - 1:
            return Facts.of(bits)
        b = constant(bits, 1 << b.number)
    if op in ("urem", "srem"):
        bounds = (0, b.high - 1) if b.low > 0 and (op == "urem" or a.low >= 0) else None
        return Facts.of(bits, min(a.known, b.zeros), a.residue, bounds)
    if b.low <= 0:
        return Facts.of(bits)
    if a.low < 0 and op != "ashr":
        return Facts.of(bits, bounds=None if op == "sdiv" else (0, ((1 << bits) - 1) // b.low))
    shift = b.zeros if b.number and b.number.bit_count() == 1 else bits
    return Facts.of(bits, max(0, a.known - shift), a.residue >> shift, (a.low // b.high, a.high // b.low))
