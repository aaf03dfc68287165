"""Runs benchmark suites and prints their tables, as Markdown that also reads well in a terminal."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path

import torch

from opweld.cli import suites
from opweld.cli.bench.harness import Settings, Table


def hardware(device: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    return f"{torch.cuda.get_device_name()} ({cpu})" if device == "cuda" else cpu


def run_suites(names: Iterable[str], settings: Settings) -> None:
    print(f"{hardware(settings.device)}; torch {torch.__version__}; Python {platform.python_version()}; medians")
    for name in names:
        for table in suites.load(name).run(settings):
            print(f"\n{render(table)}", flush=True)


def render(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(table.columns, *table.rows, strict=True)]
    rows = [table.columns, ["-" * width for width in widths], *table.rows]
    lines = [f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))} |" for row in rows]
    return "\n".join([table.title, "", *lines, *([""] if table.notes else []), *table.notes])
