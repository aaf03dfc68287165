"""`opweld new`: a small project with one op, from the files in template/."""

from __future__ import annotations

from pathlib import Path
from string import Template

import opweld as ow
from opweld.packaging.names import package_named_after

_TEMPLATE = Path(__file__).with_name("template")
_PLACES = {
    "pyproject.toml.in": "pyproject.toml",
    "build_backend.py.in": "build_backend.py",
    "README.md.in": "README.md",
    "init.py.in": "${name}/__init__.py",
    "kernels.cu.in": "${name}/kernels.cu",
    "test.py.in": "tests/test_${name}.py",
}


def create(folder: Path) -> list[Path]:
    """The folder's name is the package's and the ops' namespace."""
    name = package_named_after(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ow.Error(f"{folder} already exists; choose another name, or an empty folder")
    written = []
    for source, place in _PLACES.items():
        path = folder / Template(place).substitute(name=name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template((_TEMPLATE / source).read_text()).substitute(name=name))
        written.append(path)
    return written
