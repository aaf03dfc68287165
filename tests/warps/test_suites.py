"""The other suites with each engine forced. On their own, they run each kernel on the one that is chosen for it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
SUITES = ["emulator", "device", "ops"]


@pytest.mark.long
@pytest.mark.parametrize("name", ["fibers", "warps"])
def test_with_an_engine_forced(name):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not gpu", "-k", "not checked"]
    environment = os.environ | {"OPWELD_CPU_ENGINE": name}
    done = subprocess.run([*command, *SUITES], cwd=TESTS, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
