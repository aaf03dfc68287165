"""For checked mode: the subscripts that may lie outside their array, because that element is not accessed.

Those are `&a[i]`, `T& r = a[i]` and the flat `a[0][i]`. The compiler reports each bad index with its line and column.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from opweld.source import syntax
from opweld.source.code import Code

_MARK = "\0"
_TYPE = r"\*|&|int|long|short|char|unsigned|bool|\w+_t|u?int\d+|CUdeviceptr"


def mark(code: Code) -> None:
    """Marks the closing bracket of each such subscript, which is the position that the compiler reports."""
    starts = [start for i in code.where("&") if (start := _unread(code, i))]
    brackets = {close for start in starts for close in _subscripts(code, start)}
    for i in code.where("0"):
        if code.words[i - 1] == "[" and code.words[i + 1 : i + 3] == ["]", "["] and i + 2 in code.closer:
            brackets.add(code.closer[i + 2])
    for close in brackets:
        code.prepend(close, _MARK)


def listed(text: str) -> str:
    """Removes the marks, and appends `may_stray` of emulate/checked.h, which lists their positions."""
    cases, line, done = [], 1, 0
    for match in re.finditer(rf'^# (\d{{1,9}}) ".*|^.*{_MARK}.*', text, re.MULTILINE):
        line, done = int(match[1]) - 1 if match[1] else line + text.count("\n", done, match.start()), match.start()
        column = 1
        for part in os.fsencode(match[0]).split(_MARK.encode())[:-1]:
            column += len(part)
            cases.append(f"(line == {line} && (!column || column == {column})) || ")
    body = f"return {''.join(cases)}false;"
    function = f"bool ow::emulate::may_stray(unsigned line, unsigned column) {{ {body} }}"
    return f'{text.replace(_MARK, "")}\n# 1 "<opweld>"\n{function}\n'


def _unread(code: Code, ampersand: int) -> int | None:
    """The start of the expression whose address this `&` takes, or that it binds a reference to."""
    words, before = code.words, code.words[ampersand - 1]
    if code.is_name(ampersand + 1) and words[ampersand + 2] == "=":
        return ampersand + 3
    if before == ")":
        opening = code.opener.get(ampersand - 1, 0)
        is_cast = re.fullmatch(_TYPE, words[ampersand - 2]) and words[opening - 1] != "sizeof"
        is_prefix = is_cast or words[opening - 1] in syntax.CONTROL
    else:
        is_prefix = before in syntax.BEFORE_OPERAND or not (
            before in ("]", "}", "++", "--") or re.match(r"""[\w'"]""", before)
        )
    return ampersand + 1 if is_prefix else None


def _subscripts(code: Code, i: int) -> Iterator[int]:
    """The closing brackets of `a.b[i][j]` or `(a[i]).c[j]`, but not those within its indices."""
    depth = 0
    while True:
        word = code.words[i]
        if word == "[" and i in code.closer:
            i = code.closer[i]
            yield i
        elif word == "(" or (word == ")" and depth):
            depth += 1 if word == "(" else -1
        elif not (code.is_name(i) or word in (".", "->", "::") or (word == "*" and depth)):
            return
        i += 1
