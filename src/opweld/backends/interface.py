"""What every back end offers."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from opweld import _native
from opweld.toolchain.cache import CacheEntry
from opweld.toolchain.request import Request


class Backend(Protocol):
    def build(self, request: Request) -> CacheEntry:
        """Compiles the request, or finds it in the cache. Needs no device."""

    def load(self, request: Request, entry: CacheEntry) -> _native.Kernel:
        """Makes what `build` gave launchable."""


class Loaded(NamedTuple):
    kernel: _native.Kernel
    head: int
    """Which of the function's heads the preprocessor kept."""


def from_source(backend: Backend, request: Request) -> Loaded:
    entry = backend.build(request)
    return Loaded(backend.load(request, entry), entry.facts.get("head", 0))
