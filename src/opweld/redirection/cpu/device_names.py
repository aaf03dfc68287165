"""The ways in which Python names a CUDA device."""

from __future__ import annotations

from typing import Any

import torch

CPU = torch.device("cpu")


def is_gpu(device: object) -> bool:
    if isinstance(device, str):
        return device == "cuda" or device.startswith("cuda:")
    return device.type == "cuda" if isinstance(device, torch.device) else type(device) is int and device >= 0


def on_cpu(device: Any) -> Any:
    return CPU if is_gpu(device) else device


class DualName(str):
    """A CUDA name that also compares equal to its CPU counterpart, such as "cuda" and "cpu"."""

    _other: str

    def __new__(cls, name: str, other: str) -> DualName:
        made = super().__new__(cls, name)
        made._other = other
        return made

    def __eq__(self, given: object) -> bool:
        return given in (str(self), self._other)

    def __ne__(self, given: object) -> bool:
        return not self == given

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)
