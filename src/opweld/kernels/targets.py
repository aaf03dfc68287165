"""Where kernels are built for: the CPU, or a GPU architecture."""

from __future__ import annotations

from opweld.backends.interface import Backend

CPU = -1
"""The runtime's number for the CPU; CUDA devices have their ordinals."""


def backend_named(arch: str, device: int = 0, checked: bool = False, emulated: str = "") -> Backend:
    """`cpu`, or a GPU architecture such as `sm_90`; building needs no device. Most programs import only one."""
    if arch == "cpu":
        from opweld.backends.cpu import CpuBackend

        return CpuBackend(checked, emulated=emulated)
    from opweld.backends.cuda import CudaBackend

    return CudaBackend(str(arch), device)
