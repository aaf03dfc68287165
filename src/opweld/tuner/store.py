"""Stores tuned choices: in the cache, and in files that can be committed.

Every later opweld must read these files. docs/tuning.md specifies the format.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opweld.errors import Error, ToolchainError
from opweld.source.text import is_users_file
from opweld.toolchain import cache, cache_folder
from opweld.toolchain.file_states import digest
from opweld.tuner.space import Values

FORMAT = 1
SUFFIX = ".tuned.json"
_VERSIONS_CACHED = 8
_DAMAGE = (ValueError, LookupError, TypeError, RecursionError)


class Subject(NamedTuple):
    """The op, device and size class that a choice is for."""

    op: str
    device: str
    sizes: str


class Kept(NamedTuple):
    """A stored choice."""

    subject: Subject
    source: str
    """A digest of everything that defines the op."""
    fastest: Sequence[Values]
    """The best candidate, then the runners-up, which serve the calls that it does not fit."""
    wrong: Sequence[Values] = ()
    """The candidates whose results differed from the default's."""


def file_beside(source_file: str) -> Path | None:
    """None for source that was typed at a prompt or into a notebook."""
    return Path(source_file + SUFFIX) if is_users_file(source_file) else None


def chosen_file() -> Path | None:
    return Path(name).expanduser() if (name := os.environ.get("OPWELD_TUNE_FILE")) else None


def read(path: Path) -> list[Kept]:
    """A missing or empty file holds no choices."""
    try:
        content = json.loads(data if (data := path.read_bytes()).strip() else _text([]))
        if type(found := content["format"]) is not int or found < 1:
            raise ValueError(f'"format" must be a whole number from 1 up, not {json.dumps(found)[:40]}')
        if found > FORMAT:
            raise Error(f"{path} has tuned choices in format {found}; upgrade opweld, or delete it")
        return [_kept(item) for item in content["choices"]]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Error(f"cannot read the tuned choices in {path}: {error.strerror}") from None
    except _DAMAGE as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise Error(f"{path} is not a file of tuned choices ({cause}); mend it or delete it") from None


def _kept(item: dict[str, Any]) -> Kept:
    *subject, source = texts = [item[key] for key in (*Subject._fields, "source")]
    fastest, wrong = [item["best"], *item.get("next", [])], list(item.get("wrong", []))
    if not all(isinstance(text, str) for text in texts):
        raise TypeError('"op", "device", "sizes" and "source" must be strings')
    for candidate in fastest + wrong:
        if not isinstance(candidate, dict) or not all(isinstance(value, int) for value in candidate.values()):
            raise TypeError(f"a candidate maps names to whole numbers, unlike {json.dumps(candidate)[:80]}")
    return Kept(Subject(*subject), source, fastest, wrong)


def _text(choices: Iterable[Kept]) -> str:
    """One line for each choice, so that a change is easy to review."""
    items = (
        kept.subject._asdict()
        | {"source": kept.source, "best": kept.fastest[0], "next": kept.fastest[1:]}
        | ({"wrong": kept.wrong} if kept.wrong else {})
        for kept in choices
    )
    lines = ",\n".join(f"  {json.dumps(item)}" for item in items)
    return f'{{"format": {FORMAT}, "choices": [\n{lines}\n]}}\n'


def _replace(path: Path, choices: Iterable[Kept]) -> None:
    new = path.with_name(f"{path.name[:32]}.{os.urandom(8).hex()}.tmp")  # the form of the cache's temporary names
    try:
        new.write_text(_text(choices))
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)


def save(path: Path, choices: Sequence[Kept]) -> None:
    """Adds the choices to a file, and removes those for other versions of the same ops."""
    sources, subjects = {kept.subject.op: kept.source for kept in choices}, {kept.subject for kept in choices}
    try:
        with contextlib.ExitStack() as stack:
            path = path.resolve()
            stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
            with contextlib.suppress(OSError):  # a file system with no locks
                fcntl.flock(folder, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # closing is not enough after a fork
                # No other process is saving here now, so these are the leftovers of killed ones.
                for leftover in path.parent.glob(glob.escape(f"{path.name[:32]}.") + "[0-9a-f]" * 16 + ".tmp"):
                    leftover.unlink()
            current = (kept for kept in read(path) if sources.get(kept.subject.op, kept.source) == kept.source)
            others = [kept for kept in current if kept.subject not in subjects]
            _replace(path, sorted([*others, *choices], key=lambda kept: kept.subject))
    except OSError as error:
        raise Error(f"cannot save tuned choices in {path}: {error.strerror}") from None


def _key(subject: Subject) -> str:
    return digest(json.dumps(["tuned", *subject]).encode())


def cached(subject: Subject | None = None) -> Iterator[Kept]:
    """The cached choices for one subject, or for all: one for each version of the source. Skips damaged files."""
    for root in filter(cache_folder.is_private, cache_folder.folders()):
        for path in [root / f"{_key(subject)}{cache_folder.TUNED}"] if subject else root.glob(f"*{cache_folder.TUNED}"):
            if subject:
                with contextlib.suppress(OSError):
                    os.utime(path)  # eviction goes by the time of last use
            with contextlib.suppress(Error):
                yield from read(path)


def add_to_cache(kept: Kept) -> None:
    """A failure is ignored: a later process will tune again."""
    others = [other for other in cached(kept.subject) if other.source != kept.source]
    with contextlib.suppress(OSError, ToolchainError):
        path = cache_folder.writable_folder() / f"{_key(kept.subject)}{cache_folder.TUNED}"
        _replace(path, [kept, *others][:_VERSIONS_CACHED])


def alone(subject: Subject, seconds: float) -> contextlib.AbstractContextManager[None]:
    """A lock, so that one thread or process tunes a subject. The others wait somewhat longer than `seconds` at most."""
    try:
        return cache.lock(cache_folder.writable_folder() / f"{_key(subject)}.lock", seconds)
    except ToolchainError:  # a wheel's code needs no cache
        return contextlib.nullcontext()
