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
    """The name must be valid for `import`, pip and `torch.ops`."""
    name = os.path.basename(os.path.abspath(folder)).replace("-", "_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*(?<!_)", name) or keyword.iskeyword(name):
        raise Error(
            f"{name!r} cannot be a package's name: use only letters, digits, '_' and '-' in the folder's name, start "
            "with a letter, and end with a letter or digit"
        )
    if name in _TAKEN:
        raise Error(f"{name!r} is taken by Python, torch or opweld; give the folder another name")
    return name
