"""Finds the asm statements of preprocessed C++ that hold PTX."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from opweld.source.code import Code

_KEYWORDS = ("asm", "__asm", "__asm__")
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
# How PTX begins, and assembly for the host does not.
_PTX_START = r"""(?: [\s;] | [\w$%=]+\s*: )*
    (?: [{}@] | \.(?:reg|pragma|local|shared|param)\b | [a-z]\w*\.[a-zA-Z] | [a-z]\w*\s+\.[a-z]\w*[\w.:\s]*[%[{]
      | (?:trap|exit|brkpt|bra|pmevent)\b | ret\s*; )"""
_ESCAPE = r"\\(?:([0-3]?[0-7]{1,2}|x[\da-fA-F]{2}|[abfnrtv])|(.))"


class Operand(NamedTuple):
    constraint: str
    expression: str

    @property
    def is_output(self) -> bool:
        return self.constraint.startswith(("=", "+"))

    @property
    def letter(self) -> str:
        return self.constraint.lstrip("=+&")


class Piece(NamedTuple):
    """One string literal of the template."""

    token: int
    start: int
    """Its offset in the template."""
    is_raw: bool


class Asm(NamedTuple):
    first: int
    """The token of its keyword."""
    last: int
    """The token of its semicolon."""
    template: str
    """With spaces in place of comments."""
    pieces: list[Piece]
    operands: list[Operand]

    def place_of(self, offset: int) -> tuple[int, int]:
        """The token that holds this part of the template, and how many of its lines come before it."""
        piece = next(piece for piece in reversed(self.pieces) if piece.start <= offset)
        return piece.token, self.template.count("\n", piece.start, offset) if piece.is_raw else 0


def find(code: Code) -> Iterator[Asm]:
    """Skips assembly for the host, and empty statements that the host compiler accepts as they are."""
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
        constraints = {operand.letter for operand in operands}
        if template.strip():
            is_ptx = bool(constraints & set("hl") or re.match(_PTX_START, template, re.VERBOSE))
        else:
            is_ptx = bool(constraints & set("fdhl") or written.strip())
        if pieces and is_ptx:
            done = close
            yield Asm(first, close + 1, template, pieces, operands)


def _content(literal: str) -> str:
    if literal.startswith("R"):
        return literal[literal.find("(") + 1 : literal.rfind(")")]
    text = literal[literal.find('"') + 1 : -1]
    return re.sub(_ESCAPE, lambda match: match[2] or codecs.decode(match[0], "unicode_escape"), text)


def _operands(code: Code, first: int, last: int) -> list[Operand]:
    return [
        Operand(_content(code.words[i - 1]), code.spelling(i, code.closer[i] + 1))
        for i in code.level(first, last)
        if code.words[i] == "(" and i in code.closer and code.words[i - 1].endswith('"')
    ]
