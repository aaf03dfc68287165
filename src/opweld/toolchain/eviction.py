"""Keeps the cache within its size limit, by removing what was least recently used.

A look-up sets the time of the entry's manifest, and has a shared lock on it for as long as the entry is in use.
Counting a large cache is slow, so it has a running total, and is counted only when that passes the limit.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from opweld.toolchain.cache_folder import MANIFEST, OURS, TOTAL, size_limit

_DAY_S = 24 * 3600
# The total drifts: entries are replaced or removed by hand, and two builds may add to it at once.
_TOTAL_LASTS_S = 7 * _DAY_S
# So few entries are counted as quickly as a total is kept.
_FEW = 8


class _Candidate(NamedTuple):
    used: float
    size: int
    path: str


def make_room(added: Path) -> None:
    """Call it after putting an entry or a log into the cache. It never fails a build."""
    root, limit = added.parent, size_limit()
    with contextlib.suppress(OSError, ValueError):
        total, counted = map(int, (root / TOTAL).read_text().split())
        total += _item(str(added)).size
        if total <= limit and 0 <= time.time() - counted < _TOTAL_LASTS_S:
            _write_total(root, total, counted)
            return
    with contextlib.suppress(OSError):
        _trim(root, limit, str(added))


def remove(path: Path) -> None:
    """An entry goes in one step, so that nobody finds half of it or builds into what is left."""
    if not path.is_dir() or path.is_symlink():
        path.unlink()
        return
    aside = path.rename(path.with_name(f"{path.name[:32]}.{os.urandom(8).hex()}.tmp"))
    shutil.rmtree(aside, ignore_errors=True)


def _trim(root: Path, limit: int, spared: str) -> None:
    items = _count(root)
    total, is_large = sum(item.size for item in items), len(items) > _FEW
    # Going further than needed puts the next count off.
    goal = limit * 0.9 if is_large and total > limit else limit
    for item in sorted(items):
        if total > goal and item.path != spared and _evict(item):
            total -= item.size
    if is_large:
        _write_total(root, total, int(time.time()))
    else:
        (root / TOTAL).unlink(missing_ok=True)


def _count(root: Path) -> list[_Candidate]:
    """Entries and logs. What is not an entry is removed once a day old: no build lasts so long."""
    items = []
    for name in filter(re.compile(OURS).fullmatch, os.listdir(root)):
        with contextlib.suppress(OSError):
            item = _item(f"{root}/{name}")
            if "." in name and item.used < time.time() - _DAY_S:
                remove(root / name)
            elif not name.endswith((".tmp", ".lock", TOTAL)):
                items.append(item)
    return items


def _item(path: str) -> _Candidate:
    try:
        with os.scandir(path) as listing:
            files = {file.name: file.stat() for file in listing}
    except NotADirectoryError:
        files = {"": os.stat(path)}
    used = files.get(MANIFEST) or os.stat(path)
    return _Candidate(used.st_mtime, sum(status.st_size for status in files.values()), path)


def _evict(item: _Candidate) -> bool:
    """Whether it is gone. It stays if it is in use."""
    try:
        with contextlib.ExitStack() as stack:
            counted = os.open(item.path, os.O_RDONLY)
            stack.callback(os.close, counted)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                manifest = os.open(MANIFEST, os.O_RDWR, dir_fd=counted)
                stack.callback(os.close, manifest)
                if _is_in_use(manifest, item.used):
                    return False
            if not os.path.samestat(os.fstat(counted), os.stat(item.path)):  # evicted and built again meanwhile
                return False
            remove(Path(item.path))
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _is_in_use(manifest: int, used: float) -> bool:
    try:
        fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:  # a file system with no locks
        return os.fstat(manifest).st_mtime > time.time() - 3600
    return os.fstat(manifest).st_mtime != used


def _write_total(root: Path, total: int, counted: int) -> None:
    """In place and at one width, so that a reader never finds it empty."""
    with open(os.open(root / TOTAL, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(f"{total:20} {counted:20}\n")
        file.truncate()
