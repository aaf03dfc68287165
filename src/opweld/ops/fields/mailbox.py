"""Gets a count from a kernel to the host sooner than a copy and a synchronisation would.

The kernel stores `stamp + count` in a slot of pinned memory, which the host polls. A ticket is the slot's address and
a unique stamp, so threads and abandoned calls can share the slots. At worst a count is missed, and is then copied from
the device instead.
"""

from __future__ import annotations

import functools
import itertools

import torch

COUNT_BITS = 40
NO_TICKET = (0, 0)
_SLOTS = 64
_STAMPS = 2 ** (63 - COUNT_BITS) - 1
_POLLS = 10_000  # well under a millisecond, since polling holds the GIL

_serials = itertools.count()


@functools.cache
def _slots() -> tuple[int, memoryview]:
    """Their address and their contents. They are never freed, so a kernel may safely write to them at any time."""
    pinned = torch.zeros(_SLOTS, dtype=torch.int64, device="cpu", pin_memory=True)
    return pinned.data_ptr(), pinned.numpy().data


def ticket(tensor: torch.Tensor) -> tuple[int, int]:
    """An address and a stamp for a kernel on the tensor's device. A kernel writes nothing to address 0."""
    if not tensor.is_cuda:
        return NO_TICKET
    serial = next(_serials)
    return _slots()[0] + 8 * (serial % _SLOTS), serial % _STAMPS + 1 << COUNT_BITS


def collect(ticket: tuple[int, int], copy: torch.Tensor, at: int = 0) -> int:
    """Waits for the count. If polling times out, it reads `copy[at]` instead, which also raises any device error."""
    address, stamp = ticket
    if address:
        first, contents = _slots()
        slot, limit = (address - first) // 8, 1 << COUNT_BITS
        for _ in range(_POLLS):
            if 0 <= (count := contents[slot] - stamp) < limit:
                return count
    return int(copy[at])
