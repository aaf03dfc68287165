"""Real builds under strain: many processes and threads, kills, damaged files, Ctrl-C. See strained.py."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cuda import pathfinder

from opweld.errors import ToolchainError
from opweld.toolchain import nvcc, nvrtc

EVERY_DAMAGE = "truncated emptied overwritten changed"


@pytest.fixture
def hold(python, tmp_path):
    def run(*trials):
        if any("nvcc" in trial for trial in trials):
            try:
                nvcc.find()
            except ToolchainError:
                pytest.skip("needs nvcc")
        (tmp_path / "scratch").mkdir()
        script = Path(__file__).with_name("strained.py").read_text()
        folders = {"OPWELD_CACHE_DIR": tmp_path / "cache", "TMPDIR": tmp_path / "scratch"}
        assert python(script, *trials, **folders, CUDA_VISIBLE_DEVICES="").splitlines() == list(trials)

    return run


def test_a_little_of_each(hold):
    kills = "kills_while_tuning 6", "kills_while_evicting 20 stand-in"
    hold("crowd 1 cpu", "threads 2 cpu nvrtc", "damage cpu truncated", "damage nvrtc changed", *kills)


def test_ctrl_c(hold):
    hold("interrupt cpu", "interrupt extension", "interrupt_nvrtc")


@pytest.mark.long
@pytest.mark.parametrize(
    "trial",
    [
        "crowd 8 cpu nvrtc",
        "threads 24 cpu nvrtc",
        "threads 2 nvcc",
        f"damage cpu {EVERY_DAMAGE}",
        f"damage nvrtc {EVERY_DAMAGE}",
        "damage nvcc truncated changed",
        "damage extension truncated changed",
        "interrupt nvcc",
        "kills_while_tuning 1",
        "kills_while_evicting 1 stand-in",
        "kills_while_evicting 25 cpu",
    ],
)
def test_in_full(hold, trial):
    hold(trial)


def test_threads_wait_for_the_one_that_loads_nvrtc(monkeypatch):
    load, loads = pathfinder.load_nvidia_dynamic_lib, []

    def slowly(name):
        loads.append(name)
        time.sleep(0.1)
        return load(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", slowly)
    nvrtc._find.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: nvrtc.find(), range(4)))) == 1
    assert loads == ["nvrtc"]
