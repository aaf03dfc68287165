"""The `#if` groups of C++ text: which tokens each branch holds, and the text with a choice of branches made."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opweld.source.tokens import Token


class Group(NamedTuple):
    """One `#if`, by the positions of its directives among the tokens. The last is its `#endif`."""

    directives: tuple[int, ...]
    has_else: bool

    @property
    def choices(self) -> range:
        """The numbers of its branches. Without an `#else`, an extra number means that no branch is taken."""
        return range(len(self.directives) - self.has_else)

    def branch_of(self, position: int) -> int | None:
        """The branch that holds this token, if one does."""
        passed = sum(directive < position for directive in self.directives)
        return passed - 1 if 0 < passed < len(self.directives) else None


def keyword(token: Token) -> str:
    """`if`, `define` and so on for a directive; empty for any other token."""
    match = re.match(r"\s*#\s*(\w+)", token.text) if token.kind == "directive" else None
    return match[1] if match else ""


def groups(tokens: Sequence[Token]) -> list[Group]:
    """In the order that they open, so an outer one comes before those inside it. One that never ends is left out."""
    found, opened = [], []
    for i, token in enumerate(tokens):
        word = keyword(token)
        if word.startswith("if"):
            opened.append([i])
        elif word.startswith("el") and opened:
            opened[-1].append(i)
        elif word == "endif" and opened:
            directives = opened.pop()
            found.append(Group((*directives, i), keyword(tokens[directives[-1]]) == "else"))
    return sorted(found)


def choices(among: Sequence[Group], made: Mapping[Group, int]) -> Iterator[Mapping[Group, int]]:
    """Every way to extend `made` by a branch for each group. Groups inside a branch that is not taken are skipped."""
    if not among:
        yield made
    elif any(group.branch_of(among[0].directives[0]) not in (None, taken) for group, taken in made.items()):
        yield from choices(among[1:], made)
    else:
        for branch in among[0].choices:
            yield from choices(among[1:], {**made, among[0]: branch})


def chosen(tokens: Sequence[Token], choice: Mapping[Group, int]) -> list[Token]:
    """The tokens without the directives of the chosen groups, and without the branches that are not taken."""
    dropped: set[int] = set()
    for group, taken in choice.items():
        dropped.update(group.directives)
        for branch, (first, last) in enumerate(zip(group.directives, group.directives[1:], strict=False)):
            dropped.update(range(first, last) if branch != taken else ())
    return [token for i, token in enumerate(tokens) if i not in dropped]
