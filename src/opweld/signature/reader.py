"""The tokens of a signature or an expression, and errors that point at one."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from opweld.errors import SignatureError

MAX_LENGTH = 4096

_TOKEN = re.compile(
    r"""(?P<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)? ) | (?P<name> [A-Za-z_][A-Za-z0-9_]* )
      | (?P<symbol> :: | -> | \.\.\. | // | [<>=!]= | \S )""",
    re.VERBOSE,
)


class Word(NamedTuple):
    kind: str
    """`number`, `name`, `symbol` or `end`."""
    text: str
    start: int


class Reader:
    def __init__(self, text: str, what: str) -> None:
        if not isinstance(text, str):
            raise SignatureError(f"{what} is a string, not {type(text).__name__}")
        if len(text) > MAX_LENGTH:
            raise SignatureError(f"{what} has {len(text)} characters; the limit is {MAX_LENGTH}")
        self.text = text
        self._what = what
        self._tokens = [Word(match.lastgroup or "", match[0], match.start()) for match in _TOKEN.finditer(text)]
        self._tokens.append(Word("end", "", len(text.rstrip())))
        self._index = 0

    def peek(self, ahead: int = 0) -> Word:
        return self._tokens[min(self._index + ahead, len(self._tokens) - 1)]

    def take(self) -> Word:
        token = self.peek()
        self._index += 1
        return token

    def accept(self, *texts: str) -> str | None:
        return self.take().text if self.peek().text in texts else None

    def expect(self, text: str, described: str | None = None) -> None:
        if self.accept(text) is None:
            self.expected(described or f"'{text}'")

    def name(self, described: str) -> Word:
        if self.peek().kind != "name":
            self.expected(described)
        return self.take()

    def expected(self, described: str) -> NoReturn:
        token = self.peek()
        self.fail(f"expected {described}, found {repr(token.text) if token.text else 'the end'}", token.start)

    def fail(self, message: str, at: int) -> NoReturn:
        begin = max(self.text.rfind("\n", 0, at) + 1, at - 100)
        line = self.text[begin : at + 100].split("\n")[0]
        shown = "".join(character if character.isprintable() else " " for character in line)
        raise SignatureError(f"in {self._what}: {message}\n    {shown}\n    {' ' * (at - begin)}^")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f". Did you mean '{close[0]}'?" if close else ""
