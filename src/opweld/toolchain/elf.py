"""Reads a 64-bit little-endian ELF file's sections, symbols and relocations, and makes two small changes to one."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<40xQ12xHH")  # where the sections' headers are, their count, and which holds their names
_SECTION = struct.Struct("<II16xQQI20x")
_SECTION_EXTENT = 24  # where its header has the offset and the size
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and kind, section
_RELOCATION = struct.Struct("<Q4xI8x")  # where, and the symbol's number
_SYMBOL_TABLE, _GROUP = 2, 17
_LARGE_INDEX = 0xFFFF


class Symbol(NamedTuple):
    place: int
    name: bytes
    kind: int
    """Its binding in the upper four bits, and its type in the lower."""


class _Section(NamedTuple):
    place: int
    name: int
    kind: int
    offset: int
    size: int
    link: int

    def data(self, image: bytes) -> bytes:
        return image[self.offset : self.offset + self.size]

    def text(self, image: bytes, at: int) -> bytes:
        return image[self.offset + at : image.index(b"\0", self.offset + at)]


def is_elf(image: bytes) -> bool:
    return image.startswith(_MAGIC)


def section(image: bytes, name: bytes) -> bytes | None:
    """The contents of the section with that name."""
    sections, index = _sections(image), _HEADER.unpack_from(image)[2]
    names = sections[sections[0].link if index == _LARGE_INDEX else index]
    return next((each.data(image) for each in sections if names.text(image, each.name) == name), None)


def symbols(image: bytes) -> Iterator[Symbol]:
    """The symbols that the file defines, except local ones."""
    table, names = _symbol_tables(image)
    for place in range(table.offset, table.offset + table.size, _SYMBOL.size):
        name, kind, defined_in = _SYMBOL.unpack_from(image, place)
        if defined_in and kind >> 4:
            yield Symbol(place, names.text(image, name), kind)


def references(image: bytes, name: bytes) -> list[int]:
    """The addresses at which a library's code refers to a symbol, if it was linked with `--emit-relocs`."""
    table, names = _symbol_tables(image)
    every = enumerate(_SYMBOL.iter_unpack(table.data(image)))
    wanted = {number for number, (at, _, _) in every if names.text(image, at) == name}
    relocations = _RELOCATION.iter_unpack(section(image, b".rela.text") or b"")
    return sorted(address for address, symbol in relocations if symbol in wanted)


def renamed(image: bytes, new_names: Mapping[Symbol, bytes]) -> bytes:
    """The file with these symbols renamed. The string table grows, so it moves to the end of the file."""
    _, table = _symbol_tables(image)
    changed, names = bytearray(image), bytearray(table.data(image))
    for symbol, name in new_names.items():
        struct.pack_into("<I", changed, symbol.place, len(names))
        names += name + b"\0"
    struct.pack_into("<QQ", changed, table.place + _SECTION_EXTENT, len(changed), len(names))
    return bytes(changed + names)


def with_groups_kept(image: bytes) -> bytes:
    """Clears the flags of each group of sections, so that the linker does not drop it as a repeat."""
    changed = bytearray(image)
    for each in _sections(image):
        if each.kind == _GROUP:
            struct.pack_into("<I", changed, each.offset, 0)
    return bytes(changed)


def _sections(image: bytes) -> list[_Section]:
    def at(place: int) -> _Section:
        return _Section(place, *_SECTION.unpack_from(image, place))

    start, count, _ = _HEADER.unpack_from(image)
    count = count or at(start).size  # a count that needs more than 16 bits is stored in the first section
    return [at(start + i * _SECTION.size) for i in range(count)]


def _symbol_tables(image: bytes) -> tuple[_Section, _Section]:
    """The symbol table and its string table."""
    sections = _sections(image)
    table = next(each for each in sections if each.kind == _SYMBOL_TABLE)
    return table, sections[table.link]
