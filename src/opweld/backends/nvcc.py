"""The GPU back end for source with host code in it: nvcc builds a shared library."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opweld import _native
from opweld.backends import library
from opweld.source import launches
from opweld.toolchain import cache, host, nvcc
from opweld.toolchain.request import Request


class NvccBackend(NamedTuple):
    architectures: tuple[str, ...]
    for_wheel: bool = False

    def build(self, request: Request) -> cache.CacheEntry:
        given = request.flags
        flags = [*given.cuda_standard, *map(str, given.device)]
        flags += ["-rdc=true"] if launches.launches_from_device(request.source.text) else []
        steps = nvcc.NvccSteps(
            nvcc.find(),
            host.find(),
            self.architectures,
            request.search_path,
            tuple(flags),
            (*given.early_macros, *given.host),
            for_wheel=self.for_wheel,
        )
        recipe = request.recipe() | steps.recipe() | {"unit": _unit(request)}
        label = f"{request.label} for {', '.join(self.architectures)}"
        return cache.cached(label, recipe, lambda folder: _build(request, steps, folder))

    def load(self, request: Request, entry: cache.CacheEntry) -> _native.Kernel:
        def load(held: cache.CacheEntry) -> _native.Kernel:
            path = held.folder / held.facts["library"]
            return _native.load_cuda_library(request.label, str(path), request.is_kernel, request.source.locate)

        return cache.use(entry, load, lambda: self.build(request))


def _unit(request: Request, implied: Sequence[str] = (), brackets: str = "") -> str:
    entry = f"{'kernel' if request.is_kernel else 'host'}_entry"
    unit = launches.check_child_launches(request.unit("opweld/nvcc/entry.h", *implied))
    unit += request.before_glue(f"ow emulate Entry nvcc Glue {entry} visibility")
    glue = f"::ow::nvcc::Glue<&{request.instance}{brackets}>"
    return f"{unit}OW_EXPORT const ::ow::emulate::Entry ow_entry = {glue}::{entry}();\n"


def _build(request: Request, steps: nvcc.NvccSteps, folder: Path) -> cache.Built:
    def compile_and_link(source: Path, compiled: Path, output: Path) -> list[Path]:
        read = steps.compile(source, compiled, is_cuda=True, keeps_ptx=True)
        return read + steps.link([compiled], output, _link_flags(request))

    return library.build(request, _unit, "nvcc", compile_and_link, folder)


def _link_flags(request: Request) -> list[str]:
    """The user's flags that nvcc would pass to the host compiler for linking."""
    given = request.flags
    spelled = {"l": "-l{}", "L": "-L{}", "Xlinker": "-Wl,{}"}
    named = [option.name for option in given.device if option.name.endswith((".a", ".o", ".so"))]
    return [*given.host, *named, *(spelled[name].format(value) for name, value in given.device if name in spelled)]
