"""Finds aclnn's functions, in the libraries and the order that torch_npu uses."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from opweld.errors import ToolchainError

_VENDOR_LIBRARY = "op_api/lib/libcust_opapi.so"
# The operators; then what they depend on, for descriptors and for error messages.
_TOOLKIT_LIBRARIES = ("libopapi.so", "libnnopbase.so", "libascendcl.so")


@functools.cache
def find(*symbols: str) -> ctypes.CDLL:
    """The first library that has all of `symbols`. Only a success is remembered."""
    tried = []
    for candidate, is_vendors in _candidates():
        try:
            # Check the owner first, since opening a library runs its code.
            if is_vendors and (owner := os.stat(candidate).st_uid) not in (0, os.getuid()):
                tried.append(f"{candidate}: skipped, since it belongs to another user ({owner})")
                continue
            library = ctypes.CDLL(candidate)
        except OSError as error:
            tried.append(f"{candidate}: {error.strerror or str(error).removeprefix(f'{candidate}: ')}")
            continue
        missing = [symbol for symbol in symbols if not hasattr(library, symbol)]
        if not missing:
            return library
        tried.append(f"{candidate}: has no {missing[0]}")
    raise ToolchainError(
        f"cannot find {symbols[0]}. Source CANN's set_env.sh, and for a custom operator put its package's "
        "vendor folder in ASCEND_CUSTOM_OPP_PATH. Looked in:\n  " + "\n  ".join(tried)
    )


def _candidates() -> Iterator[tuple[str, bool]]:
    """Each library, and whether it is a vendor's. A bare name is left to the loader's own search."""
    for folder in filter(None, os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(":")):
        yield str(Path(folder, _VENDOR_LIBRARY)), True
    if packages := os.environ.get("ASCEND_OPP_PATH"):
        for vendor in _vendors(Path(packages, "vendors", "config.ini")):
            yield str(Path(packages, "vendors", vendor, _VENDOR_LIBRARY)), True
    if home := os.environ.get("ASCEND_HOME_PATH"):
        for pattern in ("libopapi_*.so", *_TOOLKIT_LIBRARIES):
            yield from ((str(path), False) for path in sorted(Path(home, "lib64").glob(pattern)))
    yield from ((name, False) for name in _TOOLKIT_LIBRARIES)


def _vendors(config: Path) -> list[str]:
    try:
        lines = config.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError:
        return []
    for key, _, names in (line.partition("=") for line in lines):
        if key.strip() == "load_priority":
            return [name.strip() for name in names.split(",") if name.strip()]
    return []
