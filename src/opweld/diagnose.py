"""What opweld finds on this machine: devices, compilers and the cache."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass

import torch

from opweld import cache
from opweld.errors import Error, ToolchainError
from opweld.frontends.extension import gpus
from opweld.kernels import modes
from opweld.pytorch.module import Module
from opweld.toolchain import cache_folder, engines, host, machines, nvcc, nvrtc, toolkits

__all__ = ["findings"]


def __dir__() -> list[str]:
    return __all__


@dataclass(frozen=True)
class Finding:
    name: str
    found: bool
    needed: bool
    """Whether ordinary ops need it on this machine."""
    text: str
    """What was found; else why not, and what to do."""


def findings() -> list[Finding]:
    has_gpu = gpus.has_nvidia_gpu()
    probes: list[tuple[str, bool, Callable[[], str]]] = [
        ("cache", True, _cache),
        ("C++ compiler", not has_gpu, lambda: f"{host.find().version}; {_trial('cpu')}"),
        ("warp engine", False, _warps),
        ("GPU", has_gpu, _gpu),
        ("NVRTC", has_gpu, _nvrtc),
        ("nvcc", False, _nvcc),
    ]
    results = []
    for name, needed, probe in probes:
        try:
            results.append(Finding(name, True, needed, probe()))
        except Error as error:
            results.append(Finding(name, False, needed, str(error)))
    return results


def _trial(device: str) -> str:
    out = torch.zeros(4, dtype=torch.int32, device=device)
    Module("__global__ void count(int* out) { out[threadIdx.x] = threadIdx.x; }").count[1, 4](out)
    if out.tolist() != [0, 1, 2, 3]:
        raise ToolchainError(f"a trial kernel on {device} gave {out.tolist()}, not [0, 1, 2, 3]")
    return f"a trial kernel ran on {device}"


def _warps() -> str:
    found = engines.current()
    if found.setting == "fibers":
        raise ToolchainError("OPWELD_CPU_ENGINE turns it off")
    if modes.current() == modes.Mode.CHECKED:
        raise ToolchainError("checked mode is on, and does not use it")
    if not found.package:
        raise ToolchainError(f"kernels with barriers or shuffles are slow on the CPU without it: {engines.INSTALL}")
    # Only lanes in lockstep all read before any writes.
    text = "__shared__ int s[4]; int t = threadIdx.x; s[t] = t; __syncthreads(); s[t] = s[3 - t]; out[t] = s[t];"
    out = torch.zeros(4, dtype=torch.int32)
    Module(f"__global__ void mirror(int* out) {{ {text} }}").mirror[1, 4](out)
    if out.tolist() != [3, 2, 1, 0]:
        raise ToolchainError("a trial kernel did not run as warps; OPWELD_VERBOSE=1 says why")
    return f"clang in {found.package}; a trial kernel ran as warps"


def _cache() -> str:
    builds = cache.builds()
    size = f"{sum(build.bytes for build in builds) / 1e6:.1f} MB, limit {_size(cache_folder.size_limit())}"
    return f"{cache_folder.writable_folder()}: {len(builds)} builds, {size} (OPWELD_CACHE_SIZE)"


def _size(count: int) -> str:
    return f"{count / 1e9:g} GB" if count >= 1e9 else f"{count / 1e6:g} MB"


def _gpu() -> str:
    if gpus.has_nvidia_gpu():
        found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        return f"{', '.join(f'{gpu.name} (sm_{gpu.major}{gpu.minor})' for gpu in found)}; {_trial('cuda')}"
    if torch.version.hip:
        reason = "this torch is built for AMD GPUs, and ROCm is not supported"
    elif torch.version.cuda is None:
        reason = "this torch is built without CUDA; for a GPU, install a CUDA build of torch"
    elif shutil.which("nvidia-smi"):
        reason = f"torch sees none; check CUDA_VISIBLE_DEVICES, and that the driver is for CUDA {torch.version.cuda}"
    else:
        reason = "no NVIDIA driver is installed; for a GPU, install one"
    raise ToolchainError(f"{reason}. Kernels run on the CPU meanwhile")


def _nvrtc() -> str:
    found = nvrtc.find()
    return f"{found.version[0]}.{found.version[1]} at {found.library}"


def _nvcc() -> str:
    if torch.version.hip:
        raise ToolchainError("a torch for ROCm has no use for it")
    try:
        toolkit = toolkits.choose(nvcc.find().candidates, gpus.gpus_here(), for_wheel=False)
        return f"{machines.dotted(toolkit.version)} at {toolkit.nvcc}"
    except ToolchainError as error:
        raise ToolchainError(f"only C++ host functions and existing extensions need it, on a GPU: {error}") from None
