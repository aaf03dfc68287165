"""Makes the compiler check that each template parameter can hold its value, which it might silently truncate."""

from __future__ import annotations

import re
from collections.abc import Sequence


def declarations(arguments: Sequence[str]) -> list[str]:
    """Lines for before the source."""
    values = _values(arguments)
    lines = [f"OW_TEMPLATE_VALUE({i}, {_literal(value)})\n" for i, value in values.items()]
    return ["#include <opweld/template_value.h>\n", *lines] if values else []


def check(entry: str, arguments: Sequence[str]) -> str:
    """A line for after the source."""
    if not (values := _values(arguments)):
        return ""
    watched = (f"ow_value_{i}<ow_Later>{{}}" if i in values else text for i, text in enumerate(arguments))
    return f"OW_CHECK_TEMPLATE_VALUES(&{entry}<{', '.join(watched)}>)\n"


def refused_index(log: str) -> int | None:
    """The index of the argument that the check refused, if it did."""
    match = re.search(r"no room for template argument (\d+)", log)
    return int(match[1]) if match else None


def _values(arguments: Sequence[str]) -> dict[int, int]:
    """The integer arguments to check. 0 and 1 always fit, and one with a leading zero is the source's own default."""
    numbers = ((i, text) for i, text in enumerate(arguments) if text.isascii() and text.removeprefix("-").isdigit())
    return {i: int(text) for i, text in numbers if text != "1" and not text.startswith("0")}


def _literal(value: int) -> str:
    """As the macro takes it: the value, and whether C++ has a literal for it."""
    if not -(2**63) <= value < 2**64:
        return "0, false"
    return f"{value}ull, true" if value >= 0 else f"{value + 1}ll - 1, true"
