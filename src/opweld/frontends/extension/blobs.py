"""`from_blob`: a tensor over memory that an extension owns."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from opweld.frontends.extension.objects import Owner

_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


class _DeviceMemory:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}


def from_blob(
    address: int, sizes: Sequence[int], strides: Sequence[int] | None, release: Sequence[int], **options: Any
) -> torch.Tensor:
    """`release` is empty, or a C function and its argument for when the memory is no longer used."""
    dtype, device = options.get("dtype", torch.get_default_dtype()), options.get("device", torch.device("cpu"))
    layout = (
        torch.empty(sizes, device="meta") if strides is None else torch.empty_strided(sizes, strides, device="meta")
    )
    size = layout.untyped_storage().nbytes() // layout.element_size() * dtype.itemsize
    if size and not address:
        raise ValueError(f"from_blob was given a null pointer for a tensor of the sizes {list(sizes)}")
    owner: Any = (ctypes.c_char * size).from_address(address) if device.type == "cpu" else _DeviceMemory(address, size)
    if release:
        owner.release = Owner(*release)
    if not size:
        raw = torch.empty(0, dtype=torch.uint8, device=device)
    elif device.type == "cpu":
        raw = torch.frombuffer(owner, dtype=torch.uint8)
    else:
        raw = torch.as_tensor(owner, device=device)
    _storages.add(raw.untyped_storage())
    made = torch.empty(0, dtype=dtype, device=device).set_(raw.untyped_storage(), 0, sizes, layout.stride())
    return made.requires_grad_(options.get("requires_grad", False))


def is_blob(storage: torch.UntypedStorage) -> bool:
    return storage in _storages
