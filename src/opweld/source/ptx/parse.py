"""The text of an asm statement as a list of declarations, labels and instructions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

NAME = r"[%$\w]+"

_ITEM = re.compile(
    rf"""\s*(?P<all>
        (?P<brace> [{{}}] ) | ;
      | (?P<label> {NAME} ) \s* :(?!:)
      | \.reg\b \s* (?P<type> (?:\.\w+\s*)+ ) (?P<names> [^;]* )
      | (?: @ \s* (?P<guard> (?:!\s*)? {NAME} ) \s* )?
        (?P<opcode> [.\w]+ (?: ::[.\w]+ | \s+\.[a-zA-Z][.\w]* )* ) (?P<operands> (?: \{{[^{{}};]*\}} | [^;{{}}] )* )
      | (?P<other> [^;]+ )
    )""",
    re.VERBOSE,
)


class Unsupported(Exception):
    """An instruction cannot run on the CPU. The message, if there is one, says why."""


class Brace(NamedTuple):
    opens: bool


class Label(NamedTuple):
    offset: int
    name: str


class Declaration(NamedTuple):
    """A `.reg` directive."""

    type: str
    names: list[str]


class Instruction(NamedTuple):
    offset: int
    opcode: str
    operands: list[str]
    guard: str = ""


Item = Brace | Label | Declaration | Instruction


def items(template: str) -> Iterator[Item]:
    """Replaces `%%` and `%=` as the compiler would. Operands of the asm statement keep their names, such as `%0`."""
    # Each replacement keeps its length, so that offsets still lead to the right line.
    template = re.sub(r"%%(\w+)", r" %\1", template).replace("%=", "__")
    for match in _ITEM.finditer(template):
        offset = match.start("all")
        if match["brace"]:
            yield Brace(match["brace"] == "{")
        elif match["label"]:
            yield Label(offset, match["label"])
        elif match["type"]:
            yield Declaration(match["type"].strip().removeprefix("."), list(_declared(match["names"])))
        elif match["opcode"]:
            opcode, guard = ("".join((match[name] or "").split()) for name in ("opcode", "guard"))
            yield Instruction(offset, opcode, split(match["operands"]), guard)
        elif match["other"] and match["other"].strip():
            yield Instruction(offset, match["other"].split()[0], [])


def split(text: str) -> list[str]:
    """Splits at the commas outside all brackets, and removes white space."""
    parts, depth = [""], 0
    for letter in "".join(text.split()):
        depth += (letter in "{[(") - (letter in "}])")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return parts if parts != [""] else []


def _declared(names: str) -> Iterator[str]:
    """`r<3>` declares `r0`, `r1` and `r2`."""
    for name in split(names):
        if numbered := re.fullmatch(rf"({NAME})<(\d{{1,3}})>", name):
            yield from (f"{numbered[1]}{i}" for i in range(int(numbered[2])))
        else:
            yield name
