"""The sizes and members of LLVM's types, on x86-64 and AArch64."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from opweld.warps.ir import bits_of, bytes_of
from opweld.warps.reading.tokens import Tokens


class Form(NamedTuple):
    size: int
    alignment: int
    members: tuple[tuple[str, int], ...] = ()
    """A struct's types and offsets."""
    element: str = ""
    length: int = 0
    """`element` and `length` describe an array or a vector."""


class Leaf(NamedTuple):
    type: str
    offset: int
    path: tuple[tuple[str, int], ...]
    """The types that hold it, from the outside in, each with the index to take there."""


def is_scalar(type: str) -> bool:
    return type[0] not in "%[{<"


def is_vector(type: str) -> bool:
    return type[0] == "<" and type[2] != "{"


class Types:
    def __init__(self, named: Mapping[str, str]) -> None:
        """`named` has the line that defines each named struct."""
        self._named = named
        self._forms: dict[str, Form] = {}

    def form(self, type: str) -> Form:
        if type not in self._forms:
            self._forms[type] = self._measure(type)
        return self._forms[type]

    def member(self, type: str, index: int) -> tuple[str, int]:
        """Its type and its offset."""
        form = self.form(type)
        return (form.element, index * self.form(form.element).size) if form.element else form.members[index]

    def scalars(self, type: str) -> list[Leaf]:
        if is_scalar(type):
            return [] if type == "void" else [Leaf(type, 0, ())]
        form = self.form(type)
        members = (self.member(type, i) for i in range(form.length or len(form.members)))
        return [
            Leaf(inner.type, offset + inner.offset, ((type, i), *inner.path))
            for i, (member, offset) in enumerate(members)
            for inner in self.scalars(member)
        ]

    def _measure(self, type: str) -> Form:
        if is_scalar(type):
            size = _power_of_two(bytes_of(type))
            return Form(size, min(size, 16))
        tokens = Tokens(self._named[type].rpartition(" = type ")[2] if type[0] == "%" else type)
        opening = tokens.take()
        if opening == "{" or tokens.accept("{"):
            return self._struct(tokens, is_packed=opening == "<")
        count = int(tokens.take())
        tokens.expect("x")
        element = tokens.group()
        if opening == "<":
            size = _power_of_two((count * bits_of(element) + 7) // 8)
            return Form(size, size, (), element, count)
        return Form(count * self.form(element).size, self.form(element).alignment, (), element, count)

    def _struct(self, tokens: Tokens, is_packed: bool) -> Form:
        members, size, alignment = [], 0, 1
        while not tokens.accept("}"):
            member = tokens.group()
            needed = 1 if is_packed else self.form(member).alignment
            members.append((member, size + -size % needed))
            size, alignment = members[-1][1] + self.form(member).size, max(alignment, needed)
            tokens.accept(",")
        return Form(size + -size % alignment, alignment, tuple(members))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
