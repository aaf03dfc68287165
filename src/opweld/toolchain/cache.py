"""The build cache: key, look up, build aside, rename.

An entry is a folder named after its key, with the built files and a manifest. The manifest holds the
recipe in readable form, a digest of each file, and the state of everything else the build read.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opweld.errors import ToolchainError
from opweld.toolchain import cache_folder

_MANIFEST = "manifest.json"
_OURS = r"[0-9a-f]{32}(\.lock|\.log|\..+\.tmp)?"
_LARGEST_HASHED = 1 << 22
# How long to wait for another process's build of the same entry, before doing it too.
_PATIENCE_S = 120
# No build lasts this long, so a temporary folder or a lock that is older is a killed process's.
_LEFTOVER_S = 24 * 3600
_DAMAGE = (OSError, ValueError, LookupError, TypeError, RecursionError)


class Built(NamedTuple):
    """What a build reports, beside the files that it wrote."""

    read: Iterable[Path]
    """Every file that the result depends on and the recipe does not hold: headers, the compiler."""
    facts: Mapping[str, Any] = {}
    """Kept with the entry, as JSON."""
    search_path: Sequence[Path] = ()
    """The user's include folders, where a new header could come to hide one that was read."""


class Entry(NamedTuple):
    folder: Path
    label: str
    facts: Mapping[str, Any]
    digests: Mapping[str, str]
    """Of each built file, by name."""
    read: Iterable[str]
    """The paths that it depends on."""


def cached(label: str, recipe: Mapping[str, object], build: Callable[[Path], Built]) -> Entry:
    """The entry for `recipe`. If there is no sound one, `build` makes it in the empty folder it is given."""
    key = _digest(json.dumps(recipe, sort_keys=True).encode())
    for root in cache_folder.folders():
        if cache_folder.is_private(root) and (entry := _look_up(root / key)):
            return entry
    root = cache_folder.writable_folder()
    try:
        _sweep(root)
        with _lock(root / f"{key}.lock"):
            return _look_up(root / key) or _build(root / key, label, recipe, build)
    except OSError as error:
        raise ToolchainError(
            f"cannot build {label} in the cache folder {root}: {error}. "
            "Free some space (`opweld cache clear`), or set OPWELD_CACHE_DIR to another folder"
        ) from error


def name_by_content(library: Path) -> str:
    """Renames a built library. The loader knows one by its path, so one that was built again needs another."""
    return library.rename(library.with_name(f"{_digest(library.read_bytes())[:16]}.so")).name


def keep_log(text: str) -> Path | None:
    """Stores a failed build's whole output, if there is room."""
    with contextlib.suppress(OSError, ToolchainError):
        data = text.encode(errors="replace")
        path = cache_folder.writable_folder() / f"{_digest(data)}.log"
        path.write_bytes(data)
        return path
    return None


def entries() -> list[Entry]:
    """Every entry whose manifest can be read, stale ones included."""
    found = []
    for path in _contents():
        with contextlib.suppress(*_DAMAGE):
            found.append(_entry(path, _read_manifest(path)))
    return found


def clear() -> None:
    """Removes what the cache wrote, and nothing else that lies in its folder."""
    for path in _contents():
        try:
            _remove(path)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise ToolchainError(f"cannot remove {path}: {error.strerror}") from None


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _sweep(root: Path) -> None:
    """Removes old logs, and what killed processes left: all that is named after a key and is not an entry."""
    for name in os.listdir(root):
        if "." in name and re.fullmatch(_OURS, name):
            with contextlib.suppress(OSError):
                if (root / name).stat().st_mtime < time.time() - _LEFTOVER_S:
                    _remove(root / name)


def _contents() -> list[Path]:
    roots = filter(cache_folder.is_private, cache_folder.folders())
    return sorted(path for root in roots for path in root.iterdir() if re.fullmatch(_OURS, path.name))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _read_manifest(folder: Path) -> dict[str, Any]:
    sealed = json.loads((folder / _MANIFEST).read_bytes())
    if sealed["digest"] != _digest(json.dumps(sealed["entry"]).encode()):
        raise ValueError("the manifest is damaged")
    return sealed["entry"]


def _entry(folder: Path, manifest: Mapping[str, Any]) -> Entry:
    return Entry(folder, manifest["label"], manifest["facts"], manifest["files"], manifest["read"])


def _look_up(folder: Path) -> Entry | None:
    with contextlib.suppress(*_DAMAGE):
        manifest = _read_manifest(folder)
        whole = all(_digest((folder / name).read_bytes()) == kept for name, kept in manifest["files"].items())
        if whole and all(_is_unchanged(path, *state) for path, state in manifest["read"].items()):
            return _entry(folder, manifest)
    return None


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _is_unchanged(path: str, stamp: list[int] | None, digest: str | None) -> bool:
    return _stamp(path) == stamp or (digest is not None and _digest(Path(path).read_bytes()) == digest)


def _states(built: Built, started_ns: int) -> dict[str, tuple[list[int] | None, str | None]]:
    read = {path.absolute() for path in built.read}
    names = {p.relative_to(top) for p in read for top in built.search_path if p.is_relative_to(top)}
    states: dict[str, tuple[list[int] | None, str | None]] = {}
    for path in read | {top / name for top in built.search_path for name in names}:
        stamp = _stamp(str(path))
        if stamp is None or stamp[0] > _LARGEST_HASHED or not path.is_file():
            states[str(path)] = stamp, None
        elif started_ns <= stamp[2] <= time.time_ns():
            states[str(path)] = [], None  # edited during the build: the entry serves this once
        else:
            # A file system's clock is coarse: a recent file could change again under the same stamp.
            settled = stamp[2] < started_ns - 2 * 10**9
            states[str(path)] = stamp if settled else [], _digest(path.read_bytes())
    return states


def _build(folder: Path, label: str, recipe: Mapping[str, object], build: Callable[[Path], Built]) -> Entry:
    with tempfile.TemporaryDirectory(".tmp", f"{folder.name}.", folder.parent, ignore_cleanup_errors=True) as work:
        aside = Path(work) / "new"
        aside.mkdir(mode=0o700)
        started_ns = time.time_ns()
        built = build(aside)
        manifest = {
            "label": label,
            "recipe": recipe,
            "facts": built.facts,
            "files": {path.name: _digest(path.read_bytes()) for path in aside.iterdir() if path.is_file()},
            "read": _states(built, started_ns),
        }
        sealed = {"digest": _digest(json.dumps(manifest).encode()), "entry": manifest}
        (aside / _MANIFEST).write_text(json.dumps(sealed))
        for path in aside.iterdir():
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        if entry := _look_up(folder):  # another process built it meanwhile, and may be loading it
            return entry
        with contextlib.suppress(FileNotFoundError):
            folder.rename(Path(work) / "old")
        try:
            aside.rename(folder)
        except OSError:
            if entry := _look_up(folder):
                return entry
            raise
    return _entry(folder, json.loads(json.dumps(manifest)))


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


@contextlib.contextmanager
def _lock(path: Path) -> Iterator[None]:
    """Only saves duplicate work, so where it cannot be had the build goes on without it."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file = stack.enter_context(path.open("ab"))
            deadline = time.monotonic() + _PATIENCE_S
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(0.01)
                else:
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing is not enough after a fork
                    stack.callback(_discard, path)  # those who wait keep the file, and later ones find the entry
                    break
        yield
