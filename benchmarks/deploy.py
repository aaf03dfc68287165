"""A PointNet++ from C++, beside the same model from Python and in ONNX Runtime: see examples/deploy."""

from __future__ import annotations

import functools
import os
import runpy
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

import opweld as ow
from opweld.cli.bench.harness import Settings, Table, ratio, require_equal

_EXAMPLE = Path(__file__).parents[1] / "examples" / "deploy"
_TOLERANCE = 1e-4
_ROUNDS = 5
_COLUMNS = ("eager", "torch.compile", "C++", "ONNX Runtime")

Timer = Callable[[int], float]
"""Takes a number of runs, and gives their median time in seconds."""


class Case(NamedTuple):
    clouds: int
    points: int
    centres: tuple[int, int] = (512, 128)
    widths: tuple[int, int] = (64, 128)

    def made(self, device: str) -> tuple[torch.nn.Module, torch.Tensor]:
        torch.manual_seed(0)
        model = _script("export_model")["Classifier"](self.centres, self.widths).eval().requires_grad_(False)
        return model.to(device), torch.rand(self.clouds, self.points, 3).to(device)


CASES = (Case(1, 1024), Case(16, 4096))


def run(settings: Settings) -> Iterator[Table]:
    table = Table(f"A small PointNet++ on {settings.device}, ms a run", ("Clouds", *_COLUMNS, "torch.compile / C++"))
    table.notes.append("A run ends with its scores on the CPU. C++ is an AOTInductor package with an exported library.")
    table.notes.append("It has malloc keep freed memory, which Python by default does not.")
    if settings.quick:
        table.notes.append("--quick leaves out all that has to be compiled.")
        model, points = Case(2, 256, (64, 16), (16, 32)).made(settings.device)
        table.add("2 × 256", 1e3 * _timer(lambda: model(points).cpu())(3), None, None, None, None)
    else:
        with tempfile.TemporaryDirectory() as name:
            program = _script("build")["build"](name)
            for case in CASES:
                _script("export_model")["export"](*case.made(settings.device), Path(name))
                measure(table, case, settings.device, program, Path(name))
    yield table


def measure(table: Table, case: Case, device: str, program: Path, folder: Path) -> None:
    """Adds the case's row. The contenders are timed in turns."""
    model, points = case.made(device)
    compiled, expected = torch.compile(model, fullgraph=True, dynamic=False), model(points)

    def from_cxx(runs: int) -> float:
        environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        command = [str(word) for word in (program, folder, case.clouds, runs)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise ow.Error(f"the C++ program failed: {done.stderr.strip()}")
        *scores, timing = (line.split() for line in done.stdout.splitlines())
        require_equal("C++", [[float(word) for word in row] for row in scores], expected, _TOLERANCE)
        return float(timing[0])

    with torch.inference_mode():
        require_equal("torch.compile", compiled(points), expected, _TOLERANCE)
        timers = [_timer(lambda: model(points).cpu()), _timer(lambda: compiled(points).cpu()), from_cxx]
        runs = max(10, min(1000, int(0.3 / timers[0](3))))
        rounds = [[timer(runs) for timer in timers] for _ in range(_ROUNDS)]
    times = [1e3 * statistics.median(each) for each in zip(*rounds, strict=True)]
    in_onnx = _onnx_timer(table, model, points, expected)
    table.add(f"{case.clouds} × {case.points}", *times, in_onnx and 1e3 * in_onnx(5), ratio(times[1], times[2]))


def _onnx_timer(table: Table, model: torch.nn.Module, points: torch.Tensor, expected: torch.Tensor) -> Timer | None:
    runtime = table.peer("onnxruntime")
    if not (runtime and table.peer("onnxscript")):
        return None
    exported = torch.onnx.export(model, (points,), input_names=["points"], dynamo=True, verbose=False)
    assert exported
    wanted = ["CUDAExecutionProvider"] if points.is_cuda else []
    providers = [name for name in wanted if name in runtime.get_available_providers()] or ["CPUExecutionProvider"]
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(exported.model_proto.SerializeToString(), options, providers=providers)
    if (note := f"ONNX Runtime {runtime.__version__} has its {session.get_providers()[0]}.") not in table.notes:
        table.notes.append(note)
    inputs = {"points": points.cpu().numpy()}
    require_equal("ONNX Runtime", session.run(None, inputs)[0], expected, _TOLERANCE)
    return _timer(lambda: session.run(None, inputs))


def _timer(work: Callable[[], object]) -> Timer:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return lambda runs: statistics.median(once() for _ in range(runs))


@functools.cache
def _script(name: str) -> dict[str, Any]:
    return runpy.run_path(str(_EXAMPLE / f"{name}.py"))
