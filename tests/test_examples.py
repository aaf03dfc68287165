import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(*command, cwd, **environment):
    env = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run([sys.executable, *command], cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_it_runs(example, tmp_path):
    assert run(example, cwd=tmp_path).strip()


@pytest.mark.long
def test_four_ranks_on_a_cold_cache_compile_once(tmp_path):
    log, compiler = tmp_path / "log", tmp_path / "c++"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\nexec {os.environ.get("CXX", "c++")} "$@"\n')
    compiler.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=4", "--master-addr=127.0.0.1", f"--master-port={port}"]
    settings = {"CXX": compiler, "OPWELD_CACHE_DIR": tmp_path / "cache", "GLOO_SOCKET_IFNAME": "lo"}
    output = run(*torchrun, EXAMPLES / "ddp_train.py", cwd=tmp_path, **settings)
    assert output.count("of 4 has the gradients of a single process") == 4
    assert sum("-shared" in line.split() for line in log.read_text().splitlines()) == 1
