"""Finds the heads that one function has under different `#if` branches, and learns which one was compiled.

A head is the part of a definition before its body. No condition is evaluated here: a macro is defined in each branch
that affects the function, and code appended to the source tests those macros.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opweld.source import conditionals
from opweld.source.conditionals import Group
from opweld.source.scan import Function, scan_tokens
from opweld.source.tokens import Token, tokenize

MOST_READINGS = 256
_TAG = '#ifdef __CUDACC_RTC__\nextern "C" __global__\n#else\nOW_EXPORT\n#endif\nvoid {}() {{}}\n'

Insertion = tuple[int, str]
"""Text to put in at an offset."""


class Compiled(NamedTuple):
    """A source's text and an entry's template arguments, in the form that is passed to the compiler."""

    text: str
    template: tuple[str, ...]


class Reading(NamedTuple):
    """What the text defines under one choice of branches."""

    functions: list[Function]
    condition: str
    """A condition for an `#if` after the source, which holds if the preprocessor took these branches."""


def readings(text: str, name: str) -> tuple[list[Reading], list[Insertion]]:
    """A reading for each choice of branches, and the insertions that define the branches' macros.

    Raises OverflowError if there are more than `MOST_READINGS`.
    """
    tokens = list(tokenize(text))
    groups = _groups_affecting(tokens, name.rpartition("::")[2])
    choices = list(itertools.islice(conditionals.choices(groups, {}), MOST_READINGS + 1))
    if len(choices) > MOST_READINGS:
        raise OverflowError
    found = [
        Reading(scan_tokens(text, conditionals.chosen(tokens, choice)), _condition(choice))
        for choice in choices
        if not any(_is_never_taken(tokens, group, branch) for group, branch in choice.items())
    ]
    return found, [insertion for group in groups for insertion in _marks(text, tokens, group)]


def with_insertions(text: str, insertions: Sequence[Insertion]) -> str:
    for offset, inserted in sorted(set(insertions), reverse=True):
        text = text[:offset] + inserted + text[offset:]
    return text


def tag(head: int) -> str:
    """C++ that records the head's number in the built code. Head 0 needs no tag."""
    return _TAG.format(f"ow_head_{head}") if head else ""


def tagged(code: bytes) -> int:
    """The number that `tag` recorded in the built code."""
    match = re.search(rb"ow_head_(\d+)", code)
    return int(match[1]) if match else 0


def _groups_affecting(tokens: Sequence[Token], name: str) -> list[Group]:
    """The groups around or inside any stretch that could be the function's head: from a `;` or a brace to the next."""
    groups = conditionals.groups(tokens)
    ends = [-1, *(i for i, token in enumerate(tokens) if token.text in (";", "{", "}")), len(tokens)] if groups else []
    bearing = set()
    for before, after in itertools.pairwise(ends):
        head = [i for i in range(before + 1, min(after + 1, len(tokens))) if tokens[i].kind != "directive"]
        words = [tokens[i].text for i in head]
        if name in words and words[-1] != ";":
            bearing |= {g for g in groups if g.directives[0] < head[-1] and head[0] < g.directives[-1]}
    return sorted(bearing)


def _is_never_taken(tokens: Sequence[Token], group: Group, branch: int) -> bool:
    return bool(re.match(r"\s*#\s*(?:el)?if\s+0\s*(?:$|/)", tokens[group.directives[branch]].text))


def _macro(group: Group, branch: int) -> str:
    return f"OW_BRANCH_{group.directives[branch]}"


def _condition(choice: Mapping[Group, int]) -> str:
    terms = []
    for group, taken in choice.items():
        written = range(len(group.directives) - 1)
        terms += [f"{'' if branch == taken else '!'}defined({_macro(group, branch)})" for branch in written]
    return " && ".join(terms) or "1"


def _marks(text: str, tokens: Sequence[Token], group: Group) -> list[Insertion]:
    """Defines a macro in each branch. A `#line` follows every directive, as lines in a skipped branch count too."""
    marks = []
    for branch, position in enumerate(group.directives):
        end = tokens[position].start + len(tokens[position].text)
        definition = f"\n#define {_macro(group, branch)}" if position != group.directives[-1] else ""
        marks.append((end, f"{definition}\n#line {text.count(chr(10), 0, end) + 2}"))
    return marks
