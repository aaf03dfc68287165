"""Parses the defines in the key that `jit_prepare` wrote."""

from __future__ import annotations

import math
import re
import struct

from opweld.errors import CompileError


def defines(label: str, key: str) -> dict[str, str]:
    """From `«T:float32«N=1f`, where `=` means hexadecimal, or the older `[T:float32][N=1f]`."""
    is_bracketed = key.startswith("[") and key.endswith("]")
    found = {}
    for item in filter(None, key[1:-1].split("][") if is_bracketed else key.split("«")):
        match = re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]*)(?:=(-?[0-9a-f]{1,16})|:((?:[^\n\r]*[^\\\n\r])?))?", item)
        if match is None:
            raise CompileError(f"{label}: jit_prepare wrote {item[:80]!r}, which is not a define such as «T:float32")
        found[match[1]] = str(int(match[2], 16)) if match[2] else _real(match[3] or "")
    return found


def _real(text: str) -> str:
    if not (bits := re.fullmatch(r"itof\(0x([0-9a-f]{1,16})\)", text)):
        return text
    (value,) = struct.unpack("d", struct.pack("Q", int(bits[1], 16)))
    if math.isfinite(value):
        return f"({value!r})"
    return '__builtin_nan("")' if math.isnan(value) else f"({'-' if value < 0 else ''}__builtin_huge_val())"
