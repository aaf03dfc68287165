"""The other suites with each engine forced. On their own, they run each kernel on the one that is chosen for it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
WAITING = ["emulator/test_threads.py", "emulator/test_waiting.py", "emulator/test_active_lanes.py"]
PLAIN = ["device/test_atomics.py", "device/test_halves.py", "device/test_integer.py", "device/test_maths.py"]
PLAIN += ["device/test_rounding.py", "emulator/test_failures.py", "emulator/test_dynamic_parallelism.py"]
WHOLE = ["emulator", "device", "ops"]


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        pytest.param("fibers", WAITING, id="fibers-part"),
        pytest.param("warps", PLAIN, id="warps-part"),
        pytest.param("fibers", WHOLE, id="fibers-whole"),
        pytest.param("warps", WHOLE, id="warps-whole"),
    ],
)
@pytest.mark.long
def test_with_an_engine_forced(name, paths):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not gpu", "-k", "not checked"]
    environment = os.environ | {"OPWELD_CPU_ENGINE": name}
    done = subprocess.run([*command, *paths], cwd=TESTS, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
