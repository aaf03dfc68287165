"""The name of a package that opweld lays out."""

from __future__ import annotations

import keyword
import os
import re
import sys
from pathlib import Path

from opweld.errors import Error

_TAKEN = {*sys.stdlib_module_names, "aten", "numpy", "opweld", "prim", "pytest", "setuptools", "tests", "torch", "yaml"}


def package_named_after(folder: Path) -> str:
    """It has to suit `import`, pip and `torch.ops`."""
    name = os.path.basename(os.path.abspath(folder)).replace("-", "_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*(?<!_)", name) or keyword.iskeyword(name):
        raise Error(
            f"{name!r} cannot be a package's name: name the folder with letters, digits and '_', from a letter to a "
            "letter or digit"
        )
    if name in _TAKEN:
        raise Error(f"{name!r} is taken by Python, torch or opweld; give the folder another name")
    return name
