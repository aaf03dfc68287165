"""Mixed precision for CUDA becomes mixed precision for the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from opweld.redirection.cpu.device_names import is_gpu
from opweld.redirection.patches import Patches, caller_outside, is_internal

_AUTOCAST_MODULES = ("torch.amp", "torch.cuda.amp", "typing_extensions", "warnings")


def apply(patches: Patches) -> None:
    patches.wrap(torch.autocast, "__init__", _autocast)
    patches.wrap(torch.amp.GradScaler, "__init__", _scaler)
    for name in ("custom_fwd", "custom_bwd"):
        patches.wrap(torch.amp, name, _decorator)
    patches.override(
        torch,
        {
            "is_autocast_enabled": lambda device_type="cuda": torch.is_autocast_enabled(_kind(device_type)),
            "get_autocast_dtype": lambda device_type: (
                _dtype() if is_gpu(device_type) else torch.get_autocast_dtype(device_type)
            ),
            "get_autocast_gpu_dtype": _dtype,
        },
    )


def _kind(device_type: str) -> str:
    return "cpu" if is_gpu(device_type) else device_type


def _dtype() -> torch.dtype:
    """The active autocast dtype, or else CUDA's default (float16) rather than the CPU's."""
    return torch.get_autocast_dtype("cpu" if torch.is_autocast_enabled("cpu") else "cuda")


def _is_called_by_project() -> bool:
    """torch toggles CUDA's autocast itself, for example to restore a state. That must not affect the CPU's."""
    return not is_internal(caller_outside(*_AUTOCAST_MODULES))


def _autocast(init: Callable[..., None], self: object, device_type: str, dtype: Any = None, *a: Any, **k: Any) -> None:
    if is_gpu(device_type) and _is_called_by_project():
        device_type, dtype = "cpu", dtype or _dtype()
    init(self, device_type, dtype, *a, **k)


def _scaler(init: Callable[..., None], self: object, device: str = "cuda", *args: Any, **keywords: Any) -> None:
    init(self, _kind(device), *args, **keywords)


def _decorator(original: Callable[..., Any], *args: Any, device_type: str, **keywords: Any) -> Any:
    return original(*args, device_type=_kind(device_type), **keywords)
