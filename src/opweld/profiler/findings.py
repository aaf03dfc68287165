"""What costs a kernel most, in plain words.

Findings are ranked in rough cycles of a multiprocessor: one for a sector or a pass over the banks, and a half for a
warp's statement.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opweld.profiler.counts import Access
from opweld.profiler.model import SECTOR_BYTES, KernelProfile, Line

_STATEMENT = 0.5  # cycles
_LEAST_SHARE = 0.01  # of the kernel's cycles, for any finding
_LEAST_WASTE = 0.2  # of the ideal cost
_FEW_LANES = 24
_LOW_OCCUPANCY = 0.2
_USUAL_STACK = 64  # bytes; sinf and its kin have a small table there
_HALF_THE_BANKS = 64  # bytes
_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}


class _Finding(NamedTuple):
    cycles: float
    text: str


def costliest(kernels: Sequence[KernelProfile], count: int = 3) -> list[str]:
    found: dict[str, float] = {}
    for kernel in kernels:
        total = sum(access.cost for access in kernel.accesses) + _STATEMENT * sum(li.executions for li in kernel.lines)
        for cycles, text in (*_of_lines(kernel), *_of_build(kernel, total)):
            if cycles >= _LEAST_SHARE * total:
                text = f"{kernel.name}: {text}" if len({each.name for each in kernels}) > 1 else text
                found[text] = found.get(text, 0) + cycles * kernel.launches
    return sorted(found, key=found.__getitem__, reverse=True)[:count]


def _of_lines(kernel: KernelProfile) -> Iterator[_Finding]:
    has_one_file = len({line.file for line in kernel.lines}) == 1

    def place(line: Line) -> str:
        return f"line {line.line}" if has_one_file else f"line {line.line} of {os.path.basename(line.file)}"

    for line in kernel.lines:
        for access in (access for access in line.accesses if access.waste >= _LEAST_WASTE * access.least_cost):
            words = _of_global(access) if access.space == "global" else _of_shared(access)
            yield _Finding(access.waste, f"{place(line)} {words}")
    if (threads := math.prod(kernel.block)) <= _FEW_LANES:
        idle = sum(map(_idle_cycles, kernel.lines))
        yield _Finding(idle, f"a block of {threads} threads leaves {32 - threads} lanes of its warp idle")
        return
    # Nearly every kernel has a few lines under `if (threadIdx.x == 0)`, which are no fault.
    sparse = [line for line in kernel.lines if line.active_lanes <= _FEW_LANES]
    idle = sum(map(_idle_cycles, sparse))
    if idle > _LEAST_WASTE * _STATEMENT * sum(line.executions for line in kernel.lines):
        worst = max(sparse, key=_idle_cycles)
        words = f"{place(worst)} runs with {figure(worst.active_lanes)} of 32 lanes active, while the others wait"
        yield _Finding(idle, f"{words}. Give neighbouring threads the same branch, or spread the work over the warp")


def _idle_cycles(line: Line) -> float:
    return _STATEMENT * line.executions * (1 - line.active_lanes / 32)


def _of_global(access: Access) -> str:
    stride, remedy = abs(access.stride or 0), "Let neighbouring threads take neighbouring elements"
    where = f" of {access.memory}" if access.memory else ""
    if not stride:
        what = f"scattered addresses{where}"
    elif stride <= access.bytes:
        what = f"rows{where} that do not start on a sector"
        remedy = f"Start a warp's elements at a multiple of {SECTOR_BYTES} bytes"
    else:
        what = f"a column{where}" if stride >= SECTOR_BYTES else f"{access.bytes} of every {stride} bytes{where}"
    sectors, least = (figure(total / access.requests) for total in (access.cost, access.least_cost))
    return f"{_VERBS[access.kind]} {what}: {sectors} sectors a request where {least} would do. {remedy}"


def _of_shared(access: Access) -> str:
    ways, stride = figure(access.cost / access.least_cost), abs(access.stride or 0)
    article = "an" if ways.partition(".")[0] in ("8", "11", "18") else "a"
    conflict = f"{_VERBS[access.kind]} {access.memory} with {article} {ways}-way bank conflict"
    if access.kind == "atomic":
        return f"{conflict}: atomics on one bank take turns. Combine a warp's values first"
    if stride and stride % _HALF_THE_BANKS == 0:
        return f"{conflict}: its lanes are {stride} bytes apart. Pad each row by one element"
    if access.bytes < stride < _HALF_THE_BANKS:
        return f"{conflict}: its lanes are {stride} bytes apart. Let them take neighbouring elements"
    return f"{conflict}. Pad or swizzle it, so that a warp's words lie in different banks"


def _of_build(kernel: KernelProfile, total: float) -> Iterator[_Finding]:
    if (used := kernel.resources) is None:
        return
    threads = math.prod(kernel.grid) * math.prod(kernel.block)
    if used.spill_bytes:
        words = f"each thread spills {used.spill_bytes} bytes of registers to local memory on {kernel.arch}"
        yield _Finding(2 * used.spill_bytes * threads / SECTOR_BYTES, f"{words}. Keep fewer values alive at once")
    elif used.local_bytes > _USUAL_STACK:
        words = f"each thread keeps {used.local_bytes} bytes in local memory, which is as slow as global"
        yield _Finding(2 * used.local_bytes * threads / SECTOR_BYTES, f"{words}. Index its arrays by constants")
    if (held := kernel.occupancy) and not held.blocks:
        yield _Finding(total, f"a block does not fit on {kernel.arch}, because of {held.limit}")
    elif held and held.share < _LOW_OCCUPANCY:
        words = f"occupancy is {held.share:.0%} on {kernel.arch}, because of {held.limit}"
        yield _Finding(
            total * (_LOW_OCCUPANCY - held.share), f"{words}: too few warps are resident to hide memory latency"
        )


def figure(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")
