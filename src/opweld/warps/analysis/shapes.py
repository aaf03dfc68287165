"""A value's shape: how it differs between the lanes of a warp. Also how each operation transforms shapes.

The lanes are cut into runs of equal length. The first lane of a run is its leader, and each lane holds its leader's
value plus a fixed offset. A leader's result is computed from the operands' leaders, so a run costs one scalar
operation. Leaders are computed even if their lanes are not active, but only the values of active lanes are meaningful.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opweld.warps import ir
from opweld.warps.analysis import facts
from opweld.warps.analysis.facts import Facts
from opweld.warps.ir import wrapped
from opweld.warps.layout import LANES

Offsets = tuple[int, ...]

FLAT: Offsets = (0,) * LANES
RUNS = (32, 16, 8)
"""Shorter runs would take more scalar operations than a vector does."""


class LaneShape(NamedTuple):
    run: int
    """The length of a run. Zero if the value is varying: nothing is known, and it needs a vector."""
    offsets: Offsets
    facts: Facts
    """What is known of every leader's value."""

    @property
    def is_varying(self) -> bool:
        return self.run == 0

    @property
    def is_flat(self) -> bool:
        return self.run > 0 and self.offsets == FLAT

    @property
    def is_uniform(self) -> bool:
        return self.run == LANES and self.offsets == FLAT

    @property
    def numbers(self) -> Offsets | None:
        """Each lane's value, if those are constants."""
        leader = self.facts.number
        if leader is None or self.is_varying:
            return None
        return tuple(wrapped(leader + offset, self.facts.bits) for offset in self.offsets)

    def stays_within(self, known: int) -> bool:
        """Whether all lanes of a run agree in all but their lowest `known` bits."""
        residue = self.facts.residue % (1 << known)
        return (
            known <= self.facts.known and residue + min(self.offsets) >= 0 and residue + max(self.offsets) < 1 << known
        )

    def never_wraps(self, is_signed: bool) -> bool:
        """Whether adding an offset to a leader is sure to give what it would in a wider type."""
        half = 1 << self.facts.bits - 1
        fits = (
            self.facts.low + min(self.offsets) >= (-half if is_signed else 0)
            and self.facts.high + max(self.offsets) < half
        )
        return fits or self.stays_within(min(self.facts.known, self.facts.bits - 1))


VARYING = LaneShape(0, (), Facts.of(64))


def uniform(type: str, known: Facts | None = None) -> LaneShape:
    return LaneShape(LANES, FLAT, known or Facts.of(ir.bits_of(type)))


@functools.lru_cache(maxsize=4096)
def of_literal(value: ir.Value) -> LaneShape:
    number = value.number
    return uniform(value.type, None if number is None else facts.constant(ir.bits_of(value.type), number))


def of_numbers(bits: int, numbers: Sequence[int]) -> LaneShape:
    return LaneShape(LANES, _from_leaders(numbers, LANES, bits), facts.constant(bits, numbers[0]))


def _from_leaders(numbers: Sequence[int], run: int, bits: int) -> Offsets:
    return tuple(wrapped(number - numbers[lane - lane % run], bits) for lane, number in enumerate(numbers))


@functools.lru_cache(maxsize=4096)
def in_runs(shape: LaneShape, run: int) -> LaneShape:
    """The same value, described with shorter runs."""
    if run == shape.run:
        return shape
    starts, old = shape.offsets[::run], shape.facts
    known = min(facts.trailing_zeros(start, old.known) for start in starts)
    new = Facts.of(old.bits, known, old.residue, (old.low + min(starts), old.high + max(starts)))
    return LaneShape(run, _from_leaders(shape.offsets, run, old.bits), new)


def _choices(type: str, shapes: Iterable[LaneShape]) -> list[int]:
    """The possible run lengths of a result, longest first. A float is cheaper as a vector than as several scalars."""
    longest = min(shape.run for shape in shapes)
    return [run for run in RUNS if run <= longest and (run == LANES or not ir.is_float(type))]


def either(type: str, first: LaneShape, second: LaneShape) -> LaneShape:
    """The shape of a value that is either `first` or `second`, with the same choice for the whole warp."""
    for run in _choices(type, (first, second)):
        one, other = in_runs(first, run), in_runs(second, run)
        if one.offsets == other.offsets:
            return one._replace(facts=one.facts.either(other.facts))
    return VARYING


def loaded(type: str, address: LaneShape) -> LaneShape:
    flat = [run for run in _choices(type, [address]) if in_runs(address, run).is_flat]
    return uniform(type)._replace(run=flat[0]) if flat else VARYING


