"""Warns of CUDA files that a setup.py puts in no extension."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import setuptools

from opweld.packaging.warning import warn

_SKIPPED_FOLDERS = (
    r"(?i)\..*|.*\.opweld|build|dist|docs?|tests?|examples?|samples?|bench.*|third.?party|3rdparty|extern.*"
)
_SWITCH = r"""["'](?!(?:TORCH_)?CUDA_|FORCE_CUDA|WITH_CUDA)([A-Z]+_[A-Z_]*CUDA[A-Z_]*|--\w*cuda\w*)["']"""
_SHOWN = 5


def report(project: Path, extensions: Iterable[setuptools.Extension]) -> None:
    used = {Path(source).resolve() for each in extensions for source in each.sources}
    if not (files := dropped(project.resolve(), used)):
        return
    shown = ", ".join(str(path.relative_to(project.resolve())) for path in files[:_SHOWN])
    more = f" and {len(files) - _SHOWN} more" if len(files) > _SHOWN else ""
    script = project / "setup.py"
    switches = dict.fromkeys(re.findall(_SWITCH, script.read_text(errors="replace") if script.is_file() else ""))
    known = f"; it mentions {', '.join(switches)}" if switches else ""
    has_some = any(path.suffix == ".cu" for path in used)
    warn(
        f"setup.py puts {'these CUDA files' if has_some else 'the CUDA files of the project'} in no extension: "
        f"{shown}{more}. If they are to be built now, see which option or variable it wants for that{known}"
    )


def dropped(project: Path, used: set[Path]) -> list[Path]:
    """The .cu files that are neither built nor included. If some are built, only their folders are searched."""
    files = list(_sources(project))
    left = [path for path in files if path.suffix == ".cu" and path.resolve() not in used]
    if folders := {path.parent for path in used if path.suffix == ".cu"}:
        left = [path for path in left if path.parent in folders]
    texts = (path.read_bytes() for path in files if left and path.is_file())
    included = {os.fsdecode(name) for text in texts for name in re.findall(rb'include\s*["<](?:.*/)?(.+\.cu)\b', text)}
    return sorted(path for path in left if path.name not in included)


def _sources(project: Path) -> Iterator[Path]:
    """The project's C++ and CUDA files, without those of nested projects and virtual environments."""
    for folder, folders, files in os.walk(project):
        folders[:] = [
            name
            for name in folders
            if not re.fullmatch(_SKIPPED_FOLDERS, name)
            and not any(os.path.exists(os.path.join(folder, name, sign)) for sign in ("setup.py", "pyvenv.cfg"))
        ]
        yield from (Path(folder, name) for name in files if re.search(r"\.(cuh?|h|hpp|cpp|cc|inl)$", name))
