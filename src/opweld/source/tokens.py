"""C++ text as tokens, without comments or white space."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

LAUNCH = r"<<(?<!operator<<)(?<!operator\s<<)(?:[\x20\t]|/\*[^*\n]{0,80}\*/)*<"
"""What opens a launch: `<<<`, or `<< <` as some editors format it. `operator<< <T>` does not match."""

_OPERATORS = r"<<=? | >>= | && | \|\| | \+\+ | -- | [-+*/%&|^<>=!]= |"
_TOKEN = r"""
    (?P<directive> ^[ \t]*\#(?: \\\n | /\*.*?(?:\*/|\Z) | //[^\n]* | "(?:\\.|[^"\\\n])*"? | [^\n] )* )
  | (?P<skip> [^\S\n]+ | \n | \\\n | //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) )
  | (?P<literal> (?:u8|[uUL])?R"(?P<fence>[^\s()\\"]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
      | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'? | \.?\d(?:[eEpP][+-]|'\w|[\w.])* )
  | (?P<name> [^\W\d]\w* )
  | (?P<launch> LAUNCH )
  | (?P<symbol> OPERATORS :: | -> | \.\.\. | . )
"""


class Token(NamedTuple):
    kind: str
    """`directive` (a whole preprocessor line), `literal`, `name`, `launch` or `symbol`. Each `>` stands alone."""
    text: str
    start: int


def tokenize(text: str, *, operators: bool = False) -> Iterator[Token]:
    """With `operators`, such symbols as `<=`, `++` and `&&` are one token each."""
    pattern = _TOKEN.replace("LAUNCH", LAUNCH).replace("OPERATORS", _OPERATORS if operators else "")
    for match in re.finditer(pattern, text, re.VERBOSE | re.DOTALL | re.MULTILINE):
        if match.lastgroup != "skip":
            yield Token(match.lastgroup or "", match[0], match.start())
