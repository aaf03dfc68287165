"""The cache's folder and its size limit. Its contents are executed, so only this user may write to it."""

from __future__ import annotations

import os
import re
import stat
import tempfile
import warnings
from pathlib import Path

from opweld.errors import ToolchainError

MANIFEST = "manifest.json"
TOTAL = "total-size"
TUNED = "-tuned"
OURS = rf"[0-9a-f]{{32}}({TUNED}|\.lock|\.log|\..+\.tmp)?|{TOTAL}"
"""The names that the cache gives to what it writes into its folder."""

_DEFAULT_LIMIT = 5 * 10**9


def size_limit() -> int:
    """In bytes."""
    if not (given := os.environ.get("OPWELD_CACHE_SIZE", "").strip()):
        return _DEFAULT_LIMIT
    if match := re.fullmatch(r"(\d{1,20}(?:\.\d{1,20})?) *(?:([KMGT])(I?))?B?", given.upper(), re.ASCII):
        unit = (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " ")
        if limit := round(float(match[1]) * unit):
            return limit
    raise ToolchainError(f"OPWELD_CACHE_SIZE is a size above zero, such as 500M or 10G; got {given[:60]!r}")


def preferred_folder() -> Path:
    if chosen := os.environ.get("OPWELD_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "opweld").absolute()


def folders() -> list[Path]:
    """Where entries are looked for, in order: the preferred folder, then a temporary one."""
    return [preferred_folder(), Path(os.environ.get("TMPDIR") or "/tmp") / f"opweld-cache-{os.getuid()}"]


def is_private(folder: Path) -> bool:
    """Whether it exists, and nobody but this user (or root) can write to it."""
    try:
        status, link = folder.stat(), folder.lstat()
    except OSError:
        return False
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and {status.st_uid, link.st_uid} <= {os.getuid(), 0} and not shared


def writable_folder() -> Path:
    """The first of `folders()` that can be made and written; warns if it is not the preferred one."""
    refusals: list[str] = []
    for folder in folders():
        if refusal := _refusal(folder):
            refusals.append(f"{folder}: {refusal}")
            continue
        if refusals:
            message = f"opweld cannot use the cache folder {refusals[0]}. It uses {folder} instead"
            warnings.warn(f"{message}; set OPWELD_CACHE_DIR to choose", RuntimeWarning, stacklevel=1)
        return folder
    raise ToolchainError(
        f"no usable cache folder ({'; '.join(refusals)}). Set OPWELD_CACHE_DIR to a folder that only you can write"
    )


def _refusal(folder: Path) -> str | None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid == os.getuid() and not is_private(folder):
            if folder.stat().st_mode & stat.S_ISVTX or any(folder.iterdir()):
                return "other users can write to it (chmod go-w mends that)"
            folder.chmod(0o700)  # empty, and made under a generous umask
        if not is_private(folder):
            return "it belongs to another user"
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return "it is mounted noexec"
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(bytes(1 << 16))
    except OSError as error:
        return error.strerror or str(error)
    return None
