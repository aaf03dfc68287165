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
      | (?: @ \s* (?P<guard> !?\s*{NAME} ) \s* )?
        (?P<opcode> [.\w]+ (?: ::[.\w]+ | \s+\.[a-zA-Z][.\w]* )* ) (?P<operands> (?: \{{[^{{}};]*\}} | [^;{{}}] )* )
      | (?P<other> [^;]+ )
    )""",
    re.VERBOSE,
)


class Unsupported(Exception):
    """The message completes "the PTX instruction ... cannot run on the CPU: "."""


class Brace(NamedTuple):
    opens: bool


class Label(NamedTuple):
    offset: int
    name: str


class Registers(NamedTuple):
    type: str
    names: list[str]


class Instruction(NamedTuple):
    offset: int
    opcode: str
    operands: list[str]
    guard: str = ""


Item = Brace | Label | Registers | Instruction


def items(template: str) -> Iterator[Item]:
    """`%%` and `%=` are read as the compiler does. An operand of the statement stays `%0`."""
    template = re.sub(r"%%(\w+)", r" %\1", template).replace("%=", "__")
    for match in _ITEM.finditer(template):
        offset = match.start("all")
        if match["brace"]:
            yield Brace(match["brace"] == "{")
        elif match["label"]:
            yield Label(offset, match["label"])
        elif match["type"]:
            yield Registers(match["type"].strip().removeprefix("."), list(_declared(match["names"])))
        elif match["opcode"]:
            opcode, guard = ("".join((match[name] or "").split()) for name in ("opcode", "guard"))
            yield Instruction(offset, opcode, split(match["operands"]), guard)
        elif match["other"] and match["other"].strip():
            yield Instruction(offset, match["other"].split()[0], [])


def split(text: str) -> list[str]:
    """At the commas outside all brackets, and without spaces."""
    parts, depth = [""], 0
    for letter in "".join(text.split()):
        depth += (letter in "{[(") - (letter in "}])")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return parts if parts != [""] else []


def _declared(names: str) -> Iterator[str]:
    for name in split(names):
        if numbered := re.fullmatch(rf"({NAME})<(\d{{1,3}})>", name):
            yield from (f"{numbered[1]}{i}" for i in range(int(numbered[2])))
        else:
            yield name
