"""Keeps the device code of several CUDA files apart when they are linked for the CPU.

nvcc builds each file's device code alone, so two files may each have their own `__device__` function or
`__constant__` of one name. A linker would keep only one, and for inline functions and templates silently.
"""

from __future__ import annotations

import re

from opweld.toolchain import elf

_VARIABLE, _INLINE_VARIABLE, _INLINE_FUNCTION, _INLINE_THREAD_LOCAL = 0x11, 0x21, 0x22, 0x26


def defined(image: bytes) -> set[bytes]:
    """The global symbols that an object file defines."""
    return {symbol.name for symbol in elf.symbols(image)} if elf.is_elf(image) else set()


def kept_apart(image: bytes, taken: set[bytes], suffix: bytes) -> bytes:
    """The object file, with its own functions and variables renamed where other files have `taken` the name.

    Inline variables and the statics of inline functions stay shared, as host code expects.
    """
    if not elf.is_elf(image):
        return image
    new_names = {
        symbol: symbol.name + suffix
        for symbol in elf.symbols(image)
        if symbol.name in taken
        and (symbol.kind in (_VARIABLE, _INLINE_FUNCTION) or _is_shared_memory(symbol.name, symbol.kind))
    }
    return elf.with_groups_kept(elf.renamed(image, new_names))


def _is_shared_memory(name: bytes, kind: int) -> bool:
    """Whether the symbol belongs to a `__shared__` variable, as source/variables.py rewrites those."""
    if kind == _INLINE_THREAD_LOCAL:
        return bool(re.match(rb"_Z(GV)?Z+(?!Z|NK?2ow)", name))  # but not in opweld's namespace
    return kind == _INLINE_VARIABLE and b"ow_key_" in name
