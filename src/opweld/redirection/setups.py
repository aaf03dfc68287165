"""Adapts a setup.py that was written for torch, so that opweld builds its extensions."""

from __future__ import annotations

import fnmatch
import os
import sys
from pathlib import Path
from typing import Any

import torch

from opweld.frontends.extension.sources import is_cuda
from opweld.packaging import unused
from opweld.packaging.command import BuildExtension, TorchExtension
from opweld.packaging.warning import CHANNEL, past_pip, warn
from opweld.redirection import termination
from opweld.redirection.settings import Settings

_BUILDING = {"build", "build_ext", "bdist_wheel", "editable_wheel", "install"}
_SKIPPED = Path(__file__).with_name("skipped_module.py.in")
_REPLACED = Path(__file__).with_name("replaced_module.py.in")


def prepare(distribution: Any) -> None:
    """Called before the distribution runs its commands."""
    if "develop" in distribution.commands:  # it starts pip, whose isolated build would not be redirected
        os.environ.setdefault("PIP_NO_BUILD_ISOLATION", "false")  # for pip, "false" turns the isolation off
    if _BUILDING.isdisjoint(distribution.commands):
        return
    if CHANNEL in os.environ:
        termination.exit_with_parent()
    extensions = _adopt(distribution)
    _forbid_download(distribution)
    with past_pip():
        unused.report(Path.cwd(), distribution.ext_modules or ())
        _skip(extensions, Settings.inherited().skip)


def _adopt(distribution: Any) -> list[TorchExtension]:
    """Converts plain `Extension`s that use torch, and the build command. Returns the extensions for opweld."""
    torch_folder = Path(torch.__file__).resolve().parent
    command = distribution.get_command_class("build_ext")
    for each in distribution.ext_modules or ():
        uses_torch = any(Path(folder).resolve().is_relative_to(torch_folder) for folder in each.include_dirs)
        has_cuda = issubclass(command, BuildExtension) and any(is_cuda(Path(path)) for path in each.sources)
        if (uses_torch or has_cuda) and not isinstance(each, TorchExtension):
            each.__class__ = type(type(each).__name__, (TorchExtension, type(each)), {})
    ours = [each for each in distribution.ext_modules or () if isinstance(each, TorchExtension)]
    if ours and not issubclass(command, BuildExtension):
        bases = (BuildExtension,) if issubclass(BuildExtension, command) else (command, BuildExtension)
        distribution.cmdclass["build_ext"] = type("build_ext", bases, {})
    return ours


def _forbid_download(distribution: Any) -> None:
    """Removes a `bdist_wheel` command that downloads a prebuilt GPU wheel instead of building."""
    code = getattr(getattr(distribution.cmdclass.get("bdist_wheel"), "run", None), "__code__", None)
    if code and not {"urlretrieve", "urlopen"}.isdisjoint(code.co_names):
        del distribution.cmdclass["bdist_wheel"]


def _skip(extensions: list[TorchExtension], patterns: tuple[str, ...]) -> None:
    from opweld.compat import _aliases

    def matches(each: TorchExtension, pattern: str) -> bool:
        return fnmatch.fnmatchcase(each.name, pattern) or fnmatch.fnmatchcase(each.name, f"*.{pattern}")

    for pattern in patterns:
        if extensions and not any(matches(each, pattern) for each in extensions):
            warn(f"--skip {pattern} names none of {', '.join(each.name for each in extensions)}")
    for each in extensions:
        drop_in = _aliases.stand_in(each.name, python_layer=False)
        if any(matches(each, pattern) for pattern in patterns):
            each.substitute = _REPLACED.read_text().format(drop_in) if drop_in else _SKIPPED.read_text()
            outcome = f"{drop_in} takes its place" if drop_in else "it can be imported, and a call is an error"
            print(f"opweld: skipping {each.name}: {outcome}", file=sys.stderr)
        elif drop_in:
            print(f"opweld: `--skip {each.name.rpartition('.')[2]}` would use {drop_in} instead", file=sys.stderr)
