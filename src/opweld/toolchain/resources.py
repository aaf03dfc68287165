"""The registers and memory that a kernel uses, as NVIDIA's assembler reports them. GPU builds keep that report."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

REPORT = "ptxas.txt"
PTX = "kernel.ptx"
VERBOSE = "--ptxas-options=-v"


class Resources(NamedTuple):
    registers: int
    spill_bytes: int
    local_bytes: int
    shared_bytes: int


def read(folder: Path) -> dict[str, Resources]:
    """By mangled name, for the build in this folder. Empty unless it has machine code for a GPU."""
    report = folder / REPORT
    return parse(report.read_text(errors="replace")) if report.exists() else {}


def parse(report: str) -> dict[str, Resources]:
    found = {}
    for part in report.split("Compiling entry function '")[1:]:
        symbol = part.partition("'")[0]
        frame = re.search(
            rf"properties for {re.escape(symbol)}\n\D+(\d+) bytes stack frame, (\d+) bytes spill st", part
        )
        if used := re.search(r"Used (\d+) registers(?:.*?(\d+) bytes smem)?", part):
            local, spilled = map(int, frame.groups()) if frame else (0, 0)
            found[symbol] = Resources(int(used[1]), spilled, local, int(used[2] or 0))
    return found


def of_kernel(name: str, found: dict[str, Resources]) -> list[Resources]:
    """The resources of each instance or overload with this C++ name."""
    own = name.rpartition("::")[2]
    return [each for symbol, each in found.items() if symbol == own or own in _names_in(symbol)[-1:]]


def _names_in(symbol: str) -> list[str]:
    """The namespaces of a mangled name, then the function's own."""
    names, rest = [], re.sub(r"^_ZN?", "", symbol)
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        names.append(rest[length.end() : end])
        rest = rest[end:] if symbol.startswith("_ZN") else ""
    return names
