"""Builds and loads a unit's entry function, for whichever device and mode it is called under.

An `ow.Module` cannot be used for this. It scans the text that it builds, and it has a library for each mode, whereas
all of a custom op's objects must come from one library.
"""

from __future__ import annotations

from typing import Any

from opweld import _native
from opweld.errors import KernelError
from opweld.frontends.jittor.unit import Unit
from opweld.kernels import modes
from opweld.kernels.builds import GlueBuilds
from opweld.kernels.function import MAX_PARAMETERS
from opweld.kernels.modes import Mode
from opweld.pytorch import devices
from opweld.toolchain.request import INCLUDE, Options

ENTRY = "ow_jittor_entry"


class UnitKernels(devices.TorchLaunchable):
    def __init__(self, label: str, unit: Unit, is_cuda: bool, flags: tuple[str, ...], names: tuple[str, ...]) -> None:
        """`names` are the entry's parameters. With none, it takes no tensors, and is never built for checking."""
        if len(names) > MAX_PARAMETERS:
            raise ValueError(f"{label} takes at most {MAX_PARAMETERS - 2} tensors and data values in all")
        options = Options((), (INCLUDE / "jittor",), flags if is_cuda else (), () if is_cuda else flags)
        self._glue = GlueBuilds(label, unit, options, ENTRY, is_cuda)
        self._unit = unit
        self._names = names
        self._launch = self.caller(label)

    def call(self, *arguments: Any) -> None:
        if (recording := _native.recording()) is not None:
            recording.refuse("call a Jittor op")
        try:
            self._launch(*arguments)
        except KernelError as error:  # what CHECK threw holds a line number
            raise KernelError(self._unit.locate(str(error))) from None

    def load(self, device: int, mode: int) -> _native.Kernel:
        if modes.of_key(mode)[0] == Mode.PROFILED:  # it may keep state, so it cannot be run twice
            return self.on(device)
        if mode == Mode.EMULATE or (mode == Mode.CHECKED and not self._names):
            return self.on(device)
        return self._glue.load(devices.backend_for(device, mode), self._names)
