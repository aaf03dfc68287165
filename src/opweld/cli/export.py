"""`opweld export`: the ops of a saved program, as a shared library."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import re
import sys
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import opweld as ow


def run(file: Path, output: Path, arch: Sequence[str], modules: Sequence[str], examples: Path | None) -> Path:
    if output.exists() and output.samefile(file):
        raise ow.Error(f"the library would overwrite {file}; name another with --output")
    _check_kind(file)
    sys.path.insert(0, os.getcwd())
    for name in ("opweld.ops", "opweld.compat", *modules):
        _import(name)
    program, inputs = _load(file), examples and _load_examples(examples)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"opweld: warning: {message}", file=sys.stderr)
        return ow.export_library(program, output, inputs, arch=arch)


def _check_kind(file: Path) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise ow.Error(f"{file} is not a file from torch.export.save, or is damaged") from None
    has_program = any(re.search(r"(^|/)models/.*\.json$", name) for name in names)
    if not has_program and any(name.endswith("/data.pkl") for name in names):
        raise ow.Error(
            f"{file} is from torch.save or torch.jit.save. Export the model with torch.export.export, and save that "
            "with torch.export.save"
        )
    if not has_program and any("/aotinductor/" in name for name in names):
        raise ow.Error(
            f"{file} is an AOTInductor package, which does not hold its ops' shapes. Save the program that it was "
            "compiled from with torch.export.save, and export that"
        )


def _import(name: str) -> None:
    module = name
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise ow.Error(f"cannot import {name}: there is no such file")
        sys.path.insert(0, str(Path(name).absolute().parent))
        module = Path(name).stem
    try:
        importlib.import_module(module)
    except Exception as error:
        raise ow.Error(f"importing {name} failed: {type(error).__name__}: {error}") from None


def _load(file: Path) -> torch.export.ExportedProgram:
    with _logged_errors() as logged:
        try:
            return torch.export.load(file)
        except Exception as error:
            cause: BaseException = next(iter(logged), error)
    while cause.__cause__ and not _op_named(cause):
        cause = cause.__cause__
    if op := _op_named(cause):
        raise ow.Error(f"{file} calls {op}, which is not defined. Name the module that defines it with --import")
    raise ow.Error(f"torch.export.load cannot read {file}: {str(cause).strip().partition(chr(10))[0]}")


def _op_named(error: BaseException) -> str | None:
    found = re.search(r"torch\.ops\.(\w+)\.(\w+)", str(error)) if "resolve" in str(error) else None
    return found and f"{found[1]}::{found[2]}"


@contextlib.contextmanager
def _logged_errors() -> Iterator[list[BaseException]]:
    """Collects the errors that torch logs. They say why a file did not load, and the one that it raises does not."""
    errors: list[BaseException] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            errors.append(record.exc_info[1])
        return False

    logger = logging.getLogger("torch.export")
    logger.addFilter(keep)
    try:
        yield errors
    finally:
        logger.removeFilter(keep)


def _load_examples(file: Path) -> Any:
    try:
        return torch.load(file, weights_only=True)
    except Exception:
        raise ow.Error(f"{file} is not a list of tuples of tensors from torch.save") from None
