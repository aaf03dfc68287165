"""Finds code that a `//` comment swallows, because the comment ends in a backslash."""

from __future__ import annotations

import re
from collections.abc import Iterator

# Literals and block comments are matched only to be stepped over.
_COMMENT = r"""
    //(?:\\[ \t\r]*\n|[^\n])* | /\*.*?\*/ | \bu?[8UL]?R"([^\s()\\"]{0,16})\(.*?\)\1"
  | "(?:\\.|[^"\\\n])*" | \b\d[\w']* | '(?:\\.|[^'\\\n])*'
"""


def swallowed_lines(text: str) -> Iterator[tuple[int, str]]:
    """The line number of each comment that swallows code, and the text of a warning."""
    if not any("//" in line and line.rstrip().endswith("\\") for line in text.split("\n")):
        return
    for match in re.finditer(_COMMENT, text, re.VERBOSE | re.DOTALL):
        lines = match[0].split("\n") if match[0].startswith("//") else []
        lost = [i for i, line in enumerate(lines) if line.strip("\\ \t\r") and not line.lstrip().startswith("//")]
        if lost:
            line = text.count("\n", 0, match.start()) + lost[0]
            advice = "Remove the backslash; if none shows, it is half of a character: save the file as UTF-8"
            yield line, f"this // comment ends in a backslash, so the line after it is not compiled. {advice}"
