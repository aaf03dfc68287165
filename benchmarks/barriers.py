"""CUDA kernels with barriers and shuffles on one CPU thread: warps beside fibers, OpenCL and torch's own ops."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.nn import functional

import opweld as ow
from opweld.cli.bench.harness import Settings, Table, Work, cpu_threads, ratio, require_equal, wall_times

from . import _opencl

_INDICES = {
    "int i": "int i = blockIdx.x * blockDim.x + threadIdx.x;",
    "auto i": "auto i = blockIdx.x * blockDim.x + threadIdx.x;",
    "unsigned i": "unsigned i = threadIdx.x + blockDim.x * blockIdx.x;",
    "size_t i": "size_t i = blockIdx.x * blockDim.x + threadIdx.x;",
    "int64_t i": "int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;",
    "from a helper": "const int i = global_index();",
}
_SCALE = """__device__ int global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__global__ void scale(const float* x, float* out, int n) { INDEX if (i < n) out[i] = 2 * x[i]; }"""


class Case(NamedTuple):
    label: str
    source: str | Path
    kernel: tuple[Any, ...]
    """Its name, and any template arguments."""
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Any, ...]
    result: torch.Tensor
    """The argument that it writes."""
    by_torch: Callable[[], torch.Tensor]
    twin: str | None = None
    """OpenCL source that has a kernel of the same name."""
    shared: int = 0


def run(settings: Settings) -> Iterator[Table]:
    if settings.device == "cpu":
        seconds = 0.001 if settings.quick else 0.3
        yield compare("Kernels with barriers", _cases(16 if settings.quick else 1), seconds)
        yield _spellings(1 << (10 if settings.quick else 16), seconds)


def compare(title: str, cases: Sequence[Case], seconds: float) -> Table:
    peers = ("fibers", *_opencl.NAMES, "torch")
    table = Table(f"{title} on one CPU thread, ms", ("kernel", "opweld", *peers, *(f"{who} / opweld" for who in peers)))
    runtimes = _opencl.runtimes(table)
    ratios: dict[str, list[float]] = {who: [] for who in peers}
    with cpu_threads(1):
        for case in cases:
            works = {"opweld": _launcher(case), "fibers": _launcher(case, OPWELD_CPU_ENGINE="fibers")}
            for who, runtime in runtimes.items() if case.twin else ():
                works[who] = runtime.launcher(case.twin or "", case.kernel[0], case.grid, case.block, case.arguments)
            for who, work in works.items():
                case.result.zero_()
                work()
                require_equal(f"{who}, for {case.label},", case.result, case.by_torch(), 1e-3)
            ms = {
                who: 1e3 * time for who, time in wall_times(works | {"torch": case.by_torch}, seconds=seconds).items()
            }
            table.add(
                case.label, *map(ms.get, ("opweld", *peers)), *(ratio(ms.get(who), ms["opweld"]) for who in peers)
            )
            for who in ms.keys() & peers:
                ratios[who].append(ms[who] / ms["opweld"])
    means = (ratio(statistics.geometric_mean(each), 1) if each else None for each in ratios.values())
    table.add("geometric mean", *[None] * (1 + len(peers)), *means)
    return table


def _launcher(case: Case, **environment: str) -> Work:
    """The engine is chosen at a kernel's first launch."""
    with mock.patch.dict(os.environ, environment):
        work = partial(ow.Module(case.source)[case.kernel][case.grid, case.block, case.shared], *case.arguments)
        work()
    return work


def _cases(shrink: int) -> list[Case]:
    source = Path(__file__).with_suffix(".cu")
    twin = source.with_suffix(".cl").read_text()
    torch.manual_seed(0)
    n, side, rows, columns = 512 // shrink, 2048 // shrink, 4096 // shrink, 1024
    flat, square, wide = torch.randn(side * side), torch.randn(side, side), torch.randn(rows, columns)
    (a, b), (weight, bias) = torch.randn(2, n, n), torch.randn(2, columns)

    def stencil() -> torch.Tensor:
        out = 0.5 * square
        for near, far in ((slice(1, None), slice(None, -1)), (slice(None, -1), slice(1, None))):
            out[near].add_(square[far], alpha=0.125)
            out[:, near].add_(square[:, far], alpha=0.125)
        return out

    def case(name: str, sizes: str, launch: tuple[Any, Any], inputs: tuple[Any, ...], size: int, by_torch: Any) -> Case:
        out = torch.empty(by_torch().shape)
        return Case(
            f"{name}, {sizes}",
            source,
            (name,),
            *launch,
            (*inputs, out, size),
            out,
            by_torch,
            twin if f"void {name}(" in twin else None,
        )

    by_rows, by_squares = f"{rows:,} × {columns:,}", f"{side:,}²"
    return [
        case(
            "reduce",
            f"{len(flat):,}",
            ((len(flat) // 256,), (256,)),
            (flat,),
            len(flat),
            lambda: flat.view(-1, 256).sum(1),
        ),
        case("sgemm", f"{n}", ((n // 16,) * 2, (16, 16)), (a, b), n, lambda: a @ b),
        case("softmax", by_rows, ((rows,), (256,)), (wide,), columns, lambda: wide.softmax(1)),
        case("transpose", by_squares, ((side // 32,) * 2, (32, 8)), (square,), side, lambda: square.T.contiguous()),
        case(
            "stencil",
            by_squares,
            ((side // 16,) * 2, (16, 16)),
            (square,),
            side,
            stencil,
        ),
        case(
            "layernorm",
            by_rows,
            ((rows // 8,), (256,)),
            (wide, weight, bias),
            columns,
            lambda: functional.layer_norm(wide, [columns], weight, bias),
        ),
    ]


def _spellings(count: int, seconds: float) -> Table:
    """Times one kernel with each way of writing its index. The data fits the cache, so memory hides no difference."""
    x, out = torch.randn(count), torch.empty(count)
    works: dict[str, Work] = {}
    for name, line in _INDICES.items():
        works[name] = partial(ow.Module(_SCALE.replace("INDEX", line)).scale[count // 256, 256], x, out.zero_(), count)
        works[name]()
        require_equal(name, out, 2 * x)
    with cpu_threads(1):
        times = wall_times(works, seconds=seconds)
    table = Table(f"scale on {count:,} floats, one CPU thread", ("index", "µs", "over int i"))
    for name, taken in times.items():
        table.add(name, taken * 1e6, ratio(taken, times["int i"]))
    return table
