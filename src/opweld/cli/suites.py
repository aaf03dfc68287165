"""Finds the benchmark suites. Two are installed with opweld, and the others are in benchmarks/ of a clone."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import opweld as ow

INSTALLED = ("builds", "calls")
IN_CLONE = (
    "backbone",
    "barriers",
    "boxes",
    "deploy",
    "detector",
    "extensions",
    "fields",
    "forms",
    "graphs",
    "grouping",
    "jittor",
    "nearest",
    "neighbours",
    "ragged",
    "sampling",
    "surfaces",
    "tuning",
)
NAMES = tuple(sorted(INSTALLED + IN_CLONE))

_PACKAGE = "_opweld_benchmarks"  # `benchmarks` may be another project's


def absent(names: Sequence[str]) -> list[str]:
    """The suites among `names` that need a clone which was not found."""
    folder = _folder()
    return [name for name in names if name in IN_CLONE and not (folder and (folder / f"{name}.py").is_file())]


def advice(names: Sequence[str]) -> str:
    """Where absent suites are, and how to run them."""
    subject = f"the suite {names[0]} is" if len(names) == 1 else f"the suites {', '.join(names)} are"
    return (
        f"{subject} in benchmarks/ of a clone of opweld, not in the installed package. "
        f"Clone opweld's repository, and in its folder run `opweld bench {' '.join(names)}`"
    )


def load(name: str) -> ModuleType:
    """The suite must not be `absent`."""
    if name in INSTALLED:
        return importlib.import_module(f"opweld.cli.bench.{name}")
    if _PACKAGE not in sys.modules:
        spec = importlib.util.spec_from_file_location(_PACKAGE, f"{_folder()}/__init__.py")
        assert spec
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_PACKAGE}.{name}")


def _folder() -> Path | None:
    """benchmarks/ in the clone that opweld is imported from, or else in one around the working folder."""
    here = Path.cwd()
    for root in (Path(ow.__file__).resolve().parent.parent.parent, here):
        if _is_clone(root):
            return root / "benchmarks"
    # Its code is run, and anybody can write into a parent such as /tmp.
    above = (root / "benchmarks" for root in here.parents if _is_clone(root))
    return next((folder for folder in above if folder.lstat().st_uid == os.getuid()), None)


def _is_clone(root: Path) -> bool:
    try:
        is_named = re.search(rb'^name = "opweld"\s*$', (root / "pyproject.toml").read_bytes(), re.MULTILINE)
        return bool(is_named) and all((root / part / "__init__.py").is_file() for part in ("src/opweld", "benchmarks"))
    except OSError:
        return False
