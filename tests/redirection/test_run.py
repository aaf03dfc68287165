"""`opweld run`."""

import json
import os
import sys

import pytest

from opweld import Error
from opweld.redirection import launch

SCRIPT = """
import json, multiprocessing, sys
early = "torch" in sys.modules
import torch, sitecustomize
from opweld.kernels import modes

def ask(_):
    return [torch.ones(1, device="cuda").is_cuda, modes.current().name, modes.architecture()]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(json.dumps([sys.argv, early, sitecustomize.IS_THEIRS, ask(0), *pool.map(ask, [0])]))
    raise ValueError("the end")
"""


def test_a_script_runs_as_under_python_and_so_do_its_children(command, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "sitecustomize.py").write_text("IS_THEIRS = True")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    words = ["train.py", "--check", "--", "-m", "--help"]
    done = command("-m", "opweld", "run", "--check", "--arch", "sm_80", *words, cwd=tmp_path, status=1, PYTHONPATH=path)
    assert json.loads(done.stdout) == [words, False, True, *[[True, "CHECKED", "sm_80"]] * 2]
    assert done.stderr.count('  File "') == 1 and done.stderr.endswith("ValueError: the end\n")


def test_a_module_has_its_own_options_and_status(command, tmp_path):
    (tmp_path / "tool.py").write_text("import sys, pkg_resources\nprint(__name__, *sys.argv[1:])\nsys.exit(7)")
    done = command("-m", "opweld", "run", "-m", "tool", "--skip", "x", "-h", cwd=tmp_path, status=7)
    assert done.stdout == "__main__ --skip x -h\n"


def test_what_is_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train", "train.sh"):
        (tmp_path / name).touch()
    assert launch._command(["train", "a"]) == [sys.executable, "train", "a"]
    assert [os.path.basename(word) for word in launch._command(["train.sh"])] == ["bash", "train.sh"]
    with pytest.raises(Error, match=r"there is no script or command 'missing\.py'"):
        launch._command(["missing.py"])
    with pytest.raises(Error, match="has no option --chek"):
        launch._command(["--chek", "train"])
