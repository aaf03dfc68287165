"""How long tuning takes beside Triton's autotuner, how good its choice is, and what a tuned call costs."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import opweld as ow
from opweld.cli.bench.harness import Settings, Table, gpu_time, ratio, require_equal, times_in_new_process, wall_times

from . import _tunable

_SCALE = """__global__ void scale(const float* x, float* y, int64_t N) {
    if (const int i = blockIdx.x * blockDim.x + threadIdx.x; i < N) y[i] = 2 * x[i];
}"""
_FINALISTS = 4


def run(settings: Settings) -> Iterator[Table]:
    if settings.device == "cuda" and not settings.quick:
        yield _beside_triton()
    yield _beside_every_candidate(settings)
    yield _calls(settings)


def _beside_triton() -> Table:
    columns = ("tuner", "first call, s", "over opweld", "its choice, µs")
    table = Table("Tuning a transpose of 4096 × 4096 over 64 candidates, from an empty cache", columns)
    ours = _first_call("opweld")
    table.add("opweld", ours["first"], ratio(1, 1), 1e6 * ours["kernel"])
    if table.peer("triton"):
        theirs = _first_call("triton")
        table.add("triton.autotune", theirs["first"], ratio(theirs["first"], ours["first"]), 1e6 * theirs["kernel"])
    table.notes.append("One try each, in a new process that has already built an empty kernel.")
    return table


def _first_call(route: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        caches = {name: os.path.join(scratch, name) for name in ("OPWELD_CACHE_DIR", "TRITON_CACHE_DIR")}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPWELD_TUNE")}
        return times_in_new_process(Path(_tunable.__file__), route, environment=environment | caches)


def _beside_every_candidate(settings: Settings) -> Table:
    columns = (
        "kernel",
        "candidates",
        "tried",
        "search, s",
        "default, µs",
        "choice, µs",
        "best, µs",
        "choice over best",
    )
    table = Table(f"The tuner's choice beside the best of all candidates, on {settings.device}", columns)
    on_gpu = settings.device == "cuda"
    side = 128 if settings.quick else 2048 if on_gpu else 384
    x = torch.randn(4 * side, 4 * side, device=settings.device)
    a, b = torch.randn(2, side, side, device=settings.device)
    cases = [
        ("transpose", _tunable.transpose, (x,), x.T),
        ("product", _tunable.product, (a, b), a.double() @ b.double()),
    ]
    for name, op, arguments, expected in cases[: 1 if settings.quick else None]:
        report = _quietly(partial(op.tune, *arguments))
        exhaustive = _quietly(partial(op.tune, *arguments, trials=10**6, seconds=10**6))
        every = [trial.values for trial in exhaustive.trials if trial.status == "ok"]

        def seconds(values: dict[str, int], op: ow.Op = op, arguments: Any = arguments) -> float:
            with op.pinned(**values):
                call = partial(op, *arguments)
                if on_gpu:
                    return gpu_time(call, seconds=0.005)
                return wall_times({"": call}, seconds=0.002 if settings.quick else 0.1)[""]

        finalists = [report.default, report.best, *sorted(every, key=seconds)[:_FINALISTS]]
        for values in finalists:
            with op.pinned(**values):
                require_equal(f"{name} with {values}", op(*arguments), expected.float(), 1e-3)
        rounds = torch.tensor([list(map(seconds, finalists)) for _ in range(1 if settings.quick else 5)])
        default, choice, *others = (1e6 * rounds.median(0).values).tolist()
        best, tried = min(choice, *others), sum(trial.status != "skipped" for trial in report.trials)
        table.add(name, len(every), tried, report.seconds, default, choice, best, ratio(choice, best))
    table.notes.append("The search has the usual budget. Every candidate is then timed apart from the tuner.")
    return table


def _quietly(tune: Callable[[], ow.TuningReport]) -> ow.TuningReport:
    with contextlib.redirect_stdout(io.StringIO()):
        return tune()


def _calls(settings: Settings) -> Table:
    table = Table(f"A call on 1,024 elements on {settings.device}, host included", ("op", "µs", "over untuned"))
    signature, x = "(float32[N] x) -> float32[N] y", torch.randn(1024, device=settings.device)
    tuned = ow.op(f"opweld_bench::tuned{signature}", _SCALE, entry="scale", block="BLOCK", tune={"BLOCK": (256, 128)})
    block = _quietly(partial(tuned.tune, x)).best["BLOCK"]
    untuned = ow.op(f"opweld_bench::untuned{signature}", _SCALE, entry="scale", block=block)
    for op in (tuned, untuned):
        require_equal(op.name, op(x), 2 * x)
    works = {"untuned": partial(untuned, x), "tuned": partial(tuned, x)}
    times = wall_times(works, settings.device, 0.01 if settings.quick else 0.5)
    for name, time in times.items():
        table.add(name, 1e6 * time, ratio(time, times["untuned"]))
    return table
