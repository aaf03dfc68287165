"""The build cache, for users: where it is, what it holds, and emptying it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from opweld.toolchain.cache import clear, entries
from opweld.toolchain.cache_folder import preferred_folder as folder

__all__ = ["builds", "clear", "folder"]


def __dir__() -> list[str]:
    return __all__


@dataclass(frozen=True)
class Build:
    label: str
    """What was built, and for which target."""
    path: Path
    bytes: int
    time: float
    """When it was built, as `time.time()` counts."""


def builds() -> list[Build]:
    """Oldest first."""
    found = []
    for entry in entries():
        with contextlib.suppress(OSError):  # another process may be replacing it
            size = sum(path.stat().st_size for path in entry.folder.iterdir())
            found.append(Build(entry.label, entry.folder, size, entry.folder.stat().st_mtime))
    return sorted(found, key=lambda build: build.time)
