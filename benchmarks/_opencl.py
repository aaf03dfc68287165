"""OpenCL's runtimes for the CPU as peers, each on one thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opweld.cli.bench.harness import Table, Work

NAMES = {"Intel": "Intel(R) OpenCL", "PoCL": "Portable Computing Language"}


class Runtime:
    def __init__(self, api: Any, device: Any) -> None:
        self._api = api
        self._context = api.Context(device.create_sub_devices([api.device_partition_property.EQUALLY, 1])[:1])
        self._queue = api.CommandQueue(self._context)

    def launcher(
        self, text: str, name: str, grid: Sequence[int], block: Sequence[int], arguments: Sequence[Any]
    ) -> Work:
        """Builds a kernel, and returns a function that runs it. Tensors are used in place, without a copy."""
        api, flags = self._api, self._api.mem_flags.USE_HOST_PTR
        kernel = api.Kernel(api.Program(self._context, text).build(), name)
        given = [
            api.Buffer(self._context, flags, hostbuf=value.numpy())
            if isinstance(value, torch.Tensor)
            else (np.float32 if isinstance(value, float) else np.int32)(value)
            for value in arguments
        ]
        threads = [blocks * each for blocks, each in zip(grid, block, strict=True)]
        return lambda: kernel(self._queue, threads, block, *given).wait()


def runtimes(table: Table) -> dict[str, Runtime]:
    """The runtimes that pyopencl finds. Missing ones are noted in the table."""
    if (api := table.peer("pyopencl")) is None:
        return {}
    try:
        platforms = {platform.name: platform for platform in api.get_platforms()}
    except api.Error:
        platforms = {}
    table.notes += [f"{name} is not installed: skipped." for name in NAMES.values() if name not in platforms]
    return {who: Runtime(api, platforms[name].get_devices()[0]) for who, name in NAMES.items() if name in platforms}
