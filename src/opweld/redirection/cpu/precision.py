"""Mixed precision for CUDA becomes mixed precision for the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from opweld.redirection.cpu.names import is_gpu
from opweld.redirection.patches import Patches, caller_beyond, is_insider

_ON_THE_WAY = ("torch.amp", "torch.cuda.amp", "typing_extensions", "warnings")


def apply(patches: Patches) -> None:
    patches.wrap(torch.autocast, "__init__", _autocast)
    patches.wrap(torch.amp.GradScaler, "__init__", _scaler)
    for name in ("custom_fwd", "custom_bwd"):
        patches.wrap(torch.amp, name, _decorator)
    patches.show(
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
    """CUDA's default is float16, and the CPU's is not."""
    return torch.get_autocast_dtype("cpu" if torch.is_autocast_enabled("cpu") else "cuda")


def _is_asked() -> bool:
    """torch itself turns CUDA's autocast on and off, as when it restores a state, and must not touch the CPU's."""
    return not is_insider(caller_beyond(*_ON_THE_WAY))


def _autocast(init: Callable[..., None], self: object, device_type: str, dtype: Any = None, *a: Any, **k: Any) -> None:
    if is_gpu(device_type) and _is_asked():
        device_type, dtype = "cpu", dtype or _dtype()
    init(self, device_type, dtype, *a, **k)


def _scaler(init: Callable[..., None], self: object, device: str = "cuda", *args: Any, **keywords: Any) -> None:
    init(self, _kind(device), *args, **keywords)


def _decorator(original: Callable[..., Any], *args: Any, device_type: str, **keywords: Any) -> Any:
    return original(*args, device_type=_kind(device_type), **keywords)
