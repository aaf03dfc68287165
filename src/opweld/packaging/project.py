"""`opweld build`: setuptools lays a project out, its kernels are built there, and setuptools writes the wheel.

It changes the working folder and imports the project, so it should run in a process of its own.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import setuptools
from setuptools import errors

from opweld.errors import Error
from opweld.packaging import architectures, collect, destination, kernels, registry_project, settings
from opweld.packaging.command import PYTHON_TAG, BuildExtension
from opweld.packaging.warning import warn
from opweld.tuner import store

Kind = Literal["wheel", "sdist", "editable"]

_SHIPPED = ("cu", "cuh", "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tpp", "yaml", "yml")
_BACKEND = "build_backend.py"


def build(path: Path, output: Path | None, arch: Sequence[str], kind: Kind = "wheel") -> Path:
    """`path` is a project's folder or a YAML registry. Returns the file written."""
    path = path.resolve()
    if not path.exists():
        raise Error(f"{path} does not exist")
    output = (output or (path if path.is_dir() else path.parent) / "dist").resolve()
    destination.check_writable(output)
    before = Path.cwd()
    with tempfile.TemporaryDirectory(prefix="opweld-") as name, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "setup.py install is deprecated")  # bdist_wheel uses that command itself
        work = Path(name).resolve()
        if not any((path / file).is_file() for file in ("pyproject.toml", "setup.py")):
            path = registry_project.write(_registry_at(path), work / "project")
        os.chdir(path)
        try:
            _build(work, arch, kind)
        except (errors.BaseError, errors.CCompilerError, SystemExit) as error:
            raise Error(f"cannot build {path}: {error}") from None
        finally:
            os.chdir(before)
        (built,) = (file for file in (work / "dist").iterdir() if file.is_file())
        output.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(built, output / built.name))


def _registry_at(path: Path) -> Path:
    found = [file for file in (path.iterdir() if path.is_dir() else [path]) if file.suffix in (".yaml", ".yml")]
    if len(found) != 1:
        raise Error(
            f"{path} is neither a project (with a pyproject.toml or a setup.py) nor one YAML registry. "
            "`opweld new NAME` starts a project"
        )
    return found[0]


def _build(work: Path, arch: Sequence[str], kind: Kind) -> None:
    given = settings.read(Path.cwd())
    chosen = architectures.choose(arch, given.architectures)
    distribution = _distribution()
    distribution.package_data = dict(distribution.package_data or {})
    distribution.package_data[""] = [
        *distribution.package_data.get("", ()),
        *(f"**/*.{end}" for end in _SHIPPED),
        f"**/*{store.SUFFIX}",
    ]

    def command(name: str, **options: object) -> Any:
        distribution.get_option_dict(name).update({key: ("opweld", value) for key, value in options.items()})
        return distribution.get_command_obj(name)

    root, dist = work / "root", str(work / "dist")
    root.mkdir()
    if kind == "sdist":
        sdist = command("sdist", dist_dir=dist)
        copy = sdist.make_release_tree
        sdist.make_release_tree = lambda base, files: copy(
            base, files + ([_BACKEND] if os.path.isfile(_BACKEND) else [])
        )
        return distribution.run_command("sdist")
    if isinstance(extensions := command("build_ext"), BuildExtension):
        extensions._architectures = chosen
    if kind == "editable":
        command("editable_wheel", dist_dir=dist)
        return distribution.run_command("editable_wheel")

    command("egg_info", egg_base=str(work))
    command("build", build_base=str(work / "build"), build_lib=str(root))
    wheel = command("bdist_wheel", dist_dir=dist)
    distribution.run_command("build")
    count = kernels.write_bundles(root, collect.collect(root, given.modules), chosen)
    if count and not distribution.ext_modules:
        distribution.has_ext_modules = lambda: True
        wheel.py_limited_api = PYTHON_TAG
    elif not distribution.ext_modules:
        warn("the wheel has no built code: importing the project defined no kernel")
    distribution.run_command("bdist_wheel")


def _distribution() -> Any:
    from distutils.core import run_setup  # setuptools provides it

    try:
        if os.path.isfile("setup.py"):
            sys.path.insert(0, os.getcwd())
            return run_setup("setup.py", ["--quiet", "bdist_wheel"], stop_after="commandline")
        distribution = setuptools.Distribution({"script_name": "pyproject.toml", "script_args": []})
        distribution.parse_config_files()
    except (ValueError, RuntimeError) as error:
        raise Error(f"cannot build {Path.cwd()}: {error}") from None
    return distribution
