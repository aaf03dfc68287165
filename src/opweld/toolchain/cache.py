"""The build cache: key, look up, build aside, rename.

An entry is a folder named after its key, with the built files and a manifest. The manifest holds the
recipe in readable form, a digest of each file, and the state of everything else the build read.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from opweld.errors import Error, ToolchainError
from opweld.toolchain import build_log, cache_folder, file_states
from opweld.toolchain.cache_folder import MANIFEST
from opweld.toolchain.file_states import digest

# How long to wait for another process's build of the same entry, before doing it too.
_LOCK_TIMEOUT_S = 120
_RETRIES = 3
_RENAME_ATTEMPTS = 20
_DAMAGE = (OSError, ValueError, LookupError, TypeError, RecursionError)

_Result = TypeVar("_Result")


class Built(NamedTuple):
    """What a build reports, beside the files that it wrote."""

    read: Iterable[Path]
    """Every file outside the recipe that the result depends on: headers, the compiler, and the paths where a file
    was looked for and not found."""
    facts: Mapping[str, Any] = {}
    """Kept with the entry, as JSON."""
    search_path: Sequence[Path] = ()
    """The user's include folders, if `read` does not list the paths that were tried in them."""
    warnings: Sequence[str] = ()
    """Issued each time that the entry is used."""


