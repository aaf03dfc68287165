"""The builds that one function needs for a wheel or an exported library: one for each CPU level and GPU."""

from __future__ import annotations

from dataclasses import dataclass

from opweld.backends.cpu import CpuBackend
from opweld.backends.cuda import CudaBackend
from opweld.backends.nvcc import NvccBackend
from opweld.errors import ToolchainError
from opweld.packaging.architectures import Architectures
from opweld.packaging.warning import warn
from opweld.source import launches
from opweld.toolchain import machines, nvrtc
from opweld.toolchain.architectures import number_of
from opweld.toolchain.request import Request


@dataclass(frozen=True)
class Job:
    request: Request
    backend: CpuBackend | CudaBackend | NvccBackend
    targets: tuple[str, ...]
    cuda: int = 0
    """The CUDA version that builds it, such as 13000 for 13.0; 0 for the CPU."""

    @property
    def portable_request(self) -> Request:
        """The request without flags that tie the code to this machine, such as `-march=native`."""
        options = self.request.options
        flags, cpu_flags = machines.portable(options.flags), machines.portable(options.cpu_flags)
        return self.request._replace(options=options._replace(flags=flags, cpu_flags=cpu_flags))


def cpu_jobs(request: Request, architectures: Architectures) -> list[Job]:
    return [Job(request, CpuBackend(target=flags), (level,)) for level, flags in architectures.cpu_levels.items()]


def gpu_jobs(request: Request, architectures: Architectures) -> list[Job]:
    def names_of(chosen: Architectures) -> tuple[str, ...]:
        # Code that launches from the device has to be linked, which leaves no PTX.
        return chosen.machine_code if launches.launches_from_device(request.source.text) else chosen.names

    if not architectures.names:
        return []
    try:
        if request.has_host_code:
            architectures, cuda = architectures.for_nvcc()
            names = names_of(architectures)
            return [Job(request, NvccBackend(names, for_wheel=True), names, cuda)] if names else []
        found = nvrtc.find()
        names = names_of(architectures.within(found.architectures))
        major, minor = found.version
        for name in names:
            if number_of(name) not in found.architectures:
                known = ", ".join(f"sm_{number}" for number in found.architectures)
                raise ToolchainError(f"NVRTC {major}.{minor} cannot build for {name}; it knows {known}")
        return [Job(request, CudaBackend(name), (name,), major * 1000 + minor * 10) for name in names]
    except ToolchainError as error:
        if architectures.were_asked_for:
            raise
        warn(f"GPU code is left out: {error}")
        return []
