import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# On Python 3.15, torch has no TorchScript.
for name in {"script", "trace"} - set(dir(torch.jit)):
    setattr(torch.jit, name, lambda *_, **__: pytest.skip("this torch has no TorchScript"))


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")


def pytest_configure(config):
    """Every run starts on a cold cache of its own, unless it is given one."""
    if "OPWELD_CACHE_DIR" not in os.environ:
        folder = os.environ["OPWELD_CACHE_DIR"] = tempfile.mkdtemp(prefix="opweld-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("long") and not item.config.getoption("--long"):
        pytest.skip("long: run with --long")


@pytest.fixture(autouse=True)
def quick_builds(request, monkeypatch):
    """The library's CUDA source is emulated on fibers, which build fastest. --long keeps the usual choice."""
    is_library = request.path.parent.name in ("ops", "compat")
    if is_library and "OPWELD_CPU_ENGINE" not in os.environ and not request.config.getoption("--long"):
        monkeypatch.setenv("OPWELD_CPU_ENGINE", "fibers")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    """Third-party scans and references, which the project does not hold."""
    folder = Path(os.environ.get("OPWELD_TEST_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs the third-party test data: set OPWELD_TEST_SHARED to its folder")
    return folder


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process and returns what it printed."""

    def run(script, *arguments, **environment):
        path = tmp_path / "script.py"
        path.write_text(script)
        command = [sys.executable, str(path), *map(str, arguments)]
        env = os.environ | {name: str(value) for name, value in environment.items()}
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
