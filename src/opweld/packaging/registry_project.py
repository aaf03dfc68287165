"""A project around a bare YAML registry, named after the registry's folder."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from string import Template

from opweld.errors import Error
from opweld.frontends.extension.sources import Extension
from opweld.frontends.registry.load import load_registry
from opweld.packaging.names import package_named_after

_INIT = Path(__file__).with_name("registry_init.py.in")


def write(registry: Path, project: Path) -> Path:
    name = package_named_after(registry.parent)
    files = _files(registry)
    top = Path(os.path.commonpath([file.parent for file in files]))
    for file in files:
        copy = project / name / file.relative_to(top)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    init = Template(_INIT.read_text()).substitute(registry=ascii(str(registry.relative_to(top))))
    (project / name / "__init__.py").write_text(init)
    (project / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "0.1.0"\n'
        f'[tool.setuptools]\npackages = ["{name}"]\npackage-data = {{ "*" = ["**/*"] }}\n'
    )
    return project


def _files(registry: Path) -> set[Path]:
    """The registry, its sources, and the headers that they reach by relative paths."""
    files = {registry}
    for kernel in load_registry(registry, strict=True)._kernels:
        program = kernel.program
        sources = [Path(source.name) for source in (program.cuda, program.cpu) if source]
        # What was written as a relative path still begins with the registry's folder, even with `..` in it.
        for source in sources:
            if not source.is_relative_to(registry.parent):
                raise Error(f"a wheel cannot hold {source}: give its path relative to {registry}")
        folders = [folder for folder in program.options.include_dirs if folder.is_relative_to(registry.parent)]
        texts = Extension("registry", tuple(sources), include_dirs=tuple(folders)).texts
        files |= {Path(os.path.normpath(file)) for file in texts}
    return files
