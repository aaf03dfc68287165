"""`ow.load_extension`: build, and load as a module."""

from __future__ import annotations

import dataclasses
import functools
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opweld.errors import CompileError, ToolchainError
from opweld.frontends.extension import device_trials, fallback, gpus, module, standards, stubs
from opweld.frontends.extension.build import NeedsTorchHeaders, build, gpu_resources
from opweld.frontends.extension.module import Flavour
from opweld.frontends.extension.sources import Extension, Text
from opweld.frontends.extension.targets import LIGHT, Cpu, Gpu
from opweld.kernels import modes
from opweld.toolchain import architectures, build_log, cache, flags, headers, host

_ORIGIN = "opweld.load_extension"


def load_extension(
    name: str,
    sources: Text | Iterable[Text],
    extra_cflags: Iterable[str] | None = None,
    extra_cuda_cflags: Iterable[str] | None = None,
    extra_sycl_cflags: Iterable[str] | None = None,
    extra_ldflags: Iterable[str] | None = None,
    extra_include_paths: Iterable[Text] | None = None,
    build_directory: Text | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
    *,
    cpu: str | None = None,
) -> Any:
    """Builds an existing C++/CUDA extension, unchanged, and returns its module.

    The arguments are those of `torch.utils.cpp_extension.load`. A call with any CUDA tensor runs on the GPU. Any
    other call runs the extension's own CPU code if it has some, and otherwise its CUDA code on the CPU. Pass
    `cpu="own"` or `cpu="kernels"` to choose yourself. Sources that need more of torch than opweld's light headers have
    are built by torch instead, with a warning; only then do `build_directory` and `keep_intermediates` matter.
    """
    extension = Extension.of(
        name, sources, extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths, with_cuda
    )
    if with_sycl or extra_sycl_cflags or any(path.suffix == ".sycl" for path in extension.sources):
        raise ValueError(f"opweld does not build SYCL; load {name} with torch.utils.cpp_extension.load")
    cpu = device_trials.setting(cpu)
    first = Flavour.GPU if extension.has_cuda and gpus.has_nvidia_gpu() else Flavour.CPU
    if modes.current() == modes.Mode.CHECKED:
        first = Flavour.CHECKED
    first_arch = module.emulated(first, extension.has_cuda)
    if is_standalone:
        built: Path | str = "a program cannot be built on the light headers"
    else:
        built = _library_or_cause(extension, first, first_arch, verbose)
    if isinstance(built, str):
        return fallback.load(
            extension,
            built,
            build_directory=build_directory and os.fspath(build_directory),
            verbose=verbose or build_log.is_on(),
            is_python_module=is_python_module,
            is_standalone=is_standalone,
            keep_intermediates=keep_intermediates,
        )

    def library_for(flavour: Flavour, arch: str) -> Path:
        is_built = (flavour, arch) == (first, first_arch) and built.exists()
        return built if is_built else _library(extension, flavour, arch, verbose)

    loaded = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, origin=_ORIGIN))
    resources_for = functools.partial(gpu_resources, extension)
    fill = functools.partial(module.fill, loaded, library_for, first, extension.has_cuda, cpu, resources_for)
    try:
        fill()
    except ToolchainError:
        if built.exists():
            raise
        fill()  # the cache was cleared meanwhile
    if not is_python_module:
        return str(built)
    # After torch's `load` the module can be imported, and some projects count on it.
    if name not in sys.modules or getattr(sys.modules[name].__spec__, "origin", None) == _ORIGIN:
        sys.modules[name] = loaded
    return loaded


def _library_or_cause(extension: Extension, flavour: Flavour, arch: str, verbose: bool) -> Path | str:
    """The library's path, or the reason why it needs torch's headers. The reason is cached, like a build."""
    named = flags.named_paths([*extension.cflags, *extension.cuda_cflags]) + flags.folders_in(*flags.HEADER_PATHS)
    recipe = {
        "extension": repr(dataclasses.astuple(extension)),
        "for": gpu_architectures() if flavour == Flavour.GPU else flavour.name + arch,
        "paths": [str(path) for path in (LIGHT, *named)],
        "standard": standards.usual(),
        "compiler": host.find().command,
    }
    if known := cache.find(recipe):
        return known.facts["cause"]
    try:
        return _library(extension, flavour, arch, verbose)
    except NeedsTorchHeaders as error:
        cause = error.cause
    read = headers.reachable([*extension.sources, *named], [*extension.include_dirs, *filter(Path.is_dir, named)])
    verdict = cache.Built([*read, *LIGHT.rglob("*"), *stubs.MADE_FROM], {"cause": cause})
    cache.cached(f"why {extension.name} needs torch's headers", recipe, lambda _: verdict)
    return cause


def _library(extension: Extension, flavour: Flavour, arch: str, verbose: bool) -> Path:
    if flavour != Flavour.GPU:
        return build(
            extension,
            Cpu(checked=flavour.is_instrumented, emulated=arch, profiled=flavour == Flavour.PROFILED),
            verbose,
        )
    gpus.refuse_rocm(extension.name)
    try:
        return build(extension, Gpu(gpu_architectures()), verbose)
    except CompileError as error:
        # The source may not compile for an old GPU that only drives a display. Try again without that GPU.
        needed = gpus.gpus_in_use() or gpus.gpus_here()[-1:]
        if isinstance(error, NeedsTorchHeaders) or _listed() or needed == gpus.gpus_here():
            raise
    return build(extension, Gpu(_with_ptx(needed)), verbose)


def gpu_architectures() -> tuple[str, ...]:
    """Those of TORCH_CUDA_ARCH_LIST; or else machine code for each GPU here, and PTX for the newest."""
    names = []
    for word in _listed():
        if not (named := architectures.named(word)):
            raise ValueError(f"TORCH_CUDA_ARCH_LIST is like '8.0;9.0+PTX' or 'Ampere;Hopper', but it holds {word!r}")
        names += named
    return tuple(dict.fromkeys(names)) or _with_ptx(gpus.gpus_here())


def _listed() -> list[str]:
    words = architectures.words_of(os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    return [] if words == ["native"] else words


def _with_ptx(names: list[str]) -> tuple[str, ...]:
    return *names, *(newest.replace("sm_", "compute_") for newest in names[-1:])
