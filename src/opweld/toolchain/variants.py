"""A kernel's code for one layout of block, from the cache. csrc/python/engines.cpp asks for it during a launch."""

from __future__ import annotations

import ctypes
import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from opweld.toolchain import cache, engines, host
from opweld.toolchain.file_states import digest
from opweld.warps.layout import BlockLayout


class DeviceCode(NamedTuple):
    """What a library keeps in order to have its kernels built."""

    text: str
    kernels: list[Any]
    """The fields of each `unit.UnitKernel`."""
    entry: str | None
    reason: str | None
    """As `warp_builds.Order` has it."""
    clang: list[Any]
    """The fields of a `clang.Clang`."""

    def packed(self) -> bytes:
        return zlib.compress(json.dumps(self).encode(), 1)

    @staticmethod
    def of(packed: bytes) -> DeviceCode:
        return DeviceCode(*json.loads(zlib.decompress(packed)))


def library_for(packed: bytes, index: int, name: str | None, block: tuple[int, int, int], blocks: int) -> str:
    """The path of a library that is loaded and exports `ow_variant`; empty if the kernel is to run as a plain loop."""
    layout = BlockLayout.of(block, blocks)
    label = f"{name or DeviceCode.of(packed).entry} in {layout}"
    recipe = {
        "device code": digest(packed),
        "kernel": index,
        "layout": layout,
        "libc": os.confstr("CS_GNU_LIBC_VERSION"),
        "compiler": host.find().command,
    }

    def build(folder: Path) -> cache.Built:
        from opweld.toolchain import warp_builds

        return warp_builds.build_variant(DeviceCode.of(packed), index, layout, folder)

    def find() -> cache.CacheEntry:
        return cache.cached(f"{label} for the CPU", recipe, build)

    def load(entry: cache.CacheEntry) -> str:
        path = str(entry.folder / entry.facts["library"]) if entry.facts["library"] else ""
        if path:
            ctypes.CDLL(path)
        engines.tell(label, entry.facts["engine"])
        return path

    return cache.use(find(), load, find)
