"""Builds with torch's own builder when the light headers are not enough, and supplies the names that torch removed."""

from __future__ import annotations

import os
import shlex
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import torch

from opweld.errors import CompileError
from opweld.frontends.extension import standards
from opweld.frontends.extension.sources import Extension
from opweld.frontends.extension.targets import REMOVED, current, current_for_nvcc


def compiler_flags(flags: tuple[str, ...], *, for_nvcc: bool = False) -> list[str]:
    """The author's flags, with the header that brings the removed names back."""
    kept = (current_for_nvcc if for_nvcc else current)(flags, oldest=standards.oldest())
    return [*kept, "-include", "removed_names.h"]


def include_dirs(folders: Iterable[object]) -> list[str]:
    """Adds that header's folder. Not as a flag: torch takes any flag with "arch" in it for an architecture."""
    return [*map(str, folders), str(REMOVED)]


def load(extension: Extension, cause: str, **settings: Any) -> Any:
    """`settings` are keywords of torch's `load`."""
    has_architecture = torch.cuda.device_count() or os.environ.get("TORCH_CUDA_ARCH_LIST")
    if extension.has_cuda and not (torch.version.cuda and has_architecture):
        raise CompileError(
            f"{cause}. So {extension.name} needs torch's own headers, and with those its CUDA code cannot run on "
            "the CPU: it needs a GPU and a CUDA build of torch"
        )
    from torch.utils import cpp_extension

    lost = ("running its CUDA code on the CPU, " if extension.has_cuda else "") + "checked mode and a portable wheel"
    warnings.warn(
        f"{extension.name} is built on torch's own headers, which is slow and loses {lost}: {cause}",
        RuntimeWarning,
        stacklevel=3,
    )
    try:
        # torch writes flags into a shell command as they are.
        loaded = cpp_extension.load(
            extension.name.rpartition(".")[2],
            [str(path) for path in extension.sources],
            extra_cflags=list(map(shlex.quote, compiler_flags(extension.cflags))),
            extra_cuda_cflags=list(map(shlex.quote, compiler_flags(extension.cuda_cflags, for_nvcc=True))),
            extra_ldflags=list(map(shlex.quote, extension.ldflags)),
            extra_include_paths=include_dirs(extension.include_dirs),
            with_cuda=extension.has_cuda,
            **settings,
        )
    except (RuntimeError, OSError, ImportError) as error:
        raise CompileError(f"{cause}. On torch's own headers {extension.name} failed too: {error}") from None
    if settings.get("is_python_module", True):
        sys.modules.setdefault(extension.name, loaded)
    return loaded
