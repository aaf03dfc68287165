"""For an existing setup.py: import from here what it imported from `torch.utils.cpp_extension`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import cpp_extension

from opweld.errors import ToolchainError
from opweld.packaging.command import BuildExtension, TorchExtension
from opweld.toolchain import nvcc

__all__ = ["BuildExtension", "CUDAExtension", "CppExtension", "make_cuda_ext"]


def CppExtension(name: str, sources: Iterable[str | os.PathLike[str]], *args: Any, **kwargs: Any) -> TorchExtension:
    """An extension for `BuildExtension` to build. The arguments are those of `setuptools.Extension`."""
    if isinstance(sources, str | os.PathLike):
        raise TypeError(f"sources is a list, such as [{sources!r}]")
    return TorchExtension(name, [os.fspath(source) for source in sources], *args, **kwargs | {"language": "c++"})


def CUDAExtension(name: str, sources: Iterable[str | os.PathLike[str]], *args: Any, **kwargs: Any) -> TorchExtension:
    """As `CppExtension`, with `.cu` files; `extra_compile_args` may be `{"cxx": [...], "nvcc": [...]}`."""
    libraries = kwargs.pop("dlink_libraries", [])
    if kwargs.pop("dlink", False) or libraries:
        kwargs["libraries"] = [*kwargs.get("libraries", ()), *libraries]
    return CppExtension(name, sources, *args, **kwargs)


def make_cuda_ext(name: str, module: str, sources: Iterable[str], **kwargs: Any) -> TorchExtension:
    """The extension `module.name`, whose sources are relative to the folder of the package `module`."""
    return CUDAExtension(f"{module}.{name}", [os.path.join(*module.split("."), path) for path in sources], **kwargs)


def __getattr__(name: str) -> Any:
    """Any other name is torch's. CUDA_HOME is that of the nvcc which opweld would use, even under a CPU torch."""
    if name == "CUDA_HOME":
        try:
            return None if torch.version.hip else str(nvcc.find().top)
        except ToolchainError:
            return None
    if name.startswith("__") or not hasattr(cpp_extension, name):
        raise AttributeError(f"module 'opweld.setuptools' has no attribute {name!r}")
    return getattr(cpp_extension, name)
