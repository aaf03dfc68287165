"""Reads a line of LLVM's text, word by word."""

from __future__ import annotations

import re

from opweld.warps.ir import Declined

_TOKEN = re.compile(r'[%@!c]?"[^"]*"|[%@!#]?[-+\w.$]+|\S')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_SCALAR = re.compile(r"i\d+|ptr|void|half|bfloat|float|double|x86_fp80|fp128|metadata")


class Tokens:
    def __init__(self, text: str) -> None:
        self._words = [*_TOKEN.findall(text), ""]
        self._at = 0

    def peek(self) -> str:
        return self._words[self._at]

    def take(self) -> str:
        if not (word := self.peek()):
            raise Declined(f"the engine cannot read `{' '.join(self._words)}`")
        self._at += 1
        return word

    def accept(self, word: str) -> bool:
        found = self.peek() == word
        self._at += found
        return found

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise Declined(f"the engine cannot read `{' '.join(self._words)}`")

    def take_all(self, words: frozenset[str]) -> tuple[str, ...]:
        start = self._at
        while self.peek() in words:
            self._at += 1
        return tuple(self._words[start : self._at])

    def group(self) -> str:
        """A word, or a bracket with all that it holds."""
        words = [self.take()]
        if closer := _CLOSERS.get(words[0]):
            while self.peek() != closer:
                words.append(self.group())
            words.append(self.take())
        return " ".join(words)

    def is_at_type(self) -> bool:
        word = self.peek()
        return word in ("[", "{", "<") or word[:1] == "%" or bool(_SCALAR.fullmatch(word))

    def after(self, word: str) -> str:
        """What follows the word in the rest of the line; empty if it is not there."""
        rest = self._words[self._at :]
        return rest[rest.index(word) + 1] if word in rest else ""
