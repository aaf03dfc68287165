"""What an exported library holds, encoded in the order that csrc/standalone/contents.h reads it.

A change to these fields, or to the words of a plan or a record, needs a new `FORMAT`.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

FORMAT = 1


class Encoded(bytes):
    """64-bit words that are already encoded."""


class File(bytes):
    """A shared library, a cubin or PTX. It is stored after the words, which hold its offset."""


class Code(NamedTuple):
    target: str
    on_gpu: bool
    least: int
    most: int
    driver: int
    file: File
    symbol: str
    launches: bool
    parameters: Sequence[int]
    names: Sequence[str]
    sources: bytes


class StoredFunction(NamedTuple):
    name: str
    has_grid: bool
    lacks: Sequence[str]
    code: Sequence[Code]


class Build(NamedTuple):
    values: Sequence[int]
    function: int


class Candidate(NamedTuple):
    model: str
    sizes: Sequence[Encoded]
    values: Sequence[int]


class StoredRecord(NamedTuple):
    model: str
    level: int
    shared: int
    multiprocessors: int
    functions: Sequence[int]
    words: bytes


class Example(NamedTuple):
    arguments: Sequence[int]
    lack: str
    records: Sequence[StoredRecord]


class Side(NamedTuple):
    lack: str = ""
    has_grid: bool = False
    key: Sequence[int] = ()
    builds: Sequence[Build] = ()
    candidates: Sequence[Candidate] = ()
    examples: Sequence[Example] = ()


class Written(NamedTuple):
    text: str
    slots: Sequence[int]
    expression: Encoded


class StoredOp(NamedTuple):
    name: str
    schema: str
    identity: str
    plan: bytes
    names: Sequence[str]
    types: Sequence[str]
    slot_names: Sequence[str]
    requirements: Sequence[Written]
    sizes: Sequence[Written]
    tuned_slot: int
    sides: Sequence[Side]


def encode_ops(ops: Sequence[StoredOp]) -> bytes:
    """Ops refer to functions by number, so these bytes do not depend on the compiler or the machine."""
    return b"".join(_words(ops, {}))


def encode(ops: bytes, functions: Sequence[StoredFunction]) -> bytes:
    files: dict[File, int] = {}
    words = ops + b"".join(_words(functions, files))
    return b"".join([struct.pack("8s3q", b"opweld", FORMAT, len(words), zlib.crc32(words)), words, *files])


def _words(value: Any, files: dict[File, int]) -> Iterator[bytes]:
    """Adds each new `File` to `files`, with its offset."""
    if isinstance(value, Encoded):
        yield value
    elif isinstance(value, File):
        yield struct.pack("3q", files.setdefault(value, sum(map(len, files))), len(value), zlib.crc32(value))
    elif isinstance(value, str | bytes):
        data = value.encode(errors="replace") if isinstance(value, str) else value
        yield struct.pack("q", len(data)) + data + bytes(-len(data) % 8)
    elif isinstance(value, int):
        yield struct.pack("q", value)
    else:
        if not hasattr(value, "_fields"):
            yield struct.pack("q", len(value))
        for item in value:
            yield from _words(item, files)
