"""The loaded kernels of one entry, which the runtime looks up at a launch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from opweld import _native
from opweld.kernels.modes import Mode
from opweld.kernels.targets import CPU

PLAIN_LAUNCH = (False, 1)
"""Default launch attributes: not cooperative, no cluster."""


class Launchable(dict[int, Any]):
    """Kernels by `256 * mode + device`, as in csrc/python/launch.cpp. Each is loaded at its first use."""

    def load(self, device: int, mode: int) -> _native.Kernel:
        raise NotImplementedError

    def default_device(self) -> int:
        """The device for a launch that has no tensor argument."""
        return CPU

    def on(self, device: int, mode: int = Mode.NORMAL) -> _native.Kernel:
        return self[256 * mode + device]

    def to_record(self, key: int) -> _native.Kernel:
        """The kernel for a launch by a host side that is being recorded."""
        return self[key]

    def caller(self, name: str) -> Callable[..., None]:
        """A callable for a host function, which has no grid."""
        return partial(_native.launch, name, self, PLAIN_LAUNCH, None)

    def __missing__(self, key: int) -> _native.Kernel:
        mode, after_cpu = divmod(key - CPU, 256)
        return self.setdefault(key, self.load(CPU + after_cpu, mode))