@functools.lru_cache(maxsize=4096)
def after(op: str, type: str, operands: tuple[LaneShape, ...]) -> LaneShape:
    """The shape of an arithmetic result. For a comparison `op` is its predicate, and for an intrinsic its name."""
    bits = ir.bits_of(type)
    rows = [shape.numbers for shape in operands]
    if type[0] == "i" and all(rows):
        numbers = [facts.evaluate(op, operands[-1].facts.bits, lane) for lane in zip(*filter(None, rows), strict=True)]
        if None not in numbers:
            return of_numbers(bits, [number or 0 for number in numbers])
    for run in _choices(type, operands):
        shapes = [in_runs(shape, run) for shape in operands]
        if (offsets := FLAT if all(shape.is_flat for shape in shapes) else _offsets(op, shapes)) is not None:
            known = facts.after(op, bits, tuple(shape.facts for shape in shapes)) if type[0] == "i" else Facts.of(bits)
            return LaneShape(run, offsets if offsets is FLAT else _from_leaders(offsets, run, bits), known)
    return VARYING


def _offsets(op: str, shapes: list[LaneShape]) -> Sequence[int] | None:
    """Each lane's result, up to a term that is the same for its whole run. None if that cannot be shown."""
    a, b = shapes[0], shapes[-1]
    if op in ("add", "ptradd", "sub"):
        return [x - y if op == "sub" else x + y for x, y in zip(a.offsets, b.offsets, strict=True)]
    if op in ("trunc", "freeze", "ptrtoint") or (op == "inttoptr" and a.facts.bits == 64):
        return a.offsets
    if op in ("sext", "zext"):
        return a.offsets if a.facts.bits > 1 and a.never_wraps(op == "sext") else None
    if op == "select":
        return b.offsets if a.is_flat and shapes[1].offsets == b.offsets else None
    if op in ("mul", "and", "or", "xor") and a.is_flat:
        a, b = b, a
    if op in ("slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"):
        return FLAT if _compare_alike(op, a, b) else None
    if len(shapes) != 2 or not b.is_flat:
        return None
    number = b.facts.number
    if op in ("udiv", "urem", "sdiv", "srem"):
        is_natural = a.facts.low + min(a.offsets) >= 0 and a.never_wraps(True) and b.facts.low > 0
        return _divided(op[1:], a, b.facts.zeros, number) if op[0] == "u" or is_natural else None
    if number is None:
        return None
    if op == "mul" or (op == "shl" and 0 <= number < a.facts.bits):
        return [offset * (number if op == "mul" else 1 << number) for offset in a.offsets]
    if op in ("lshr", "ashr") and 0 <= number < a.facts.bits:
        return _divided("div", a, number, 1 << number, is_signed=op == "ashr")
    return _masked(op, a, number) if op in ("and", "or", "xor") else None


def _compare_alike(op: str, a: LaneShape, b: LaneShape) -> bool:
    """Whether a comparison has one result in each run: the high bits are the same in a run, and the low ones agree."""
    known = min(a.facts.known, b.facts.known, a.facts.bits - 1)
    if not (a.stays_within(known) and b.stays_within(known)):
        return False
    lows = ([shape.facts.residue % (1 << known) + offset for offset in shape.offsets] for shape in (a, b))
    return len({facts.evaluate(op, a.facts.bits, pair) for pair in zip(*lows, strict=True)}) == 1


def _divided(op: str, a: LaneShape, zeros: int, divisor: int | None, is_signed: bool = False) -> Sequence[int] | None:
    """The offsets of a quotient or a remainder. The divisor is a multiple of 2 ** zeros."""
    if a.stays_within(min(a.facts.known, zeros, a.facts.bits - 1)):
        return FLAT if op == "div" else a.offsets
    if divisor == 1 << zeros and zeros <= a.facts.known and (op == "rem" or a.never_wraps(is_signed)):
        return [divmod(a.facts.residue + offset, divisor)[op == "rem"] for offset in a.offsets]
    return None


def _masked(op: str, a: LaneShape, number: int) -> Sequence[int] | None:
    """The offsets after a bitwise `op` with a constant. A carry is harmless if its higher bits are all the same."""
    known = min(a.facts.known, a.facts.bits - 1)
    if number >> known not in (0, -1) and not a.stays_within(known):
        return None
    apply = {"and": int.__and__, "or": int.__or__, "xor": int.__xor__}[op]
    return [apply(a.facts.residue + offset, number) for offset in a.offsets]
