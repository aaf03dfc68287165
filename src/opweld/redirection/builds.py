"""Patches `torch.utils.cpp_extension` and setuptools so that opweld builds the extensions."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import opweld
from opweld.redirection import toolkits
from opweld.redirection.cpu.cuda_module import CAPABILITY
from opweld.redirection.patches import LazyValue, Patches, caller_outside, is_internal

_MODULE = "torch.utils.cpp_extension"


def apply(patches: Patches) -> None:
    patches.after_import(_MODULE, _patch_torch)
    patches.after_import("setuptools", _patch_setuptools)


def _patch_torch(patches: Patches, module: Any) -> None:
    # torch's `load` calls `_jit_compile`, so patching that also covers a `load` that was imported earlier.
    for name, ours in (
        ("_jit_compile", _load),
        ("load_inline", _load_inline),
        ("_import_module_from_library", _import_built),
    ):
        patches.wrap(module, name, _for_projects(ours))
    overrides: dict[str, object] = {
        "include_paths": _without_toolkit(module.include_paths),
        "library_paths": _without_toolkit(module.library_paths),
    }
    if not torch.version.hip and not (torch.version.cuda and toolkits.has_nvcc(module.CUDA_HOME)):
        home = str(toolkits.STUB)
        overrides |= {"CUDA_HOME": home, "_find_cuda_home": lambda: home}
        overrides["_join_cuda_home"] = lambda *parts: os.path.join(home, *parts)
    if not torch.cuda.device_count():
        overrides["_get_cuda_arch_flags"] = lambda cflags=None: [
            "-gencode=arch=compute_{0}{1},code=sm_{0}{1}".format(*CAPABILITY)
        ]
    for name in ("BuildExtension", "CUDAExtension", "CppExtension"):
        overrides[name] = LazyValue("opweld.setuptools", name)
    patches.override(module, overrides)


def _patch_setuptools(patches: Patches, module: Any) -> None:
    def run_commands(original: Callable[[Any], None], distribution: Any) -> None:
        from opweld.redirection import setups

        setups.prepare(distribution)
        original(distribution)

    patches.wrap(module.Distribution, "run_commands", run_commands)


def _for_projects(ours: Callable[..., Any]) -> Callable[..., Any]:
    def choose(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        if is_internal(caller_outside(_MODULE)):
            return original(*args, **keywords)
        # Binding raises torch's own TypeError, which some projects use to detect its version.
        arguments = inspect.signature(original).bind(*args, **keywords).arguments
        return ours(original, arguments)

    return choose


def _record(folder: object, name: str) -> Path:
    """The file in a build directory that stores the arguments of the build."""
    return Path(str(folder), f"{name}.opweld.json")


def _load(_: object, arguments: dict[str, Any]) -> Any:
    known = inspect.signature(opweld.load_extension).parameters
    arguments = {key: value for key, value in arguments.items() if key in known}
    loaded = opweld.load_extension(**arguments)
    if os.access(folder := arguments.get("build_directory") or "", os.W_OK):
        for key in ("sources", "extra_include_paths"):
            given = arguments.get(key) or ()
            arguments[key] = [os.path.abspath(path) for path in ([given] if isinstance(given, str) else given)]
        temporary = _record(folder, f"{arguments['name']}.{os.getpid()}")
        temporary.write_text(json.dumps(arguments, default=str))
        temporary.replace(_record(folder, arguments["name"]))
    return loaded


def _load_inline(_: object, arguments: dict[str, Any]) -> Any:
    known = inspect.signature(opweld.load_inline).parameters
    return opweld.load_inline(**{key: value for key, value in arguments.items() if key in known})


def _import_built(original: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """The library is in opweld's cache, not in the build directory, so it is loaded with the stored arguments."""
    name, folder, is_python_module = arguments.values()
    if not (record := _record(folder, name)).is_file():
        return original(**arguments)
    return opweld.load_extension(**json.loads(record.read_text()) | {"is_python_module": is_python_module})


def _without_toolkit(paths: Callable[[], list[str]]) -> Callable[..., list[str]]:
    """Leaves out the CUDA toolkit's paths, because opweld adds the right ones for each compiler."""
    return lambda *_, **__: paths()
