"""The interface of a back end."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from opweld import _native
from opweld.toolchain.cache import CacheEntry
from opweld.toolchain.request import Request


class Backend(Protocol):
    def build(self, request: Request) -> CacheEntry:
        """Compiles the request, or finds it in the cache. Needs no device."""

    def load(self, request: Request, entry: CacheEntry) -> _native.Kernel:
        """Loads the entry that `build` returned as a kernel of the runtime."""


class Intercepting(NamedTuple):
    """A back end whose CUDA kernels are replaced once they are loaded, as the profiler's are."""

    inner: Backend
    replace: Callable[[Request, _native.Kernel, Callable[[Backend], _native.Kernel]], _native.Kernel]
    """Takes the request, the loaded kernel, and a function that loads the same kernel with another back end."""

    def build(self, request: Request) -> CacheEntry:
        return self.inner.build(request)

    def load(self, request: Request, entry: CacheEntry) -> _native.Kernel:
        return self.inner.load(request, entry)


class Loaded(NamedTuple):
    kernel: _native.Kernel
    head: int
    """Which of the function's heads the preprocessor kept."""


def from_source(backend: Backend, request: Request) -> Loaded:
    entry = backend.build(request)
    return Loaded(backend.load(request, entry), entry.facts.get("head", 0))
