"""How many warps of a kernel a multiprocessor holds at once."""

from __future__ import annotations

from typing import NamedTuple

from opweld.toolchain.architectures import number_of


class _Limits(NamedTuple):
    warps: int
    blocks: int
    shared_kb: int


# From each of these compute capabilities up to the next.
_LIMITS = {
    70: _Limits(64, 32, 96),
    75: _Limits(32, 16, 64),
    80: _Limits(64, 32, 164),
    86: _Limits(48, 16, 100),
    87: _Limits(48, 16, 164),
    89: _Limits(48, 24, 100),
    90: _Limits(64, 32, 228),
    110: _Limits(48, 24, 228),
    120: _Limits(48, 24, 100),
}
_SCHEDULERS, _REGISTERS_OF_A_SCHEDULER, _REGISTER_UNIT = 4, 16384, 256


class Occupancy(NamedTuple):
    share: float
    """The resident warps, as a share of those that a multiprocessor has room for."""
    blocks: int
    limit: str
    """The resource that limits the number of blocks."""


def occupancy(arch: str, threads: int, registers: int, shared_bytes: int) -> Occupancy | None:
    """None for a GPU before sm_70."""
    number = number_of(arch)
    if number < min(_LIMITS):
        return None
    limits, warps = _LIMITS[max(known for known in _LIMITS if known <= number)], -(-threads // 32)
    shared = _rounded(shared_bytes + 1024, 128) if number >= 80 else _rounded(shared_bytes, 256)
    by_registers = _SCHEDULERS * (_REGISTERS_OF_A_SCHEDULER // _rounded(32 * max(registers, 1), _REGISTER_UNIT))
    room = {
        "the size of its blocks": min(limits.warps // warps, limits.blocks),
        "its registers": by_registers // warps,
        "its shared memory": 1024 * limits.shared_kb // max(shared, 1),
    }
    limit = min(room, key=room.__getitem__)
    return Occupancy(room[limit] * warps / limits.warps, room[limit], limit)


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit
