"""Preprocessed source as a list of tokens that can be searched and edited.

Matching brackets and the starts of statements are computed once, so that the rewriting takes linear time.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from opweld.source.tokens import LAUNCH, Token, tokenize

_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
# glm and Eigen are copied into many projects, and are far longer than what uses them.
_LIBRARY = re.compile("/opweld/include/|/glm/|/Eigen/")
# A header with one of these counts as the user's, wherever it lies.
_CUDA_ONLY = ("__shared__", LAUNCH, "__ow_launch_bounds__")


def users_spans(text: str) -> list[tuple[int, int]]:
    """The ranges of the text that are not in system or library headers, which are long and need no rewriting."""
    spans, libraries, file, start = [], set(), "", 0
    for marker in re.finditer(r'\n# \d+ "(.*)"(.*)', text):
        spans.append((file, start, marker.start()))
        file, start = marker[1], marker.end()
        if marker[2].startswith(" 1 3") or _LIBRARY.search(file):
            libraries.add(file)
    spans.append((file, start, len(text)))
    signs = [re.compile(sign) for sign in _CUDA_ONLY]
    cuda = {file for file, start, end in spans if any(sign.search(text, start, end) for sign in signs)}
    return [(start, end) for file, start, end in spans if file in cuda or file not in libraries]


class Code:
    """The user's part of `text`. Tokens are referred to by index. `words` is empty just beyond either end."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.spans = users_spans(text)
        self.tokens = [
            Token(kind, word, start + offset)
            for start, end in self.spans
            for kind, word, offset in tokenize(text[start:end], operators=True)
            if kind != "directive"
        ]
        self.words = [*("<<<" if kind == "launch" else word for kind, word, _ in self.tokens), "", "", "", ""]
        self.closer: dict[int, int] = {}
        self.lead: list[int] = []
        """For each token, the start of its statement: the token after the previous semicolon or brace."""
        self.scope: list[int] = []
        """For each token, the innermost open brace; -1 outside all."""
        opened: list[int] = []
        lead, scope = 0, -1
        for i, word in enumerate(self.words):
            self.lead.append(lead)
            self.scope.append(scope)
            if word in _OPENERS:
                opened.append(i)
                scope = i if word == "{" else scope
            elif word in _CLOSERS and opened:
                self.closer[first := opened.pop()] = i
                scope = self.scope[first]
            if word in (";", "{", "}"):
                lead = i + 1
        self.opener = {last: first for first, last in self.closer.items()}
        self._found: dict[tuple[str, ...], list[int]] = {}
        self._edits: dict[int, str] = {}

    def is_name(self, i: int) -> bool:
        return 0 <= i < len(self.tokens) and self.tokens[i].kind == "name"

    def where(self, *wanted: str) -> list[int]:
        return [i for i, word in enumerate(self.words) if word in wanted]

    def spelling(self, first: int, last: int) -> str:
        """The tokens of the range, on one line."""
        tokens = self.tokens[first:last]
        ends = [0, *(token.start + len(token.text) for token in tokens)]
        spaced = (
            f" {token.text}" if token.start > end else token.text for token, end in zip(tokens, ends, strict=False)
        )
        return "".join(spaced).replace("\n", " ")

    def find(self, first: int, *wanted: str) -> int:
        """The next of these words outside brackets; else the bracket that closes around `first`, or the end."""
        end = len(self.tokens)
        if wanted not in self._found:
            found = self._found[wanted] = [end] * (end + 1)
            for i in reversed(range(end)):
                stops = self.words[i] in wanted or self.words[i] in _CLOSERS
                found[i] = i if stops else found[self.closer.get(i, i) + 1]
        return self._found[wanted][min(first, end)]

    def level(self, first: int, last: int) -> Iterator[int]:
        """The tokens of the range that are outside all brackets. An opening bracket stands for what it holds."""
        while first < last:
            yield first
            first = self.closer.get(first, first) + 1

    def outermost(self, first: int, last: int) -> list[int]:
        """The tokens of the range that are outside all brackets and all template argument lists."""
        found: list[int] = []
        angles: list[int] = []
        for i in self.level(first, last):
            if self.words[i] == ">" and angles:
                del found[angles.pop() :]
            elif i not in self.closer:
                angles += [len(found)] if self.words[i] == "<" else []
                found.append(i)
        return found

    def split(self, first: int, last: int) -> list[tuple[int, int]]:
        """The ranges between its outermost commas."""
        commas = [i for i in self.outermost(first, last) if self.words[i] == ","]
        return list(zip([first, *(i + 1 for i in commas)], [*commas, last], strict=True))

    def replace(self, first: int, text: str, *, through: int | None = None) -> None:
        self._edits |= dict.fromkeys(range(first, (through or first) + 1), "") | {first: text}

    def is_dropped(self, i: int) -> bool:
        return self._edits.get(i) == ""

    def prepend(self, i: int, text: str) -> None:
        self._edits[i] = text + self._edits.get(i, self.tokens[i].text)

    def append(self, i: int, text: str) -> None:
        self._edits[i] = self._edits.get(i, self.tokens[i].text) + text

    def edited(self) -> str:
        """The whole text. Every line keeps its number."""
        parts, done = [], 0
        for i, edit in sorted(self._edits.items()):
            _, word, start = self.tokens[i]
            parts += [self.text[done:start], edit, "\n" * (word.count("\n") - edit.count("\n"))]
            done = start + len(word)
        return "".join([*parts, self.text[done:]])
