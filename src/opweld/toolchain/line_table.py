"""From an address in a checked or profiled library to a line of source, by the library's own DWARF line table."""

from __future__ import annotations

import functools
import io
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opweld.toolchain import elf
from opweld.toolchain.request import INCLUDE


class Row(NamedTuple):
    address: int
    file: str
    line: int
    column: int = 0


def name_lines(message: str, library: Path) -> str:
    """Replaces each `<code 1234>`, an offset in the library as the runtime writes it, with `file:line`."""
    if "<code " not in message:
        return message
    try:
        functions = functions_of(library)
    except (OSError, ValueError, LookupError, struct.error) as error:
        return re.sub(r"<code \d+>", "an unknown line", message) + f" (no lines from {library}: {error})"
    return re.sub(r"<code (\d+)>", lambda match: _place(functions, int(match[1])), message)


@functools.lru_cache(maxsize=1)
def functions_of(library: Path) -> list[list[Row]]:
    """The line table's rows for each function. It is cached by path, as a library is named by its content."""
    if (table := elf.section(library.read_bytes(), b".debug_line")) is None:
        raise ValueError("it was built without a line table")
    return list(_sequences(table))


def _place(functions: list[list[Row]], address: int) -> str:
    """For code inlined from a library's header, the user's last line before it: the one that called it."""
    before = rows_before(functions, address)
    row = next((row for row in before if not is_library(row.file)), None) or next(iter(before), None)
    return f"{row.file}:{row.line}" if row else "an unknown line"


def rows_before(functions: list[list[Row]], address: int) -> list[Row]:
    """The address's row, then the earlier rows back to the start of its function."""
    for rows in functions:
        if rows[0].address and rows[0].address <= address < rows[-1].address:
            return [row for row in reversed(rows) if row.address <= address and row.line]
    return []


def is_library(file: str) -> bool:
    return file.startswith((str(INCLUDE), "/usr/include/", "/usr/lib/", "<opweld>")) or "/include/c++/" in file


class _Cursor(io.BytesIO):
    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    def number(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.read(1)[0]
            value |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                return value - (1 << shift) if signed and byte >= 64 else value

    def text(self) -> str:
        return os.fsdecode(bytes(iter(lambda: self.read(1)[0], 0)))


def _sequences(section: bytes) -> Iterator[list[Row]]:
    """The rows of each stretch of code, the last marking its end. Reads DWARF 2 to 4."""
    units = _Cursor(section)
    while units.tell() < len(section):
        yield from _unit(_Cursor(units.read(units.unpack("<I")[0])))


def _unit(data: _Cursor) -> Iterator[list[Row]]:
    version, _, step = data.unpack("<HIB")
    if version > 4:
        raise ValueError(f"its line table is DWARF {version}; build with -gdwarf-4")
    data.read(2 if version == 4 else 1)
    line_base, line_range, first_special = data.unpack("<bBB")
    operand_counts = data.read(first_special - 1)
    folders, files = ["", *iter(data.text, "")], [""]
    for name in iter(data.text, ""):
        folder, _, _ = data.number(), data.number(), data.number()
        files.append(os.path.join(folders[folder], name))

    rows: list[Row] = []
    address, file, line, column = 0, 1, 1, 0
    for (opcode,) in iter(lambda: data.read(1), b""):
        if opcode >= first_special:
            address += (opcode - first_special) // line_range * step
            line += line_base + (opcode - first_special) % line_range
        elif opcode == 0:
            extended = data.read(data.number())
            if extended[0] == 1:
                yield [*rows, Row(address, "", 0)]
                rows, address, file, line, column = [], 0, 1, 1, 0
            elif extended[0] == 2:
                address = int.from_bytes(extended[1:], "little")
        elif opcode == 2:
            address += data.number() * step
        elif opcode == 3:
            line += data.number(signed=True)
        elif opcode == 4:
            file = data.number()
        elif opcode == 5:
            column = data.number()
        elif opcode == 8:
            address += (255 - first_special) // line_range * step
        elif opcode == 9:
            address += data.unpack("<H")[0]
        else:
            for _ in range(operand_counts[opcode - 1]):
                data.number()
        if opcode == 1 or opcode >= first_special:
            rows.append(Row(address, files[file], line, column))
