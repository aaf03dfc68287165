"""The CUDA back end: NVRTC builds, the driver loads."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NamedTuple

from opweld import _native
from opweld.backends.interface import Backend
from opweld.toolchain import cache, flags
from opweld.toolchain.request import Request, is_architecture

# Where NVRTC and CUDA's headers are looked for, beside this Python's wheels.
_ENVIRONMENT = ("CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH")


class CudaBackend(NamedTuple):
    arch: str
    device: int = 0

    def build(self, request: Request) -> cache.CacheEntry:
        if not is_architecture(self.arch):
            raise ValueError(f"an architecture is 'cpu' or like 'sm_90', got {self.arch!r}")
        if request.has_host_code:
            return self._nvcc().build(request)
        # Asking NVRTC for its version would take longer than a whole warm start. So the key names the
        # environment that it comes from, and the entry depends on the library's file as on a header.
        given = request.flags
        recipe = request.recipe() | {
            "unit": request.unit(),
            "flags": [*given.cuda_standard, *given.early_macros, *map(str, given.device)],
            "arch": self.arch,
            "compiler": f"NVRTC of {sys.prefix}",
            "environment": [os.environ.get(name) for name in _ENVIRONMENT],
            "paths": [str(folder) for folder in flags.folders_in(*flags.HEADER_PATHS)],
        }
        label = f"{request.label} for {self.arch}"
        return cache.cached(label, recipe, lambda folder: _build(request, self.arch, folder))

    def load(self, request: Request, entry: cache.CacheEntry) -> _native.Kernel:
        if "library" in entry.facts:
            return self._nvcc().load(request, entry)
        return cache.use(entry, lambda held: self._load(request, held), lambda: self.build(request))

    def _load(self, request: Request, entry: cache.CacheEntry) -> _native.Kernel:
        image = (entry.folder / entry.facts["image"]).read_bytes()
        parameters = tuple(entry.facts["parameters"])
        symbol, launches = entry.facts["symbol"], entry.facts["launches"]
        return _native.load_cuda(request.label, parameters, image, symbol, self.device, launches)

    def _nvcc(self) -> Backend:
        from opweld.backends.nvcc import NvccBackend

        return NvccBackend((self.arch,))


def _build(request: Request, arch: str, folder: Path) -> cache.Built:
    from opweld.toolchain import nvrtc  # imported late, as a cached build does not need it

    return nvrtc.compile_kernel(request, arch, folder)
