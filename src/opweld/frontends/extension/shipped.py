"""The headers that the installed torch ships, and what each one includes. No `#if` is evaluated."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from pathlib import Path

import torch

HEADER = r"(?:(?:torch|ATen|c10|caffe2|pybind11|THC?)/[\w/.+-]+\.(?:h|cuh|hpp)|Python\.h)"

_INCLUDE = Path(torch.__file__).parent / "include"
FOLDERS = (_INCLUDE, _INCLUDE / "torch/csrc/api/include")


def find(name: str) -> Path | None:
    return next((folder / name for folder in FOLDERS if (folder / name).is_file()), None)


def text(name: str) -> str:
    path = find(name)
    return path.read_text(errors="replace") if path else ""


@functools.cache
def reach(name: str) -> frozenset[str]:
    """The header and all of torch's that it includes, but for the thousands that declare one operation each."""
    found, waiting = {name}, [name]
    for each in waiting:
        waiting += (fresh := _includes(each) - found)
        found |= fresh
    return frozenset(found)


def own_names(headers: Iterable[str]) -> set[str]:
    """The macros of `headers`, and those of their words that are too rare to be in torch/extension.h."""
    usual = reach("torch/extension.h")
    reached = set[str]().union(*map(reach, headers))
    macros = {macro for name in reached for macro in re.findall(r"#\s*define\s+(\w+)", text(name))}
    rare = _words(reached - usual)
    return macros | (rare - _words(usual) if rare else rare)


def _words(headers: Iterable[str]) -> set[str]:
    return {word for name in headers for word in re.findall(r"\w+", text(name))}


@functools.cache
def _includes(name: str) -> frozenset[str]:
    return frozenset(re.findall(rf'include\s*[<"](?!ATen/ops/)({HEADER})', text(name)))
