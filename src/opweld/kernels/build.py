"""The record that `compile()` returns for one build."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from opweld.toolchain import resources
from opweld.toolchain.cache import CacheEntry
from opweld.toolchain.request import Request


@dataclass(frozen=True)
class Build:
    """The figures are None for the CPU, for a host function, and where there is only PTX."""

    __module__ = "opweld"
    name: str
    """The function, with its template arguments."""
    arch: str
    values: Mapping[str, object] = field(default_factory=dict)
    """An op's dtypes and compiled-in values, or a module's tuned values, by name."""
    registers: int | None = None
    """The registers of one thread."""
    spill_bytes: int | None = None
    """The bytes of registers that a thread spills to local memory."""
    local_bytes: int | None = None
    """A thread's local memory in all: its spills, and arrays that are indexed at run time."""
    shared_bytes: int | None = None
    """Static shared memory; a launch adds the dynamic."""
    ptx: str | None = field(default=None, repr=False)

    @staticmethod
    def of(request: Request, arch: str, entry: CacheEntry, values: Mapping[str, object]) -> Build:
        found, ptx = resources.read(entry.folder), entry.folder / resources.PTX
        exact = found.get(entry.facts.get("symbol", ""))
        named = [exact] if exact else resources.of_kernel(request.entry, found) if request.is_kernel else []
        figures = max(named)._asdict() if named else {}
        text = ptx.read_text(errors="replace") if ptx.exists() else None
        return Build(request.written_instance, arch, dict(values), **figures, ptx=text)
