"""Choices in the cache, in files and in wheels."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.tuner import store

DEFINITION = """
import time
from pathlib import Path
import opweld as ow

kernels = ow.Module(Path("kernels.cu"))
calls = []

@ow.op("NAMESPACE::scale(T[N] x) -> T[N] y", tune={"WAIT": (2, 0, 1)})
def scale(x, WAIT):
    calls.append(WAIT)
    if WAIT:
        time.sleep(WAIT / 500)
    return x * 2 if kernels else x
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "ops.py").write_text(DEFINITION.replace("NAMESPACE", f"kept_{uuid.uuid4().hex}"))
    (tmp_path / "kernels.cu").write_text('#include "step.h"\n')
    (tmp_path / "step.h").write_text("constexpr int step = 1;\n")
    return tmp_path


def start(project):
    """As a new process would: the op, and the values that its first call ran with."""
    names = runpy.run_path(str(project / "ops.py"))
    names["scale"](torch.ones(9))
    return names["scale"], names["calls"]


def test_the_cache_keeps_it_until_the_source_is_edited(project, monkeypatch):
    assert len(start(project)[1]) > 3 and start(project)[1] == [0]
    for name, old, new in (("ops.py", "x * 2", "x + x"), ("kernels.cu", "\n", "\n\n"), ("step.h", "1", "2")):
        (project / name).write_text((project / name).read_text().replace(old, new))
        assert len(start(project)[1]) > 3 and start(project)[1] == [0]
    monkeypatch.setenv("OPWELD_TUNE", "0")
    assert start(project)[1] == [2]


def test_a_damaged_or_cleared_cache_tunes_again(project, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(cache := tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("TMPDIR", str(cache))
    start(project)
    (kept,) = cache.iterdir()
    os.utime(kept, (0, 0))
    assert start(project)[1] == [0] and kept.stat().st_mtime > 0  # so that eviction sees the use
    kept.write_text(kept.read_text()[:40])
    assert len(start(project)[1]) > 3 and start(project)[1] == [0]
    ow.cache.clear()
    assert not kept.exists() and len(start(project)[1]) > 3


def test_a_saved_file_moves_with_its_project_and_counts_for_more_than_the_cache(project, tmp_path_factory):
    path = start(project)[0].tune(torch.ones(9)).save()
    assert path == project / "ops.py.tuned.json"
    content = json.loads(path.read_text())
    (choice,) = content["choices"]
    assert (choice["sizes"], choice["best"], choice["next"][0]) == ("T=float32, N<=16", {"WAIT": 0}, {"WAIT": 1})

    moved = Path(shutil.copytree(project, tmp_path_factory.mktemp("elsewhere") / "project"))
    choice["best"] = {"WAIT": 1}
    (moved / path.name).write_text(json.dumps(content))
    assert start(moved)[1] == [1]
    for text, message in (
        ("<<<<<<< HEAD", "is not a file of tuned choices"),
        ('{"format": 2}', "upgrade opweld"),
        ('{"format": "1"}', '"format" must be a whole number from 1 up, not "1"'),
        ('{"format": 1}', "the field 'choices' is missing"),
        (json.dumps(content).replace('{"WAIT": 1}', '{"WAIT": "1"}'), "maps names to whole numbers"),
    ):
        (moved / path.name).write_text(text)
        with pytest.raises(ow.Error, match=message):
            start(moved)


def test_the_variable_names_a_file_that_gains_each_choice(project, monkeypatch):
    monkeypatch.setenv("OPWELD_TUNE_FILE", str(path := project / "choices.json"))
    start(project)[0](torch.ones(99))
    assert [kept.subject.sizes for kept in store.read(path)] == ["T=float32, N<=128", "T=float32, N<=16"]


def test_the_first_format_is_read(tmp_path):
    (path := tmp_path / "ops.py.tuned.json").write_text(
        '{"format": 1, "choices": [{"op": "a::b", "device": "d", "sizes": "N<=4", "source": "0f", "best": {"A": 2},'
        ' "next": [{"A": 1}], "wrong": [{"A": 3}]}]}'
    )
    assert store.read(path) == [(("a::b", "d", "N<=4"), "0f", [{"A": 2}, {"A": 1}], [{"A": 3}])]


RANK = """
import os, pathlib, time, torch, ops
pathlib.Path(f"ready{os.getpid()}").touch()
while len(list(pathlib.Path().glob("ready*"))) < 2:
    time.sleep(0.005)
ops.scale(torch.ones(9))
print(len(ops.calls), ops.calls[-1])
"""


@pytest.mark.long
def test_of_two_ranks_one_tunes_and_both_take_its_choice(project):
    def rank(_):
        return subprocess.run([sys.executable, "-c", RANK], cwd=project, capture_output=True, text=True, timeout=200)

    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(rank, range(2)))
    follower, leader = sorted([*map(int, each.stdout.split())] for each in done)
    assert follower == [1, 0] and leader[0] > 3 and leader[1] == 0, [each.stderr for each in done]


PACKAGE = '''
import opweld as ow

SOURCE = """
template <int WORK>
__global__ void copy(const float* x, float* y) {
    for (volatile int round = 0; round < WORK; round = round + 1) {}
    y[threadIdx.x] = x[threadIdx.x];
}"""
TUNE = {"WORK": (100_000, 1)}
copy = ow.op("shipped::copy(float32[N] x) -> float32[N] y", SOURCE, tune=TUNE, grid=1, block="N")
kernels = ow.Module(SOURCE + " ", tune=TUNE)
'''
USE = """
import torch, shipped
for x in torch.ones(4), torch.ones(9):
    shipped.kernels.copy[1, len(x)](x, y := torch.zeros_like(x))
    assert torch.equal(y, x) and torch.equal(shipped.copy(x), x)
    if TUNES:
        break
tuners = shipped.copy._candidates().tuner, *shipped.kernels._builds.tuners.values()
print([kept and kept.fastest[0] for tuner in tuners for kept in tuner._found.values()])
"""


@pytest.mark.long
def test_a_wheel_has_the_choices_and_their_code_and_tunes_only_when_asked(tmp_path, python):
    (source := tmp_path / "source" / "shipped").mkdir(parents=True)
    (source / "__init__.py").write_text(PACKAGE)
    (source.parent / "pyproject.toml").write_text('[project]\nname = "shipped"\nversion = "1"\n')

    def path(first):
        return os.pathsep.join([str(first), os.environ.get("PYTHONPATH", "")])

    python(USE.replace("TUNES", "True"), PYTHONPATH=path(source.parent))
    command = [sys.executable, "-m", "opweld", "build", str(source.parent), "--arch", "8.0"]
    wheel = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    bare = {"CXX": "no-compiler", "OPWELD_CACHE_DIR": tmp_path / "empty", "PYTHONPATH": path(tmp_path / "site")}
    assert python(USE.replace("TUNES", "False"), **bare).strip() == str(2 * [{"WORK": 1}, None])
