"""The headers that the installed torch ships, and what each one includes. No `#if` is evaluated."""

from __future__ import annotations

import functools
import re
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
    """The header and every header of torch's that it includes, except the thousands under ATen/ops."""
    found, waiting = {name}, [name]
    for each in waiting:
        waiting += (fresh := includes(each) - found)
        found |= fresh
    return frozenset(found)


@functools.cache
def includes(name: str) -> frozenset[str]:
    return frozenset(re.findall(rf'include\s*[<"](?!ATen/ops/)({HEADER})', text(name)))
