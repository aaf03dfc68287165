"""From a device and a mode to the back end that runs kernels there."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from opweld import _native
from opweld.backends.interface import Backend, Intercepting
from opweld.errors import ToolchainError
from opweld.kernels import modes
from opweld.kernels.builds import Instance, ModuleBuilds
from opweld.kernels.loaded import Launchable
from opweld.kernels.modes import Mode
from opweld.kernels.parameters import Parameter
from opweld.kernels.targets import CPU, backend_named
from opweld.pytorch import private
from opweld.pytorch.ragged.array import Ragged
from opweld.toolchain.architectures import number_of


@dataclass(frozen=True, eq=False)
class DeviceInfo:
    """A device's limits. The same limits are always the same object, so it is a cheap key for a cache."""

    multiprocessors: int
    """Those that the current stream may use; also how many blocks a cooperative launch can surely have."""
    capability: tuple[int, int]
    """(0, 0) where the CUDA source runs on the CPU, unless `arch=` names a GPU."""
    max_shared: int
    """Bytes of shared memory that one block can have."""


class Elsewhere(Protocol):
    """A device of another machine, for which a host side is being recorded. Its tensors are on the CPU."""

    is_gpu: bool
    model: str

    def info(self) -> DeviceInfo: ...

    def load(self, builds: ModuleBuilds, instance: Instance, is_kernel: bool) -> tuple[_native.Kernel, list[Parameter]]:
        """Returns a kernel that checks its arguments, but cannot run."""


elsewhere: ContextVar[Elsewhere | None] = ContextVar("elsewhere", default=None)


@functools.cache
def emulated_info(arch: str) -> DeviceInfo:
    return DeviceInfo(4, divmod(number_of(arch), 10) if arch else (0, 0), 227 * 1024)


def device_info(tensor: torch.Tensor | Ragged) -> DeviceInfo:
    """The limits of whatever would run a kernel on this tensor now, for a host side to size its launches."""
    index = _device_index(tensor, "device_info")
    if index == CPU or modes.current() == Mode.CHECKED:
        other = elsewhere.get()
        return other.info() if other else emulated_info(modes.architecture())
    whole = gpu_info(index)
    usable = _native.multiprocessors(index)
    if (recording := _native.recording()) is not None:
        recording.depend_on(usable)
    return whole if usable == whole.multiprocessors else _part(whole, usable)


def uses_cuda_source(tensor: torch.Tensor | Ragged) -> bool:
    """For a host side: whether to launch its CUDA kernels on this tensor, rather than call its `cpu=` code."""
    if _device_index(tensor, "uses_cuda_source") != CPU:
        return True
    other = elsewhere.get()
    return other.is_gpu if other else modes.current() is not Mode.NORMAL


def _device_index(tensor: torch.Tensor | Ragged, caller: str) -> int:
    values = tensor.values if isinstance(tensor, Ragged) else tensor
    if not isinstance(values, torch.Tensor):
        raise TypeError(f"{caller} takes a tensor on the device in question, got {type(tensor).__name__}")
    return values.get_device() if values.is_cuda else CPU


@functools.cache
def _part(whole: DeviceInfo, multiprocessors: int) -> DeviceInfo:
    return replace(whole, multiprocessors=multiprocessors)


@functools.cache
def gpu_info(index: int) -> DeviceInfo:
    if torch.version.hip:
        raise ToolchainError("this torch is built for AMD GPUs, and ROCm is not supported. Kernels run on CPU tensors")
    gpu: Any = torch.cuda.get_device_properties(index)
    return DeviceInfo(gpu.multi_processor_count, (gpu.major, gpu.minor), gpu.shared_memory_per_block_optin)


def backend_for(device: int, key: int) -> Backend:
    mode, arch = modes.of_key(key)
    if mode == Mode.PROFILED:
        return Intercepting(backend_for(device, key - Mode.PROFILED + Mode.EMULATE), _profiler(arch))
    if device == CPU or mode == Mode.CHECKED:
        return backend_named("cpu", checked=mode == Mode.CHECKED, emulated=arch)
    major, minor = gpu_info(device).capability
    return backend_named(f"sm_{major}{minor}", device)


@functools.cache
def _profiler(arch: str) -> Callable[..., _native.Kernel]:
    from opweld.pytorch import profiling  # imported late, as few programs need it

    return functools.partial(profiling.intercepted, emulated=arch)


class TorchLaunchable(Launchable):
    """Keeps Dynamo out of the build that a first launch starts."""

    __missing__ = private.never_compiled(Launchable.__missing__)
