"""The devices that a host side is recorded for. It only reads their limits, so they need not be present."""

from __future__ import annotations

from typing import NamedTuple

import torch

from opweld.packaging.architectures import Architectures
from opweld.pytorch import devices
from opweld.pytorch.devices import DeviceInfo
from opweld.toolchain.architectures import number_of

# By architecture: the kilobytes of shared memory that a block can have, and the multiprocessors of common GPUs.
_LIMITS = {
    70: (96, (80,)),
    72: (96, (8,)),
    75: (64, (14, 40, 68)),
    80: (163, (14, 56, 108)),
    86: (99, (16, 28, 46, 68, 80)),
    87: (163, (8, 16)),
    89: (99, (20, 58, 76, 128, 142)),
    90: (227, (16, 78, 114, 132)),
    100: (227, (18, 148)),
    103: (227, (18, 148)),
    110: (227, (20,)),
    120: (99, (20, 48, 84, 170, 188)),
    121: (99, (48,)),
}
_FEWEST_MULTIPROCESSORS = 2


class Device(NamedTuple):
    info: DeviceInfo
    gpus: tuple[str, ...] | None = None
    """The architectures to build its kernels for. None for the CPU."""
    model: str = ""
    """The name of a GPU in this machine, whose tuned choices are then used. Otherwise empty."""

    @property
    def level(self) -> int:
        return 10 * self.info.capability[0] + self.info.capability[1]


CPU = Device(devices.emulated_info(""))


def to_record_for(architectures: Architectures) -> list[Device]:
    """Largest first. At run time a GPU uses the record of the first device whose limits it meets."""
    found = []
    for number in sorted({number_of(name) for name in architectures.names}, reverse=True):
        names = tuple(name for name in architectures.names if number_of(name) == number)
        capability = divmod(number, 10)
        for index in range(torch.cuda.device_count() if torch.cuda.is_available() and not torch.version.hip else 0):
            if (info := devices.gpu_info(index)).capability == capability:
                found.append(Device(info, names, torch.cuda.get_device_name(index)))
        own, counts = _LIMITS.get(number, (48 if number < 70 else 99, (16, 56)))
        # Its PTX also runs on later GPUs, some of which have less shared memory.
        least = min([own, *(shared for later, (shared, _) in _LIMITS.items() if later > number)])
        for shared in dict.fromkeys((own, least)):
            found += [
                Device(DeviceInfo(n, capability, shared * 1024), names)
                for n in (*reversed(counts), _FEWEST_MULTIPROCESSORS)
            ]
    return found
