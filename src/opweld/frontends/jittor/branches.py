"""Resolves `#ifdef JIT...` branches, which Jittor does before it expands any macro."""

from __future__ import annotations

import re
from collections.abc import Collection

from opweld.frontends.jittor.macros import Line


def lines(text: str, first: int) -> list[Line]:
    """Lines that a comment, a literal or a backslash joins stay together."""
    comments = r"""//(?:\\\n|[^\n])*|/\*.*?\*/|R"([^\s()\\"]{0,16})\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    found = []
    for match in re.finditer(rf"(?:{comments}|\\\n|[^\n])*\n", text + "\n\n", re.DOTALL):
        found.append(Line(first, match[0][:-1]))
        first += match[0].count("\n")
    return found


def resolved(text: str, defined: Collection[str]) -> str:
    """Blanks the branches of `#ifdef JIT...` that are not taken, since their macros may be undefined."""
    kept, own = [], re.findall(r"(?:#\s*define\s|@define\()\s*(JIT\w*)", text)
    nest: list[bool | None] = []  # whether each open branch is taken; None leaves that to the compiler
    for _, line in lines(text, 1):
        spelt = re.sub(r"^\s*#\s*if\s+defined[ (]+(\w+)[ )]*(?://.*)?$", r"#ifdef \1", line)
        directive = re.match(r"\s*#\s*(ifdef|ifndef|if|else|elif|endif)\b\s*(JIT\w*)?", spelt)
        word, name = directive.groups() if directive else ("", None)
        is_live = False not in nest
        if word.startswith("if"):
            is_known = name and word != "if" and name not in own and f"#{name}" not in defined
            nest.append((name in defined) == (word == "ifdef") if is_known else None)
        elif word and nest:
            taken = nest.pop()
            is_live = False not in nest
            if word != "endif":
                nest.append(None if taken is None or (word == "elif" and not taken) else not taken)
        kept.append(line if is_live else "\n" * line.count("\n"))
    return "\n".join(kept)
