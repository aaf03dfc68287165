"""Records what a build read or looked for, so that a look-up can tell whether a fresh build would differ."""

from __future__ import annotations

import functools
import hashlib
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

_LARGEST_HASHED = 1 << 22

State = tuple[list[int] | None, str | None]
"""A stamp, or None where there is no file; and a digest, which decides when the stamp has changed."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def is_unchanged(path: str, stamp: list[int] | None, kept: str | None) -> bool:
    if stamp is None:
        return not os.access(path, os.F_OK)
    status = _status(path)
    return (status and _stamp(status)) == stamp or (kept is not None and digest(Path(path).read_bytes()) == kept)


def record(paths: Iterable[Path], started_ns: int) -> dict[str, State]:
    """The state of each path. Paths in a folder that does not exist are recorded as that one missing folder."""
    is_folder = functools.cache(os.path.isdir)
    states: dict[str, State] = {}
    for path in {str(path.absolute()) for path in paths}:
        if is_folder(folder := os.path.dirname(path)):
            if not is_folder(path):
                states[path] = _state(path, started_ns)
        else:
            while not is_folder(os.path.dirname(folder)):
                folder = os.path.dirname(folder)
            states[f"{folder}/"] = None, None
    return states


def _state(path: str, started_ns: int) -> State:
    if (status := _status(path)) is None:
        return None, None
    if not stat.S_ISREG(status.st_mode):
        return _stamp(status), None
    if started_ns <= status.st_ctime_ns <= time.time_ns():
        return [], None  # edited during the build, so the entry is used only this once
    if status.st_size > _LARGEST_HASHED or not os.access(path, os.R_OK):
        return _stamp(status), None
    # A file system's clock is coarse: a recent file could change again under the same stamp.
    settled = status.st_ctime_ns < started_ns - 2 * 10**9
    return _stamp(status) if settled else [], digest(Path(path).read_bytes())


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _stamp(status: os.stat_result) -> list[int]:
    """Includes the inode, as a link may be changed to another file with the same size and times."""
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
