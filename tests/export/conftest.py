import io
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import opweld as ow
from opweld.toolchain import machines

HERE = Path(__file__).parent


class Service:
    """service.py, in the Python that OPWELD_TEST_OTHER_PYTHON names, which may have another torch."""

    def __init__(self, folder):
        reading, writing = os.pipe()
        command = [os.environ.get("OPWELD_TEST_OTHER_PYTHON", sys.executable), HERE / "service.py", str(writing)]
        environment = os.environ | {"PATH": "", "CXX": "none", "OPWELD_CACHE_DIR": str(folder / "no cache")}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[writing], cwd=folder, env=environment)
        os.close(writing)
        self._answers = os.fdopen(reading, "rb")

    def ask(self, *request):
        torch.save(request, stream := io.BytesIO())
        pickle.dump(stream.getvalue(), self.process.stdin)
        self.process.stdin.flush()
        error, answer = torch.load(io.BytesIO(pickle.load(self._answers)), weights_only=False)
        if error is not None:
            raise RuntimeError(error)
        return answer

    def load(self, path):
        """Gives what is wrong, or an empty text."""
        return self.ask("load", str(path))

    def __call__(self, op, *arguments):
        return self.ask("call", getattr(op, "name", op), *arguments)[0]

    def close(self):
        self.process.communicate(pickle.dumps(None), timeout=60)
        self._answers.close()
        assert self.process.returncode == 0


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    started = Service(tmp_path_factory.mktemp("service"))
    yield started
    started.close()


@pytest.fixture(scope="module", autouse=True)
def one_level_of_cpu():
    """It halves the builds."""
    with pytest.MonkeyPatch.context() as patch:
        every, baseline = machines.cpu_levels, machines.cpu_levels()[machines.BASELINE]
        patch.setattr(machines, "cpu_levels", lambda: {machines.BASELINE: baseline})
        yield every


@pytest.fixture(scope="session")
def arch():
    return "native" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def ops():
    return SimpleNamespace(**runpy.run_path(str(HERE / "format1" / "ops.py")))


@pytest.fixture(scope="module")
def loaded(ops, arch, service, tmp_path_factory, one_level_of_cpu):
    """The service, with every op of format1/ops.py. Their library's file is gone."""
    path = ow.export_library(ops.ALL, tmp_path_factory.mktemp("all") / "all.so", ops.EXAMPLES, arch=arch)
    assert service.load(path) == ""
    path.unlink()
    return service
