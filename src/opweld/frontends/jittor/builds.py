"""A unit's entry, built and loaded by the back end of whichever device and mode it is called under.

An `ow.Module` will not do: it scans the text that it builds, and has a library for each mode, where a custom op's
objects must all come from one.
"""

from __future__ import annotations

from typing import Any

from opweld import _native
from opweld.dispatch import devices
from opweld.dispatch.modes import Mode
from opweld.errors import KernelError
from opweld.frontends.jittor.unit import Unit
from opweld.toolchain.request import INCLUDE, Options, Request

ENTRY = "ow_jittor_entry"
MAX_PARAMETERS = 128


class Builds(dict[int, Any]):
    """Kernels by `4 * device + mode`, as csrc/launch.cpp asks for them."""

    def __init__(self, label: str, unit: Unit, is_cuda: bool, flags: tuple[str, ...], names: tuple[str, ...]) -> None:
        """`names` are the entry's parameters. With none, it takes no tensors, and is never built for checking."""
        if len(names) > MAX_PARAMETERS:
            raise ValueError(f"{label} takes at most {MAX_PARAMETERS - 2} tensors and data values in all")
        options = Options((), (INCLUDE / "jittor",), flags if is_cuda else (), () if is_cuda else flags)
        self.request = Request(label, unit, options, ENTRY, (), False, is_cuda)
        self._unit = unit
        self._names = names

    def call(self, *arguments: Any) -> None:
        try:
            _native.launch(self.request.label, self, (False, 1), None, *arguments)
        except KernelError as error:  # what CHECK threw holds a line number
            raise KernelError(self._unit.locate(str(error))) from None

    def __missing__(self, key: int) -> _native.Kernel:
        device, mode = divmod(key, 4)
        if mode == Mode.EMULATE or (mode == Mode.CHECKED and not self._names):
            return self.setdefault(key, self[4 * device])
        kernel = devices.load_kernel(devices.backend_for(device, mode), self.request, self._names)
        return self.setdefault(key, kernel)

    def load_for_host(self) -> None:
        """Builds now what the first call on CPU tensors would."""
        self[4 * devices.HOST]

    def default_device(self) -> int:
        return devices.HOST
