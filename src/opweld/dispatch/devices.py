"""From a device and a mode to the back end that runs kernels there."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch

from opweld import _native
from opweld.backends.interface import Backend
from opweld.dispatch import modes
from opweld.dispatch.modes import Mode
from opweld.dispatch.ragged import Ragged
from opweld.dispatch.targets import HOST, backend_named
from opweld.errors import ToolchainError


@dataclass(frozen=True, eq=False)
class DeviceInfo:
    """Equal limits of one device are one object, so it is a quick key for a cache of launch plans."""

    multiprocessors: int
    """Those that the current stream may use; also how many blocks a cooperative launch can surely have."""
    capability: tuple[int, int]
    """(0, 0) where the CUDA source runs on the CPU."""
    max_shared: int
    """Bytes of shared memory that one block can have."""


_EMULATED = DeviceInfo(4, (0, 0), 227 * 1024)


def device_info(tensor: torch.Tensor | Ragged) -> DeviceInfo:
    """The limits of whatever would run a kernel on this tensor now, for a host side to size its launches."""
    index = modes.device_index(tensor, "device_info")
    if index == HOST or modes.current() == Mode.CHECKED:
        return _EMULATED
    whole = _gpu(index)
    usable = _native.multiprocessors(index)
    return whole if usable == whole.multiprocessors else _part(whole, usable)


@functools.cache
def _part(whole: DeviceInfo, multiprocessors: int) -> DeviceInfo:
    return replace(whole, multiprocessors=multiprocessors)


@functools.cache
def _gpu(index: int) -> DeviceInfo:
    if torch.version.hip:
        raise ToolchainError("this torch is built for AMD GPUs, and ROCm is not supported. Kernels run on CPU tensors")
    gpu: Any = torch.cuda.get_device_properties(index)
    return DeviceInfo(gpu.multi_processor_count, (gpu.major, gpu.minor), gpu.shared_memory_per_block_optin)


def backend_for(device: int, mode: int) -> Backend:
    if device == HOST or mode == Mode.CHECKED:
        return backend_named("cpu", checked=mode == Mode.CHECKED)
    major, minor = _gpu(device).capability
    return backend_named(f"sm_{major}{minor}", device)
