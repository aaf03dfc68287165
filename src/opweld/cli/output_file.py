"""Checks the file that a demo is to write, before the demo does its work."""

from __future__ import annotations

from pathlib import Path

from opweld.errors import Error
from opweld.packaging.destination import check_writable


def check_output(path: Path, *suffixes: str) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise Error(f"cannot write {path}: give the name of a file in a folder that exists")
    if suffixes and path.suffix.lower() not in suffixes:
        raise Error(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    check_writable(path.parent)
