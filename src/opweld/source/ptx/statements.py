"""Finds the asm statements of preprocessed C++ that hold PTX."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from opweld.source.code import Code

_KEYWORDS = ("asm", "__asm", "__asm__")
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_PTX = r"\s*(?:[\w$%=]+:\s*)?(?:[{}@]|\.(?:reg|pragma|local|shared)\b|[a-z]\w*\.[a-z]|(?:trap|exit|brkpt|bra)\b)"
_ESCAPES = {"n": "\n", "t": "\t", "r": "\n"}


class Operand(NamedTuple):
    constraint: str
    expression: str

    @property
    def is_output(self) -> bool:
        return self.constraint.startswith(("=", "+"))


class Piece(NamedTuple):
    """One string literal of the template."""

    token: int
    start: int
    is_raw: bool


class Asm(NamedTuple):
    first: int
    last: int
    """Its semicolon."""
    template: str
    """With spaces in place of comments."""
    pieces: list[Piece]
    operands: list[Operand]

    def place_of(self, offset: int) -> tuple[int, int]:
        """The token that holds this part of the template, and how many of its lines come before it."""
        piece = next(piece for piece in reversed(self.pieces) if piece.start <= offset)
        return piece.token, self.template.count("\n", piece.start, offset) if piece.is_raw else 0


def find(code: Code) -> Iterator[Asm]:
    """Assembly for the host is left out, and so is an empty statement that the host compiler takes."""
    done = -1
    for first in code.where(*_KEYWORDS):
        opening = next((i for i in range(first + 1, first + 4) if code.words[i] == "("), None)
        if first < done or opening not in code.closer or code.words[(close := code.closer[opening]) + 1] != ";":
            continue
        written, pieces, i = "", [], opening + 1
        while code.words[i].endswith('"'):
            pieces.append(Piece(i, len(written), code.words[i].startswith("R")))
            written += _content(code.words[i])
            i += 1
        template = re.sub(_COMMENT, lambda match: re.sub(r".", " ", match[0]), written, flags=re.DOTALL)
        operands = _operands(code, i, close)
        is_for_a_gpu = written.strip() or any(set("fdhl") & set(each.constraint) for each in operands)
        if pieces and (re.match(_PTX, template) or (not template.strip() and is_for_a_gpu)):
            done = close
            yield Asm(first, close + 1, template, pieces, operands)


def _content(literal: str) -> str:
    if literal.startswith("R"):
        return literal[literal.find("(") + 1 : literal.rfind(")")]
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), literal[literal.find('"') + 1 : -1])


def _operands(code: Code, first: int, last: int) -> list[Operand]:
    return [
        Operand(_content(code.words[i - 1]), code.spelling(i, code.closer[i] + 1))
        for i in code.level(first, last)
        if code.words[i] == "(" and i in code.closer and code.words[i - 1].endswith('"')
    ]
