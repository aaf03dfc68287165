"""Keeps the device code of several CUDA files apart when they are linked for the CPU.

nvcc builds each file's device code alone, so two files may each have their own `__device__` function or
`__constant__` of one name. A linker would keep one of the two, for inline functions and templates in silence.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

# The parts of a 64-bit little-endian ELF object that are read or changed here.
_MAGIC = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<4xI16xQQI20x")
_SECTION_EXTENT = 24  # where its header has the offset and the size
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and kind, section
_SYMBOL_TABLE, _GROUP = 2, 17
_VARIABLE, _INLINE_VARIABLE, _INLINE_FUNCTION, _INLINE_THREAD_LOCAL = 0x11, 0x21, 0x22, 0x26


class _Section(NamedTuple):
    place: int
    kind: int
    offset: int
    size: int
    link: int


class _Symbol(NamedTuple):
    place: int
    name: bytes
    kind: int


def defined(image: bytes) -> set[bytes]:
    """What an object file defines for the others."""
    return {symbol.name for symbol in _symbols(image)} if image.startswith(_MAGIC) else set()


def kept_apart(image: bytes, taken: set[bytes], suffix: bytes) -> bytes:
    """The object file, with its own functions and variables renamed where other files have `taken` the name.

    Inline variables and the statics of inline functions stay shared, as host code expects.
    """
    if not image.startswith(_MAGIC):
        return image
    changed = bytearray(image)
    _, strings = _tables(image)
    names = bytearray(image[strings.offset : strings.offset + strings.size])
    for place, name, kind in _symbols(image):
        if name in taken and (kind in (_VARIABLE, _INLINE_FUNCTION) or _is_shared_memory(name, kind)):
            struct.pack_into("<I", changed, place, len(names))
            names += name + suffix + b"\0"
    struct.pack_into("<QQ", changed, strings.place + _SECTION_EXTENT, len(changed), len(names))
    for section in _sections(image):
        if section.kind == _GROUP:  # with no flags, the linker does not drop it as a repeat
            struct.pack_into("<I", changed, section.offset, 0)
    return bytes(changed + names)


def _is_shared_memory(name: bytes, kind: int) -> bool:
    """Whether source/variables.py made it of a `__shared__`: a function's thread-local, its guard, or its key."""
    if kind == _INLINE_THREAD_LOCAL:
        return bool(re.match(rb"_Z(GV)?Z+(?!Z|NK?2ow)", name))  # but not in opweld's namespace
    return kind == _INLINE_VARIABLE and b"ow_key_" in name


def _sections(image: bytes) -> list[_Section]:
    start, count = struct.unpack_from("<Q12xH", image, 0x28)
    count = count or _SECTION.unpack_from(image, start)[2]  # one that needs more than 16 bits
    places = range(start, start + count * _SECTION.size, _SECTION.size)
    return [_Section(place, *_SECTION.unpack_from(image, place)) for place in places]


def _tables(image: bytes) -> tuple[_Section, _Section]:
    """That of the symbols, and that of their names."""
    sections = _sections(image)
    table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    return table, sections[table.link]


def _symbols(image: bytes) -> Iterator[_Symbol]:
    """Those that it defines, and that are not local."""
    table, strings = _tables(image)
    for place in range(table.offset, table.offset + table.size, _SYMBOL.size):
        name, kind, section = _SYMBOL.unpack_from(image, place)
        if section and kind >> 4:
            start = strings.offset + name
            yield _Symbol(place, image[start : image.index(b"\0", start)], kind)
