"""How a source uses the names in `tune=`: those that it uses and never declares are given to it as macros."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from opweld.source.tokens import tokenize

_BEFORE_A_VALUE = {"return", "case", "else", "sizeof", "and", "or", "not"}
_BEFORE_A_MEMBER = {".", "->", "::"}
_AFTER_NO_CONSTANT = {"=", "[", "(", "{", ".", "->", "::"}


class TunedUses(NamedTuple):
    undeclared: tuple[str, ...]
    """Used, and declared nowhere. A `#define` under `#ifndef` is only a default, and declares nothing."""
    fixed: tuple[str, ...]
    """Given a number by the source itself, so that tuning cannot change them there."""


def tuned_uses(texts: Iterable[str], names: Collection[str]) -> TunedUses:
    """`texts` are a source and its headers. They are read as tokens, with no regard for scopes."""
    used, declared, fixed, guarded = set[str](), set[str](), set[str](), set[str]()
    for text in texts if names else ():
        words = ["", "", ""]
        for token in tokenize(text, operators=True):
            if token.kind != "directive":
                words.append(token.text)
            elif not re.match(r"\s*#\s*include", token.text):
                used.update(re.findall(r"\w+", token.text))
                guarded.update(re.findall(r"(?:ifndef|!\s*defined)[\s(]*(\w+)", token.text))
                macro = re.match(r"\s*#\s*define\s+(\w+)(\s+\(?\d)?", token.text)
                if macro and macro[1] not in guarded:
                    declared.add(macro[1])
                    fixed.update([macro[1]] if macro[2] else [])
        words += ["", ""]
        for i in (i for i, word in enumerate(words) if word in names):
            before, name, after, value = words[i - 1 : i + 3]
            used.add(name)
            follows_a_type = before.isidentifier() and before not in _BEFORE_A_VALUE
            if follows_a_type or before in _BEFORE_A_MEMBER or after in _AFTER_NO_CONSTANT:
                declared.add(name)
            if after == "=" and value[:1].isdigit() and {"const", "constexpr"} & set(words[i - 3 : i]):
                fixed.add(name)
    return TunedUses(tuple(n for n in names if n in used - declared), tuple(n for n in names if n in fixed))
