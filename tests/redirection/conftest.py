import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def command():
    """Runs Python with these arguments. pip has no index, so nothing can be fetched."""

    def run(*arguments, cwd, status=0, **environment):
        env = {name: value for name, value in os.environ.items() if name != "TORCH_CUDA_ARCH_LIST"}
        env |= {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"} | environment
        done = subprocess.run(
            [sys.executable, *arguments], cwd=cwd, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
