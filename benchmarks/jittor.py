"""Building and calling Jittor's custom ops, here and in Jittor."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import torch

import opweld as ow
from opweld.cli.bench.harness import Settings, Table, ratio, require_equal

from . import _jittor_trials

# By name: the row, its unit in seconds, and the reference.
_TRIALS: dict[str, tuple[str, float, Callable[[torch.Tensor], torch.Tensor]]] = {
    "plain": ("a new jt.code kernel, s", 1, lambda x: 2 * x),
    "maths": ("a new jt.code kernel with std::exp, s", 1, torch.exp),
    "custom": ("a new custom op and its first call, s", 1, lambda x: 2 * x),
    "call": ("a call of a built jt.code kernel, µs", 1e-6, lambda x: 2 * x),
}


def run(settings: Settings) -> Iterator[Table]:
    table = Table("Jittor's custom ops on the CPU", ("", "opweld", "Jittor", "Jittor / opweld"))
    modules = ["opweld.jittor"]
    if importlib.util.find_spec("jittor") is None:
        table.notes.append("jittor is not installed: skipped.")
    elif not settings.quick:  # its first import builds for minutes
        modules.append("jittor")
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(_worker(module)) for module in modules]
        for name in ("plain",) if settings.quick else _TRIALS:
            label, unit, _ = _TRIALS[name]
            rounds = [[worker(name) for worker in workers] for _ in range(1 if settings.quick else 5)]
            ours, *theirs = (statistics.median(times) / unit for times in zip(*rounds, strict=True))
            peer = theirs[0] if theirs else None
            table.add(label, ours, peer, ratio(peer, ours))
    yield table


@contextlib.contextmanager
def _worker(module: str) -> Iterator[Callable[[str], float]]:
    """Gives a function that runs a trial under `module` and returns its seconds."""
    # Run as a script, or with this folder as the working one, it would find this file when it imports jittor.
    script = "import runpy, sys; sys.path = list(filter(None, sys.path)); runpy.run_path(sys.argv[1], None, '__main__')"
    with (
        tempfile.TemporaryDirectory(prefix="opweld-") as cache,
        subprocess.Popen(
            [sys.executable, "-c", script, _jittor_trials.__file__, module],
            env=os.environ | {"OPWELD_CACHE_DIR": cache},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process,
    ):

        def trial(name: str) -> float:
            assert process.stdin and process.stdout
            print(name, time.time_ns() // 1000, file=process.stdin, flush=True)
            said = ""
            for line in process.stdout:
                if line.startswith(_jittor_trials.ANSWER):
                    seconds, result = json.loads(line.removeprefix(_jittor_trials.ANSWER))
                    require_equal(module, result, _TRIALS[name][2](torch.tensor(_jittor_trials.VALUES)), 1e-6)
                    return seconds
                said += line
            raise ow.Error(f"{module} ended before it answered:\n{said[-1000:]}")

        yield trial