class _Hold:
    """An entry's open manifest. While it lives, the entry is not evicted."""

    def __init__(self, folder: Path) -> None:
        self.file = open(folder / MANIFEST, "rb", buffering=0)  # noqa: SIM115
        try:
            fcntl.flock(self.file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:  # it is being evicted
            raise
        except OSError:  # a file system with no locks, where the time of use protects it
            pass

    def mark_used(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.file.fileno(), ns=(now := time.time_ns(), now))

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()


class CacheEntry(NamedTuple):
    folder: Path
    label: str
    facts: Mapping[str, Any]
    digests: Mapping[str, str]
    """The digest of each built file, by name."""
    read: Iterable[str]
    """The paths that it depends on."""
    warnings: Sequence[str] = ()
    hold: _Hold | None = None
    """Prevents eviction, and holds a file open. Keep the entry only for as long as its files are needed."""


def cached(
    label: str, recipe: Mapping[str, object], build: Callable[[Path], Built], locate: Callable[[str], str] = str
) -> CacheEntry:
    """The entry for `recipe`. If there is no valid one, `build` makes it in the empty folder it is given.

    `locate` puts the user's own file and line into the entry's warnings.
    """
    cache_folder.size_limit()  # a bad setting shows at once
    entry = _reused(label, find(recipe)) or _add(label, recipe, build)
    for message in entry.warnings:
        warnings.warn(locate(message), stacklevel=1)
    return entry


def find(recipe: Mapping[str, object]) -> CacheEntry | None:
    key = _key(recipe)
    for root in cache_folder.folders():
        if cache_folder.is_private(root) and (entry := _look_up(root / key)):
            return entry
    return None


def use(entry: CacheEntry, action: Callable[[CacheEntry], _Result], again: Callable[[], CacheEntry]) -> _Result:
    """`action(entry)`. If the entry is cleared or replaced meanwhile, `again` gives another."""
    for _ in range(_RETRIES):
        try:
            return action(entry)
        except (OSError, Error):
            if not is_lost(entry):
                raise
        entry = again()
    return action(entry)


def is_lost(entry: CacheEntry) -> bool:
    """Whether the entry's folder has been removed, or replaced by another build."""
    with contextlib.suppress(OSError):
        if entry.hold:
            return not os.path.samestat(os.fstat(entry.hold.file.fileno()), os.stat(entry.folder / MANIFEST))
    return True


def _reused(label: str, entry: CacheEntry | None) -> CacheEntry | None:
    if entry:
        build_log.say(f"{label} is in the cache: {entry.folder}")
    return entry


def _add(label: str, recipe: Mapping[str, object], build: Callable[[Path], Built]) -> CacheEntry:
    key = _key(recipe)
    root = cache_folder.writable_folder()
    try:
        with lock(root / f"{key}.lock"):
            if entry := _reused(label, _look_up(root / key)):
                return entry
            with build_log.building(label, root / key):
                return _build(root / key, label, recipe, build)
    except OSError as error:
        raise ToolchainError(
            f"cannot build {label} in the cache folder {root}: {error}. "
            "Free some space (`opweld cache clear`), or set OPWELD_CACHE_DIR to another folder"
        ) from error


def name_by_content(library: Path) -> str:
    """Renames a built library. The loader identifies a library by its path, so a rebuilt one needs a new name."""
    return library.rename(library.with_name(f"{digest(library.read_bytes())[:16]}.so")).name


def keep_log(text: str) -> Path | None:
    """Stores a failed build's whole output, if there is room."""
    from opweld.toolchain import eviction

    with contextlib.suppress(OSError, ToolchainError):
        data = text.encode(errors="replace")
        path = cache_folder.writable_folder() / f"{digest(data)}.log"
        path.write_bytes(data)
        eviction.make_room(path)
        return path
    return None


def entries() -> list[CacheEntry]:
    """Every entry whose manifest can be read, stale ones included."""
    found = []
    for path in _contents():
        with contextlib.suppress(*_DAMAGE):
            found.append(_entry(path, _verified_manifest((path / MANIFEST).read_bytes()), None))
    return found


def clear() -> None:
    """Removes what the cache wrote, and nothing else that lies in its folder."""
    from opweld.toolchain import eviction

    for path in _contents():
        try:
            eviction.remove(path)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise ToolchainError(f"cannot remove {path}: {error.strerror}") from None


def _contents() -> list[Path]:
    roots = filter(cache_folder.is_private, cache_folder.folders())
    return sorted(path for root in roots for path in root.iterdir() if re.fullmatch(cache_folder.OURS, path.name))


def _key(recipe: Mapping[str, object]) -> str:
    return digest(json.dumps(recipe, sort_keys=True).encode())


def _verified_manifest(data: bytes) -> dict[str, Any]:
    sealed = json.loads(data)
    if sealed["digest"] != digest(data.partition(b'"entry": ')[2][:-1]):
        raise ValueError("the manifest is damaged")
    return sealed["entry"]


def _entry(folder: Path, manifest: Mapping[str, Any], hold: _Hold | None) -> CacheEntry:
    label, facts, files, read = (manifest[key] for key in ("label", "facts", "files", "read"))
    return CacheEntry(folder, label, facts, files, read, manifest.get("warnings", ()), hold)


def _look_up(folder: Path) -> CacheEntry | None:
    with contextlib.suppress(*_DAMAGE):
        hold = _Hold(folder)
        manifest = _verified_manifest(hold.file.readall())
        whole = all(digest((folder / name).read_bytes()) == kept for name, kept in manifest["files"].items())
        if whole and all(file_states.is_unchanged(path, *state) for path, state in manifest["read"].items()):
            hold.mark_used()
            entry = _entry(folder, manifest, hold)
            return None if is_lost(entry) else entry  # it may have been evicted before the hold began
    return None


def _build(folder: Path, label: str, recipe: Mapping[str, object], build: Callable[[Path], Built]) -> CacheEntry:
    from opweld.toolchain import eviction, headers

    with tempfile.TemporaryDirectory(".tmp", f"{folder.name}.", folder.parent, ignore_cleanup_errors=True) as work:
        aside = Path(work) / "new"
        aside.mkdir(mode=0o700)
        started_ns = time.time_ns()
        built = build(aside)
        read = list(built.read)
        read += headers.looked_for("", read, built.search_path) if built.search_path else []
        manifest = {
            "label": label,
            "recipe": recipe,
            "facts": built.facts,
            "warnings": built.warnings,
            "files": {path.name: digest(path.read_bytes()) for path in aside.iterdir() if path.is_file()},
            "read": file_states.record(read, started_ns),
        }
        sealed = {"digest": digest(json.dumps(manifest).encode()), "entry": manifest}
        (aside / MANIFEST).write_text(json.dumps(sealed))
        hold = _Hold(aside)
        hold.mark_used()
        for path in aside.iterdir():
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        for attempt in itertools.count():
            try:
                aside.rename(folder)  # which fails if there is an entry
                break
            except OSError:
                if attempt == _RENAME_ATTEMPTS:
                    raise
            with contextlib.suppress(FileNotFoundError), _kept_from_eviction(folder):
                if entry := _look_up(folder):  # another process built it meanwhile, and may be loading it
                    return entry
                folder.rename(Path(work) / f"old{attempt}")
    eviction.make_room(folder)
    return _entry(folder, json.loads(json.dumps(manifest)), hold)


@contextlib.contextmanager
def _kept_from_eviction(folder: Path) -> Iterator[None]:
    """Waits for an eviction that has begun. Raises `FileNotFoundError` if the folder has gone or is another."""
    before = folder.lstat()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a damaged entry, or a file system with no locks
            fcntl.flock(stack.enter_context((folder / MANIFEST).open("rb")), fcntl.LOCK_SH)
        if not os.path.samestat(before, folder.lstat()):
            raise FileNotFoundError(folder)
        yield


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


@contextlib.contextmanager
def lock(path: Path, extra_seconds: float = 0) -> Iterator[None]:
    """A lock that only avoids duplicate work. If it cannot be taken in time, or at all, the work goes ahead."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file = stack.enter_context(path.open("ab"))
            deadline = time.monotonic() + _LOCK_TIMEOUT_S + extra_seconds
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(0.01)
                else:
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing is not enough after a fork
                    stack.callback(_discard, path)  # waiters keep it open; later processes find the entry
                    break
        yield
