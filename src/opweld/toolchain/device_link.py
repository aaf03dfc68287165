"""Dynamic parallelism with no nvcc: nvJitLink joins relocatable PTX to CUDA's device runtime."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from opweld.errors import ToolchainError
from opweld.toolchain import build_log
from opweld.toolchain.request import INCLUDE, Rejected

REPORTER = INCLUDE / "opweld" / "child_launch.cu"

_LAUNCH_CALL = r"\b(?:__cudaCDP2|cuda)(GetParameterBufferV2|LaunchDeviceV2)"


def launches_children(ptx: str, symbol: str) -> bool:
    """Whether a launch is reachable from this kernel, rather than only from another kernel in the same PTX."""
    definition = r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{(.*?)^\}"
    bodies = dict(re.findall(definition, ptx, re.DOTALL | re.MULTILINE))
    reached, waiting = {symbol}, [symbol]
    while waiting:
        body = bodies.get(waiting.pop(), "")
        if re.search(rf"{_LAUNCH_CALL}|\.callprototype", body):  # a call through a pointer may go anywhere
            return True
        called = (set(re.findall(r"[\w$]+", body)) & bodies.keys()) - reached
        reached |= called
        waiting += called
    return False


def link(ptx: str, reporter_ptx: str, arch: str, near: Sequence[Path]) -> tuple[bytes, Path]:
    """A cubin whose failed launches go through `REPORTER`, and the device runtime that was linked into it.

    `near` are CUDA's include folders. From CUDA 12.9 on, the device runtime is installed next to them.
    """
    tops = [folder.parent for folder in near]
    if toolkit := os.environ.get("CUDA_HOME"):
        tops.append(Path(toolkit))
    candidates = (top / lib / "libcudadevrt.a" for top in tops for lib in ("lib", "lib64"))
    if (runtime := next(filter(Path.exists, candidates), None)) is None:
        raise ToolchainError(
            "a kernel that launches kernels needs libcudadevrt.a. A build of torch for CUDA 12.9 or later installs "
            "it; with an older one, set CUDA_HOME to a CUDA toolkit of the same version"
        )
    option = f"-arch={arch.replace('compute_', 'sm_')}"
    build_log.command([option, runtime], "# nvJitLink's option and library: ")
    try:
        from cuda.bindings import nvjitlink as api

        linker = api.create(1, [option])
    except Exception as error:  # the bindings have error classes of their own
        raise ToolchainError(
            f"a kernel that launches kernels needs nvJitLink ({error}). A CUDA build of torch installs it; otherwise "
            "`pip install nvidia-nvjitlink`, and a cuda-bindings of the same major version"
        ) from None
    try:
        for text in (re.sub(_LAUNCH_CALL, r"ow_\1", ptx), reporter_ptx):
            data = text.encode() + b"\0"
            api.add_data(linker, api.InputType.PTX, data, len(data), "kernel")
        api.add_file(linker, api.InputType.LIBRARY, str(runtime))
        api.complete(linker)
        image = bytearray(api.get_linked_cubin_size(linker))
        api.get_linked_cubin(linker, image)
    except api.nvJitLinkError as error:
        log = bytearray(api.get_error_log_size(linker))
        api.get_error_log(linker, log)
        raise Rejected(log.rstrip(b"\0").decode(errors="replace") or str(error)) from None
    finally:
        api.destroy(linker)
    return bytes(image), runtime
