"""examples/deploy: a PointNet++ from C++, against the libtorch of this torch."""

import runpy
import subprocess
from pathlib import Path

import pytest
import torch
from torch._inductor import config

import opweld as ow
from opweld.cli import export

FOLDER = Path(__file__).parents[2] / "examples" / "deploy"


def test_the_program_gives_the_scores_of_eager_mode(tmp_path, device, arch):
    script = runpy.run_path(str(FOLDER / "export_model.py"))
    model, points = script["example"](device)
    with config.patch({"aot_inductor.precompile_headers": False}):  # for one package, they cost more than they save
        script["export"](model, points, tmp_path, arch)
    program = runpy.run_path(str(FOLDER / "build.py"))["build"](tmp_path)

    done = subprocess.run([program, tmp_path, "2"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    scores = torch.tensor([[float(word) for word in line.split()] for line in done.stdout.splitlines()])
    torch.testing.assert_close(scores, model(points).cpu())

    with pytest.raises(ow.Error, match="is an AOTInductor package"):
        export.run(tmp_path / "model.pt2", tmp_path / "other.so", (), (), None)
