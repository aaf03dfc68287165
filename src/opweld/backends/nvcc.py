"""The GPU back end for source with host code in it: nvcc builds a shared library."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from opweld import _native
from opweld.backends import library
from opweld.source import launches
from opweld.toolchain import cache, host, nvcc
from opweld.toolchain.request import Request


class NvccBackend(NamedTuple):
    architectures: tuple[str, ...]

    def build(self, request: Request) -> cache.Entry:
        flags = request.options.flags + ("-rdc=true",) * launches.launches_from_device(request.source.text)
        steps = nvcc.Steps(nvcc.find(), host.find(), self.architectures, request.search_path, flags)
        recipe = request.recipe() | steps.recipe() | {"unit": _unit(request)}
        label = f"{request.label} for {', '.join(self.architectures)}"
        return cache.cached(label, recipe, lambda folder: _build(request, steps, folder))

    def load(self, request: Request, entry: cache.Entry) -> _native.Kernel:
        path = entry.folder / entry.facts["library"]
        return _native.load_cuda_library(request.label, str(path), request.is_kernel, request.source.locate)


def _unit(request: Request) -> str:
    entry = f"ow::nvcc::Glue<&{request.instance}>::{'kernel' if request.is_kernel else 'host'}_entry()"
    glue = f'#line 1 "<opweld>"\nOW_EXPORT const ow::emulate::Entry ow_entry = {entry};\n'
    return launches.check_child_launches(request.unit("opweld/nvcc/entry.h")) + glue


def _build(request: Request, steps: nvcc.Steps, folder: Path) -> cache.Built:
    def compile_and_link(source: Path, compiled: Path, output: Path) -> list[Path]:
        read = steps.compile(source, compiled, is_cuda=True)
        steps.link([compiled], output)
        return read + steps.link_inputs()

    return library.build(request, _unit(request), "nvcc", compile_and_link, folder)
