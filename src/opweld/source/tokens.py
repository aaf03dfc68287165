"""C++ text as tokens, without comments or white space."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = r"""
    (?P<directive> ^[ \t]*\#(?: \\\n | /\*.*?(?:\*/|\Z) | //[^\n]* | "(?:\\.|[^"\\\n])*"? | [^\n] )* )
  | (?P<skip> [^\S\n]+ | \n | \\\n | //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) )
  | (?P<literal> (?:u8|[uUL])?R"(?P<fence>[^\s()\\"]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
      | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'? | \.?\d(?:[eEpP][+-]|'\w|[\w.])* )
  | (?P<name> [^\W\d]\w* )
  | (?P<symbol> <<< | :: | -> | \.\.\. | . )
"""


class Token(NamedTuple):
    kind: str
    """`directive` (a whole preprocessor line), `literal`, `name` or `symbol`. Each `>` stands alone."""
    text: str
    start: int


def tokenize(text: str) -> Iterator[Token]:
    for match in re.finditer(_TOKEN, text, re.VERBOSE | re.DOTALL | re.MULTILINE):
        if match.lastgroup != "skip":
            yield Token(match.lastgroup or "", match[0], match.start())
