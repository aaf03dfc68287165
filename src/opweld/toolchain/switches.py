"""Environment variables that turn something on or off."""

from __future__ import annotations

import os


def is_on(variable: str, default: bool = False) -> bool:
    given = os.environ.get(variable, "").lower()
    return given not in ("0", "false", "no", "off") if given else default
