import os
import shutil
import subprocess
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

import opweld as ow
from opweld.cli import new_project
from opweld.packaging.project import build

USE_LEAKY = """
import torch, my_ops
x = torch.tensor([-2.0, 3.0], requires_grad=True)
out = my_ops.leaky(x, 0.5)
out.sum().backward()
print(out.tolist(), x.grad.tolist())"""


@pytest.fixture
def project(tmp_path):
    new_project.create(tmp_path / "my-ops")
    return tmp_path / "my-ops"


@pytest.mark.long
def test_pip_builds_a_new_project_in_isolation_and_fetches_nothing(project, pip, run_with_no_compiler, tmp_path):
    init = project / "my_ops/__init__.py"  # one dtype of the four, to save time
    init.write_text(init.read_text().replace("T[...]", "float32[...]"))
    kernels = project / "my_ops/kernels.cu"
    kernels.write_text("using T = float;\n" + kernels.read_text().replace("template <typename T>", ""))
    pip("wheel", ".", "--config-settings", "arch=8.6", cwd=project)
    (wheel,) = project.glob("*.whl")
    assert any("/sm_86-" in name for name in zipfile.ZipFile(wheel).namelist())
    pip("install", "--target", tmp_path / "site", wheel)
    assert run_with_no_compiler(tmp_path / "site", "-c", USE_LEAKY).strip() == "[-1.0, 3.0] [0.5, 1.0]"


def test_the_backend_says_when_there_is_no_opweld(project, tmp_path):
    venv.create(tmp_path / "bare")
    command = [tmp_path / "bare/bin/python", "-c", "import build_backend; build_backend.build_wheel('dist')"]
    done = subprocess.run(command, cwd=project, env={"PATH": os.devnull}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Install opweld from its own source or wheel" in done.stderr


def test_an_sdist_can_be_built_again_and_an_editable_wheel_points_home(project):
    with tarfile.open(build(project, None, (), "sdist")) as sdist:
        assert {"build_backend.py", "kernels.cu", "pyproject.toml"} <= {Path(name).name for name in sdist.getnames()}
    editable = zipfile.ZipFile(build(project, None, (), "editable"))
    assert any(str(project).encode() in editable.read(name) for name in editable.namelist())


def test_a_bare_registry(run, run_with_no_compiler, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "ops_project/welded", tmp_path / "listed-ops")
    shutil.move(folder / "headers", tmp_path)
    with (folder / "ops.yaml").open("a") as file:
        file.write("    include_dirs: [.., /usr/include]\n")
    run("-m", "opweld", "build", folder / "ops.yaml", "--arch", "cpu")
    (wheel,) = (folder / "dist").iterdir()
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert not list((tmp_path / "site").rglob("sums.cu"))
    script = "import torch, listed_ops; print(listed_ops.negate(torch.ones(1)).item())"
    assert run_with_no_compiler(tmp_path / "site", "-c", script).strip() == "-1.0"


@pytest.mark.parametrize(
    "file, old, new, message",
    [
        ("kernels.cu", "value * slope", "valeu * slope", "my_ops/kernels.cu:8"),
        ("__init__.py", '"kernels.cu"', '"../kernels.cu"', "my_ops/__init__.py:7: importing my_ops from the wheel's"),
    ],
)
def test_a_faulty_project_gives_no_wheel(project, run, file, old, new, message):
    shutil.copy(project / "my_ops/kernels.cu", project)
    path = project / "my_ops" / file
    path.write_text(path.read_text().replace(old, new))
    said = run("-m", "opweld", "build", "--arch", "8.0", cwd=project, fails=True)
    assert message in said
    assert "Traceback" not in said
    assert not (project / "dist").exists()


def test_a_bare_registry_that_a_wheel_cannot_hold(tmp_path):
    source = Path(__file__).parent / "ops_project/welded/kernels.cu"
    for name, message in [("listed", "give its path relative to"), ("listed_", "cannot be a package's name")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "ops.yaml").write_text(f"custom:\n- func: negate(Tensor x) -> Tensor\n  source: {source}")
        with pytest.raises(ow.Error, match=message):
            build(tmp_path / name, None, ())


def test_what_is_no_project(tmp_path):
    with pytest.raises(ow.Error, match="neither a project"):
        build(tmp_path, None, ())
    with pytest.raises(ow.Error, match="does not exist"):
        build(tmp_path / "missing", None, ())
    (tmp_path / "pyproject.toml").write_text("[project]\nname = 3\nversion = '1'")
    with pytest.raises(ow.Error, match=r"cannot build .*project\.name"):
        build(tmp_path, None, ())
