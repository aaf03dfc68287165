"""Brings a count from a kernel to the host sooner than a copy and a synchronisation would.

The kernel stores `stamp + count` at an address in pinned memory, which the host watches. Each ticket has a stamp of
its own, so threads and abandoned calls can share the slots: at worst a count is missed, and read the slow way.
"""

from __future__ import annotations

import functools
import itertools

import torch

COUNT_BITS = 40
NO_TICKET = (0, 0)
_SLOTS = 64
_STAMPS = 2 ** (63 - COUNT_BITS) - 1
_LOOKS = 10_000  # well under a millisecond, since looking holds the GIL

_serials = itertools.count()


@functools.cache
def _slots() -> tuple[int, memoryview]:
    """Their address and their contents. They are never freed, so a late kernel harms nothing."""
    pinned = torch.zeros(_SLOTS, dtype=torch.int64, device="cpu", pin_memory=True)
    return pinned.data_ptr(), pinned.numpy().data


def ticket(tensor: torch.Tensor) -> tuple[int, int]:
    """An address and a stamp for a kernel on the tensor's device. With an address of 0 it posts nothing."""
    if not tensor.is_cuda:
        return NO_TICKET
    serial = next(_serials)
    return _slots()[0] + 8 * (serial % _SLOTS), serial % _STAMPS + 1 << COUNT_BITS


def collect(ticket: tuple[int, int], copy: torch.Tensor, at: int = 0) -> int:
    """The count. The kernel also leaves it in `copy[at]`, for a long wait or one that ends in a device's error."""
    address, stamp = ticket
    if address:
        first, contents = _slots()
        slot, limit = (address - first) // 8, 1 << COUNT_BITS
        for _ in range(_LOOKS):
            if 0 <= (count := contents[slot] - stamp) < limit:
                return count
    return int(copy[at])
