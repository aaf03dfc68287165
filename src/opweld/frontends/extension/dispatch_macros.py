"""Generates each AT_DISPATCH macro from its name."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NAME = (
    r"AT_DISPATCH_(CASE_)?"
    r"(ALL_TYPES_AND_COMPLEX|(?:FLOATING_AND_COMPLEX|REDUCED_FLOATING|FLOATING|INTEGRAL|COMPLEX|ALL)_TYPES)"
    r"(?:_AND(\d?|_HALF))?"
)


def definitions(words: Iterable[str]) -> str:
    """Defines the macros among `words`. The basic families of cases are in light/dispatch.h."""
    lines = []
    for match in filter(None, (re.fullmatch(_NAME, word) for word in sorted(words))):
        name, only_cases, family, more = match[0], *match.groups()
        if only_cases and more is None:
            continue
        given = [] if more in (None, "_HALF") else [f"ow_{i}" for i in range(int(more or 1))]
        added = ["::c10::kHalf"] if more == "_HALF" else given
        cases = f"AT_DISPATCH_CASE_{family}(__VA_ARGS__)" + "".join(
            f" AT_DISPATCH_CASE({a}, __VA_ARGS__)" for a in added
        )
        if not only_cases:
            given, cases = [*given, "dtype", "name"], f"AT_DISPATCH_SWITCH(dtype, name, {cases})"
        lines.append(f"#define {name}({', '.join([*given, '...'])}) {cases}")
    return "\n".join(lines)
