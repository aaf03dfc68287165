"""Where `opweld bench` finds its suites. test_commands.py runs them."""

import os
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import opweld as ow
from opweld.cli import bench, report, suites
from opweld.cli.commands import app

CLONE = Path(__file__).resolve().parents[2]
SUITE = """from opweld.cli.bench.harness import Table
from ._title import TITLE
def run(settings):
    yield Table(TITLE, ("column",))
"""


def opweld_bench(*names):
    return CliRunner().invoke(app, ["bench", *names, "--device", "cpu"], catch_exceptions=False).output


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """As if opweld came from a wheel."""

    def forget():
        for name in [name for name in sys.modules if name.startswith(suites._PACKAGE)]:
            del sys.modules[name]

    monkeypatch.setattr(ow, "__file__", str(tmp_path / "lib" / "site-packages" / "opweld" / "__init__.py"))
    monkeypatch.chdir(tmp_path)
    forget()
    yield
    forget()


@pytest.fixture
def clone(tmp_path, installed):
    files = {
        "pyproject.toml": (CLONE / "pyproject.toml").read_text(),
        "src/opweld/__init__.py": "",
        "benchmarks/__init__.py": "",
        "benchmarks/_title.py": "TITLE = 'From the clone'",
        "benchmarks/ragged.py": SUITE,
    }
    for name, text in files.items():
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "clone" / name).write_text(text)
    return tmp_path / "clone"


def test_every_suite_is_listed_where_it_lies():
    def names(folder):
        return {path.stem for path in folder.glob("[!_]*.py")}

    assert names(CLONE / "benchmarks") == set(suites.IN_CLONE)
    assert names(Path(bench.__file__).parent) == {*suites.INSTALLED, "harness"}


def test_an_editable_install_finds_its_clone_from_anywhere(clone, monkeypatch):
    monkeypatch.setattr(ow, "__file__", str(clone / "src" / "opweld" / "__init__.py"))
    assert "From the clone" in opweld_bench("ragged")


@pytest.mark.parametrize("inside", [".", "benchmarks", "src/opweld"])
def test_a_clone_is_found_around_the_working_folder(clone, monkeypatch, inside):
    monkeypatch.chdir(clone / inside)
    assert "From the clone" in opweld_bench("ragged")
    assert suites.absent(["calls", "ragged", "fields"]) == ["fields"]


@pytest.mark.parametrize("fault", ["another project", "no source", "another user"])
def test_other_folders_are_not_run(clone, monkeypatch, fault):
    monkeypatch.chdir(clone / "src")
    if fault == "another project":
        (clone / "pyproject.toml").write_text('[project]\nname = "opweld-extras"\ndependencies = ["opweld"]\n')
    elif fault == "no source":
        (clone / "src" / "opweld" / "__init__.py").unlink()
    else:
        monkeypatch.setattr(os, "getuid", lambda: clone.stat().st_uid + 1)
    assert suites.absent(["ragged"]) == ["ragged"]


def test_an_absent_suite_is_an_error_before_any_runs(installed, monkeypatch):
    monkeypatch.setattr(report, "run_suites", lambda *_: pytest.fail("a suite ran"))
    with pytest.raises(ow.Error, match=r"the suite ragged is in benchmarks/ of a clone.*run `opweld bench ragged`"):
        opweld_bench("calls", "ragged")
    assert "no suite 'harness'" in opweld_bench("harness")


def test_with_no_name_it_runs_what_it_finds_and_names_the_rest(installed, monkeypatch):
    ran = []
    monkeypatch.setattr(report, "run_suites", lambda names, _: ran.extend(names))
    assert f"Not run: the suites {', '.join(suites.IN_CLONE)} are in benchmarks/" in opweld_bench()
    assert ran == ["builds", "calls"]
    monkeypatch.chdir(CLONE)
    assert "Not run" not in opweld_bench()
    assert ran[2:] == list(suites.NAMES)
