"""Loads an extension from its bundle.

`opweld.packaging.installed.fill(globals())` is all that built wheels use of opweld beyond its public API, so this
module's place, that name and its parameter stay as they are.
"""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import Any

from opweld.backends.prebuilt import not_built
from opweld.errors import CompileError, ToolchainError
from opweld.frontends.extension import module
from opweld.frontends.extension.gpus import gpus_here, gpus_in_use, refuse_rocm
from opweld.frontends.extension.module import Flavour
from opweld.toolchain import bundle, machines
from opweld.toolchain.bundle import Binary, Bundle


def fill(namespace: dict[str, Any]) -> None:
    """Puts the extension's functions among the globals of the module that stands for it."""
    shelf = Shelf(bundle.read(Path(f"{Path(namespace['__file__']).resolve()}{bundle.SUFFIX}")))
    # The names come from the CPU's library where there is one, so that importing leaves CUDA untouched.
    first = Flavour.GPU if all(code.cuda for code in shelf.code) else Flavour.CPU
    filled = ModuleType(namespace["__name__"])
    try:
        module.fill(filled, shelf.library_for, first, shelf.recipe["has_cuda"])
    except ToolchainError as error:
        if not shelf.has_lent:
            raise
        shelf.obstacle = f"its code did not load ({error})"  # as when the C++ library is older than the builder's
        module.fill(filled, shelf.library_for, first, shelf.recipe["has_cuda"])
    namespace.update({name: value for name, value in vars(filled).items() if value is not None or name[:2] != "__"})


class Shelf:
    """An extension's libraries: the bundle's where one will do, else one built from its sources."""

    def __init__(self, held: Bundle) -> None:
        (item,) = held.items
        self._held = held
        self.code, self.recipe = item.code, item.identity
        self.obstacle = held.obstacle
        self.has_lent = False

    def library_for(self, flavour: Flavour) -> Path:
        if flavour == Flavour.GPU:
            refuse_rocm(self.recipe["extension"])
        gpus, usable = self._for_gpus() if flavour == Flavour.GPU else ([], machines.for_cpu(self.code))
        reason = "a wheel has no code for checked mode" if flavour == Flavour.CHECKED else self.obstacle
        if usable and not reason:
            self._held.data(usable[0])
            self.has_lent = True
            return self._held.folder / usable[0].file
        try:
            return self._from_source(flavour, gpus)
        except (ToolchainError, CompileError) as error:
            raise not_built(self.recipe["extension"], reason or machines.shortfall(self.code, gpus), error) from None

    def _for_gpus(self) -> tuple[list[str], list[Binary]]:
        """The GPUs that need code, and the code that runs on them. One that is not launched on needs none."""
        here, in_use = gpus_here(), gpus_in_use()
        for gpus in [here, in_use] if in_use else [here, *([gpu] for gpu in reversed(here))]:
            if usable := machines.for_gpus(self.code, gpus, machines.driver_version()):
                return gpus, usable
        return in_use or here, []

    def _from_source(self, flavour: Flavour, gpus: list[str]) -> Path:
        from opweld.frontends.extension import build, sources, targets

        if flavour == Flavour.GPU and not gpus:
            raise ToolchainError("there is no GPU to build for")
        recipe, folder = self.recipe, self._held.folder
        files, folders = (tuple((folder / p).resolve() for p in recipe[key]) for key in ("sources", "include_dirs"))
        cflags, cuda_cflags, ldflags = (tuple(recipe[key]) for key in ("cflags", "cuda_cflags", "ldflags"))
        made = sources.Extension(recipe["extension"], files, cflags, cuda_cflags, ldflags, folders, recipe["has_cuda"])
        return build.build(made, targets.Gpu(tuple(gpus)) if gpus else targets.Cpu(checked=flavour == Flavour.CHECKED))
