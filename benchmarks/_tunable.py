"""The ops that the suite `tuning` tunes. As a script, it times one first call on a GPU: opweld's or Triton's."""

from __future__ import annotations

import itertools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import opweld as ow
from opweld.cli.bench.harness import gpu_time

TILES = {"ROWS": (32, 16, 64, 128), "COLUMNS": (32, 16, 64, 128), "WARPS": (8, 2, 4, 16)}
BLOCKS = {"BM": (64, 32, 128), "BN": (64, 32, 128), "BK": (8, 16, 32), "TM": (4, 2, 8), "TN": (4, 2, 8)}
_SOURCES: dict[str, Any] = {"source": Path("tunable.cu"), "cpu": Path("tunable.cpp")}
tl: Any = None  # Triton looks for its language among the globals

transpose = ow.op(
    "opweld_bench::transpose(float32[H, W] x) -> float32[W, H] y",
    tune=TILES,
    grid=("cdiv(W, COLUMNS)", "cdiv(H, ROWS)"),
    block="32 * WARPS",
    shared="4 * ROWS * (COLUMNS + 1)",
    **_SOURCES,
)
product = ow.op(
    "opweld_bench::product(float32[N, N] a, float32[N, N] b) -> float32[N, N] c",
    tune=BLOCKS,
    grid=("N // BN", "N // BM"),
    block="BM * BN // (TM * TN)",
    requires="N % 128 == 0 and 32 <= BM * BN // (TM * TN) <= 1024",
    **_SOURCES,
)


def _with_opweld(x: torch.Tensor) -> Callable[[], torch.Tensor]:
    ow.Module("__global__ void start(float* x) {}").start[1, 1](x)
    return lambda: transpose(x)


def _with_triton(x: torch.Tensor) -> Callable[[], torch.Tensor]:
    global tl
    import triton.language

    tl = triton.language

    @triton.jit
    def start(x):  # type: ignore[no-untyped-def]
        pass

    def kernel(x, y, H, W, ROWS: tl.constexpr, COLUMNS: tl.constexpr):  # type: ignore[no-untyped-def]
        r = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
        c = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        inside = (r < H) & (c < W)
        tl.store(y + c * H + r, tl.load(x + r * W + c, inside), inside)

    configs = [
        triton.Config({"ROWS": rows, "COLUMNS": columns}, num_warps=warps)
        for rows, columns, warps in itertools.product(*TILES.values())
    ]
    tuned, (H, W) = triton.autotune(configs, ["H", "W"])(triton.jit(kernel)), x.shape
    start[(1,)](x)

    def call() -> torch.Tensor:
        y = x.new_empty(W, H)
        tuned[lambda chosen: (triton.cdiv(W, chosen["COLUMNS"]), triton.cdiv(H, chosen["ROWS"]))](x, y, H, W)
        return y

    return call


def _first_call(route: str) -> dict[str, float]:
    """Each has built and run an empty kernel before, so that starting its compiler does not count."""
    x = torch.randn(4096, 4096, device="cuda")
    call = {"opweld": _with_opweld, "triton": _with_triton}[route](x)
    torch.cuda.synchronize()
    started = time.perf_counter()
    y = call()
    torch.cuda.synchronize()
    return {"first": time.perf_counter() - started, "equal": torch.equal(y, x.T), "kernel": gpu_time(call)}


if __name__ == "__main__":
    print(json.dumps(_first_call(sys.argv[1])))
