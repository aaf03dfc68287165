"""The C++ standards of the installed torch. They are read from its files: importing its builder takes a second."""

from __future__ import annotations

import functools
import re
from pathlib import Path

import torch

from opweld.toolchain.flags import OLDEST_STANDARD


def usual() -> int:
    """The standard that torch builds extensions with by default."""
    return _year(torch.__file__, "utils/cpp_extension.py", rb"-std=c\+\+(\d\d)")


def oldest() -> int:
    """The oldest standard that torch's headers accept."""
    return _year(torch.__file__, "include/ATen/ATen.h", rb"__cplusplus < 20(\d\d)")


@functools.cache
def _year(package: str, name: str, pattern: bytes) -> int:
    path = Path(package).parent / name
    years = re.findall(pattern, path.read_bytes()) if path.is_file() else []
    return max([OLDEST_STANDARD, *map(int, years)])
