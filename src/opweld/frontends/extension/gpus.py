"""The architectures of this machine's GPUs."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from opweld.errors import ToolchainError


def has_nvidia_gpu() -> bool:
    """A ROCm torch calls AMD's GPUs CUDA devices too."""
    return not torch.version.hip and torch.cuda.is_available()


def refuse_rocm(name: str) -> None:
    if torch.version.hip:
        raise ToolchainError(f"{name} cannot run on this GPU: ROCm is not supported. It runs on CPU tensors")


def gpus_here() -> list[str]:
    """Such as `sm_90`, the oldest first."""
    return _architectures(_devices())


def gpus_in_use() -> list[str]:
    """The architectures of the GPUs on which this process has allocated tensors."""
    try:
        return _architectures(filter(torch.cuda.max_memory_reserved, _devices()))
    except RuntimeError:  # an allocator that was plugged in keeps no statistics
        return []


def _devices() -> range:
    return range(0 if torch.version.hip else torch.cuda.device_count())


def _architectures(devices: Iterable[int]) -> list[str]:
    return [f"sm_{major}{minor}" for major, minor in sorted(set(map(torch.cuda.get_device_capability, devices)))]
