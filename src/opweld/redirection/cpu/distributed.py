"""Makes NCCL process groups use gloo."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from opweld.redirection.cpu.device_names import is_gpu
from opweld.redirection.patches import Patches

_DEVICES = ("device_id", "device_ids", "output_device")


def apply(patches: Patches) -> None:
    if not torch.distributed.is_available():
        return
    for name in ("init_process_group", "new_group", "barrier"):
        patches.wrap(torch.distributed, name, _on_cpu)
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _on_cpu)
    patches.wrap(torch.distributed.device_mesh.DeviceMesh, "__init__", _on_cpu)
    patches.override(torch.distributed, {"is_nccl_available": lambda: True})


def _on_cpu(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    bound = inspect.signature(original).bind(*args, **keywords)
    for name, value in bound.arguments.items():
        if name in _DEVICES:
            bound.arguments[name] = None
        elif name == "backend" and "nccl" in str(value).lower():
            bound.arguments[name] = "gloo"
        elif name == "device_type" and is_gpu(value):
            bound.arguments[name] = "cpu"
    return original(*bound.args, **bound.kwargs)
