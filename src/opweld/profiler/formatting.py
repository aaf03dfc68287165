"""A profile as text, and as HTML for a notebook."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opweld.profiler.findings import figure
from opweld.profiler.model import KernelProfile

_COLUMNS = ("line", "sectors", "ways", "lanes", "executions")
_NOTHING = "No CUDA kernel was profiled."
_WASTEFUL = 0.5


class _Row(NamedTuple):
    cells: Sequence[str]
    text: str
    is_costly: bool = False


def as_text(kernels: Sequence[KernelProfile], notes: Sequence[str], findings: Sequence[str]) -> str:
    parts = []
    for kernel in kernels:
        rows = list(_rows(kernel))
        widths = [max(map(len, column)) for column in zip(*(row.cells for row in rows), strict=True)]
        table = [
            f"{'  '.join(map(str.rjust, cells, widths))} {'>' if bad else '|'} {text}".rstrip()
            for cells, text, bad in rows
        ]
        parts += ["\n  ".join([_title(kernel), *_summary(kernel)]), "\n".join(table)]
    parts += ["\n".join(notes), "\n".join(_ending(kernels, findings))]
    return "\n\n".join(filter(None, parts))


def as_html(kernels: Sequence[KernelProfile], notes: Sequence[str], findings: Sequence[str]) -> str:
    def paragraph(lines: Sequence[str]) -> str:
        return f"<p>{'<br>'.join(map(html.escape, lines))}</p>"

    parts = []
    for kernel in kernels:
        parts += [f"<h4>{html.escape(_title(kernel))}</h4>", paragraph(list(_summary(kernel))), "<table>"]
        for cells, text, is_costly in _rows(kernel):
            parts.append('<tr style="background: rgba(255, 80, 0, 0.25)">' if is_costly else "<tr>")
            parts += [f'<td style="padding: 0 0.6em; text-align: right">{cell}</td>' for cell in cells]
            style = "padding: 0 0.6em; text-align: left; white-space: pre; font-family: monospace"
            parts.append(f'<td style="{style}">{html.escape(text)}</td></tr>')
        parts.append("</table>")
    return "".join([*parts, paragraph(notes), paragraph(_ending(kernels, findings))])


def _ending(kernels: Sequence[KernelProfile], findings: Sequence[str]) -> list[str]:
    if not findings:
        return ["No access or branch wastes much." if kernels else _NOTHING]
    return ["The costliest findings:", *(f"{i}. {text}." for i, text in enumerate(findings, 1))]


def _title(kernel: KernelProfile) -> str:
    launches = "1 launch" if kernel.launches == 1 else f"{kernel.launches:,} launches"
    return f"{kernel.name}: {launches} of the grid {kernel.grid} and the block {kernel.block}"


def _summary(kernel: KernelProfile) -> Iterator[str]:
    blocks = math.prod(kernel.grid)
    sample = (
        f", judging by {kernel.followed_blocks} of its {blocks:,} blocks" if kernel.followed_blocks < blocks else ""
    )
    read, written = _size(kernel.bytes_read), _size(kernel.bytes_written)
    yield f"A launch reads {read} and writes {written} of global memory{sample}."
    if used := kernel.resources:
        shared = used.shared_bytes + kernel.dynamic_shared_bytes
        held = f", occupancy {kernel.occupancy.share:.0%}" if kernel.occupancy else ""
        yield (
            f"On {kernel.arch}: {used.registers} registers, {used.spill_bytes} bytes of spills, "
            f"{shared:,} bytes of shared memory{held}."
        )
    if kernel.seconds:
        share = f", at {kernel.bandwidth_share:.0%} of the memory bandwidth" if kernel.peak_bandwidth else ""
        yield f"It took {kernel.seconds * 1e6:,.1f} µs{share}."
    yield from kernel.notes


def _size(count: int) -> str:
    power = min(max(len(str(count)) - 1, 0) // 3, 4)
    return f"{figure(count / 1000**power)} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def _rows(kernel: KernelProfile) -> Iterator[_Row]:
    counted, before = {(line.file, line.line): line for line in kernel.lines}, ("", 0)
    for (file, number), text in kernel.source.items():
        if file != before[0]:
            yield _Row(_COLUMNS, file)
        elif number > before[1] + 1:
            yield _Row([""] * len(_COLUMNS), "...")
        before = file, number
        if (line := counted.get(before)) is None:
            yield _Row([str(number), "", "", "", ""], text)
            continue
        figures = (
            "" if x is None else figure(x) for x in (line.sectors_per_request, line.bank_ways, line.active_lanes)
        )
        is_costly = any(access.waste >= _WASTEFUL * access.least_cost for access in line.accesses)
        yield _Row([str(number), *figures, f"{line.executions:,}"], text, is_costly)
