"""Builds an extension for every target, as a small Python module with a bundle beside it."""

from __future__ import annotations

import importlib.machinery
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from opweld.errors import CompileError, Error, ToolchainError
from opweld.frontends.extension.build import NeedsTorchHeaders, build
from opweld.frontends.extension.sources import Extension
from opweld.frontends.extension.targets import Cpu, Gpu
from opweld.packaging.architectures import Architectures
from opweld.packaging.installed import module_of
from opweld.packaging.warning import warn
from opweld.toolchain import bundle, host, machines, nvcc

Library = tuple[Path, tuple[str, ...], int]
"""A built file, its targets, and the CUDA that built it."""

_MODULE = Path(__file__).with_name("extension_module.py.in")
_STUB = Path(__file__).with_name("library_stub.cpp")
_REGISTERS = r"TORCH_LIBRARY|RegisterOperators|torch::class_"


def libraries(extension: Extension, architectures: Architectures) -> list[Library]:
    """Raises `NeedsTorchHeaders` if the light headers are not enough."""
    cflags, cuda_cflags = machines.portable(extension.cflags), machines.portable(extension.cuda_cflags)
    extension = replace(extension, cflags=cflags, cuda_cflags=cuda_cflags)
    built = _for_gpus(extension, architectures) if extension.has_cuda and architectures.names else []
    if built and architectures.defers_cpu_code:
        return built
    for level, instructions in architectures.cpu_levels.items():
        stays_here = architectures.is_for_this_machine and extension.has_cuda
        target = machines.on_demand(level) if stays_here else level
        try:
            built.append((build(extension, Cpu(instructions, stays_here=stays_here)), (target,), 0))
        except CompileError as error:
            if not built:
                raise
            cause = error.cause if isinstance(error, NeedsTorchHeaders) else str(error).splitlines()[0]
            warn(f"{extension.name} does not build for {level}: {cause}")
    return built


def write(
    extension: Extension, built: list[Library], library: Path, copies_sources: bool, is_for_this_machine: bool
) -> list[Path]:
    """`library` is where torch would put it. Returns the files written.

    The sources go in too, for checked mode and for machines that cannot run the built code.
    """
    module = _clear_earlier_build(library)
    folder = Path(f"{module}{bundle.SUFFIX}")
    code = [bundle.store(folder, path, targets, cuda, None) for path, targets, cuda in built]
    recipe = _recipe(extension, folder.resolve(), copies_sources) | {"is_for_this_machine": is_for_this_machine}
    bundle.write(folder, [bundle.Item(recipe, code)])
    if _may_be_opened(extension):
        _write_stub(module.stem, entry := library)
    else:
        shutil.copyfile(_MODULE, entry := module)
    return [entry, *sorted(path for path in folder.rglob("*") if path.is_file())]


def write_substitute(text: str, library: Path) -> list[Path]:
    """Installs a Python module in place of the extension."""
    (module := _clear_earlier_build(library)).write_text(text)
    return [module]


def _clear_earlier_build(library: Path) -> Path:
    """Returns the path for the extension's Python module."""
    remove(library)
    if (module := module_of(library)).exists():
        raise Error(f"{module} is in the way of the extension {module.stem}; rename one of them")
    # Python would import what an earlier build left, in place of the new module.
    for suffix in importlib.machinery.EXTENSION_SUFFIXES:
        module.with_suffix(suffix).unlink(missing_ok=True)
    module.parent.mkdir(parents=True, exist_ok=True)
    return module


def _may_be_opened(extension: Extension) -> bool:
    """A project may hand a library that registers ops to `torch.ops.load_library`, and never import it."""
    texts = [source.text for source in extension.texts.values()]
    return any(re.search(_REGISTERS, text) for text in texts) or not any("PYBIND11_MODULE" in text for text in texts)


def _write_stub(name: str, library: Path) -> None:
    flags = ["-shared", "-fPIC", "-std=c++17", "-O1", "-s", "-fno-exceptions", f"-DOW_NAME={name}"]
    try:
        host.find().run([*flags, _STUB, "-o", library.absolute(), "-ldl"])
    except host.Rejected as error:
        raise CompileError(f"{library} did not build: {error.log}") from None


def remove(library: Path) -> None:
    """Removes what an earlier `write` left, and nothing else."""
    module = module_of(library)
    if (folder := Path(f"{module}{bundle.SUFFIX}")).is_dir():
        shutil.rmtree(folder)
        for suffix in importlib.machinery.EXTENSION_SUFFIXES:
            module.with_suffix(suffix).unlink(missing_ok=True)
    if module.is_file() and module.read_bytes().startswith(b"# Written by opweld."):
        module.unlink()


def _for_gpus(extension: Extension, architectures: Architectures) -> list[Library]:
    try:
        architectures, cuda = architectures.for_nvcc()
    except ToolchainError as error:
        if architectures.were_asked_for:
            raise
        warn(f"GPU code is left out of {extension.name}: {error}")
        return []
    names = architectures.machine_code if nvcc.is_relocatable(extension.cuda_cflags) else architectures.names
    return [(build(extension, Gpu(names, for_wheel=True)), names, cuda)]


def _recipe(extension: Extension, folder: Path, copies_sources: bool) -> dict[str, Any]:
    """Paths in the project are relative to the bundle; any others stay absolute."""
    top = Path(os.path.commonpath([Path.cwd().resolve(), *(path.resolve().parent for path in extension.sources)]))

    def place(path: Path) -> str:
        path = path.resolve()
        if not path.is_relative_to(top):
            return str(path)
        return str("sources" / path.relative_to(top)) if copies_sources else os.path.relpath(path, folder)

    for path in extension.texts if copies_sources else ():
        if not os.path.isabs(place(path)):
            (folder / place(path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / place(path))
    flagged = [Path(flag[2:]) for flag in (*extension.cflags, *extension.cuda_cflags) if flag.startswith("-I")]
    return {
        "extension": extension.name,
        "has_cuda": extension.has_cuda,
        "sources": [place(path) for path in extension.sources],
        "include_dirs": [place(path) for path in (*extension.include_dirs, *flagged)],
        "cflags": [flag for flag in extension.cflags if not flag.startswith("-I")],
        "cuda_cflags": [flag for flag in extension.cuda_cflags if not flag.startswith("-I")],
        "ldflags": extension.ldflags,
    }
