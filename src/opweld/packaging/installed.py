"""Loads an extension from its bundle.

`opweld.packaging.installed.fill(globals())` is all that built wheels use of opweld beyond its public API, so this
module's place, that name and its parameter stay as they are.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from opweld.backends.prebuilt import not_built
from opweld.errors import CompileError, ToolchainError
from opweld.frontends.extension import module
from opweld.frontends.extension.gpus import gpus_here, gpus_in_use, refuse_rocm
from opweld.frontends.extension.module import Flavour
from opweld.toolchain import bundle, machines
from opweld.toolchain.bundle import Binary, Bundle

if TYPE_CHECKING:
    from opweld.frontends.extension.sources import Extension
    from opweld.toolchain.resources import Resources

_modules_of_stubs: dict[Path, ModuleType] = {}
"""A stub may be both opened and imported, and its ops can be registered only once."""


def fill(namespace: dict[str, Any]) -> None:
    """Puts the extension's functions among the globals of the module that stands for it."""
    file = Path(namespace["__file__"]).resolve()
    if (filled := _modules_of_stubs.get(file)) is None:
        filled = _filled(file, namespace["__name__"], is_in_dlopen="__spec__" not in namespace)
        if file.suffix == ".so":
            _modules_of_stubs[file] = filled
    own = ("__name__", "__file__")
    namespace.update({k: v for k, v in vars(filled).items() if k not in own and (v is not None or k[:2] != "__")})


def module_of(library: Path) -> Path:
    """The Python file that replaces a shared library. The bundle is named after it, even if a stub is installed."""
    return library.with_name(f"{library.name.partition('.')[0]}.py")


def _filled(file: Path, name: str, is_in_dlopen: bool) -> ModuleType:
    libraries = Libraries(bundle.read(Path(f"{module_of(file)}{bundle.SUFFIX}")))
    libraries.builds_in_subprocess = is_in_dlopen
    # The names come from the CPU's library where there is one, so that importing leaves CUDA untouched.
    first = Flavour.GPU if all(code.cuda for code in libraries.code) else Flavour.CPU
    filled = ModuleType(name)
    try:
        module.fill(
            filled, libraries.library_for, first, libraries.recipe["has_cuda"], resources_for=libraries.resources_for
        )
    except ToolchainError as error:
        if not libraries.used_bundled_code:
            raise
        libraries.obstacle = f"its code did not load ({error})"  # as when the C++ library is older than the builder's
        module.fill(
            filled, libraries.library_for, first, libraries.recipe["has_cuda"], resources_for=libraries.resources_for
        )
    libraries.builds_in_subprocess = False
    return filled


class Libraries:
    """An extension's libraries: the bundled one if it can run here, else one built from the sources."""

    def __init__(self, stored: Bundle) -> None:
        (item,) = stored.items
        self._bundle = stored
        self.code, self.recipe = item.code, item.identity
        self.obstacle = stored.obstacle
        self.used_bundled_code = False
        self.builds_in_subprocess = False
        """True inside dlopen, where a build's threads would deadlock on the loader's lock."""

    def library_for(self, flavour: Flavour, arch: str = "") -> Path:
        if flavour == Flavour.GPU:
            refuse_rocm(self.recipe["extension"])
        gpus, usable = self._for_gpus() if flavour == Flavour.GPU else ([], machines.for_cpu(self.code))
        reason = f"a wheel has no code for {flavour.name.lower()} mode" if flavour.is_instrumented else self.obstacle
        reason = "a wheel has no code for the CPU that follows arch=" if arch else reason
        if usable and not reason:
            self._bundle.data(usable[0])
            self.used_bundled_code = True
            return self._bundle.folder / usable[0].file
        try:
            gpus = gpus or (gpus_here() if flavour == Flavour.GPU else [])
            return self._from_source(flavour, [arch] if arch else gpus)
        except (ToolchainError, CompileError) as error:
            raise not_built(self.recipe["extension"], reason or machines.shortfall(self.code, gpus), error) from None

    def _for_gpus(self) -> tuple[list[str], list[Binary]]:
        """The GPUs that need code, and the code that runs on them. A GPU that is never used needs none."""
        if self.recipe.get("is_for_this_machine") and not torch.cuda.is_initialized():
            return [], [code for code in self.code if code.cuda]  # asking would start CUDA, in an import
        here, in_use = gpus_here(), gpus_in_use()
        for gpus in [here, in_use] if in_use else [here, *([gpu] for gpu in reversed(here))]:
            if usable := machines.for_gpus(self.code, gpus, machines.driver_version()):
                return gpus, usable
        return in_use or here, []

    def _from_source(self, flavour: Flavour, gpus: list[str]) -> Path:
        """For the CPU, `gpus` may hold the architecture to emulate."""
        from opweld.frontends.extension import build, targets

        if flavour == Flavour.GPU and not gpus:
            raise ToolchainError("there is no GPU to build for")
        if self.builds_in_subprocess:
            command = [sys.executable, "-m", __name__, str(self._bundle.folder), flavour.name, *gpus]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise ToolchainError(done.stderr.strip())
            return Path(done.stdout.splitlines()[-1])
        cpu = targets.Cpu(checked=flavour.is_instrumented, emulated="".join(gpus), profiled=flavour == Flavour.PROFILED)
        return build.build(self._extension(), targets.Gpu(tuple(gpus)) if flavour == Flavour.GPU else cpu)

    def resources_for(self, arch: str) -> dict[str, Resources]:
        from opweld.frontends.extension import build

        return build.gpu_resources(self._extension(), arch)

    def _extension(self) -> Extension:
        from opweld.frontends.extension.sources import Extension

        recipe, folder = self.recipe, self._bundle.folder
        files, folders = (tuple((folder / p).resolve() for p in recipe[key]) for key in ("sources", "include_dirs"))
        cflags, cuda_cflags, ldflags = (tuple(recipe[key]) for key in ("cflags", "cuda_cflags", "ldflags"))
        return Extension(recipe["extension"], files, cflags, cuda_cflags, ldflags, folders, recipe["has_cuda"])


if __name__ == "__main__":
    try:
        print(Libraries(bundle.read(Path(sys.argv[1])))._from_source(Flavour[sys.argv[2]], sys.argv[3:]))
    except (ToolchainError, CompileError) as error:
        sys.exit(str(error))
