"""Where choices are kept: in the cache, and in files that can be committed.

Every later opweld must read these files. docs/tuning.md specifies the format.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opweld.errors import Error, ToolchainError
from opweld.toolchain import cache, cache_folder
from opweld.toolchain.file_states import digest
from opweld.tuner.space import Values

FORMAT = 1
SUFFIX = ".tuned.json"
_VERSIONS_CACHED = 8
_DAMAGE = (ValueError, LookupError, TypeError, RecursionError)


class Subject(NamedTuple):
    """What a choice is for."""

    op: str
    device: str
    sizes: str


class Kept(NamedTuple):
    subject: Subject
    source: str
    """A digest of all that defines the op."""
    fastest: Sequence[Values]
    """The choice, then those that stand in for it at a call which it does not fit."""
    wrong: Sequence[Values] = ()


def file_beside(source_file: str) -> Path | None:
    """None for source that was typed at a prompt or into a notebook."""
    return Path(source_file + SUFFIX) if os.path.isfile(source_file) and "ipykernel_" not in source_file else None


def chosen_file() -> Path | None:
    return Path(name).expanduser() if (name := os.environ.get("OPWELD_TUNE_FILE")) else None


def read(path: Path) -> list[Kept]:
    """A file that is not there holds none."""
    try:
        content = json.loads(path.read_bytes().strip() or _text([]))
        if content["format"] != FORMAT:
            raise Error(f"{path} has tuned choices in format {content['format']}; upgrade opweld, or delete it")
        return [_kept(item) for item in content["choices"]]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Error(f"cannot read the tuned choices in {path}: {error.strerror}") from None
    except _DAMAGE as error:
        raise Error(f"{path} is not a file of tuned choices ({error!r}); mend it or delete it") from None


def _kept(item: dict[str, Any]) -> Kept:
    *subject, source = texts = [item[key] for key in (*Subject._fields, "source")]
    fastest, wrong = [item["best"], *item.get("next", [])], list(item.get("wrong", []))
    if not all(isinstance(text, str) for text in texts) or not all(isinstance(v, dict) for v in fastest + wrong):
        raise TypeError("a field is of another type")
    return Kept(Subject(*subject), source, fastest, wrong)


def _text(choices: Iterable[Kept]) -> str:
    """One line each, so that a change is easy to review."""
    items = (
        kept.subject._asdict()
        | {"source": kept.source, "best": kept.fastest[0], "next": kept.fastest[1:]}
        | ({"wrong": kept.wrong} if kept.wrong else {})
        for kept in choices
    )
    lines = ",\n".join(f"  {json.dumps(item)}" for item in items)
    return f'{{"format": {FORMAT}, "choices": [\n{lines}\n]}}\n'


def _replace(path: Path, choices: Iterable[Kept]) -> None:
    with tempfile.TemporaryDirectory(".tmp", f"{path.name[:32]}.", path.parent) as work:
        Path(work, "new").write_text(_text(choices))
        os.replace(Path(work, "new"), path)


def save(path: Path, choices: Sequence[Kept]) -> None:
    """Adds them to a file. What it holds for other versions of their ops' sources goes."""
    sources, subjects = {kept.subject.op: kept.source for kept in choices}, {kept.subject for kept in choices}
    try:
        with contextlib.ExitStack() as stack:
            path = path.resolve()
            stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
            with contextlib.suppress(OSError):  # a file system with no locks
                fcntl.flock(folder, fcntl.LOCK_EX)
            current = (kept for kept in read(path) if sources.get(kept.subject.op, kept.source) == kept.source)
            others = [kept for kept in current if kept.subject not in subjects]
            _replace(path, sorted([*others, *choices], key=lambda kept: kept.subject))
    except OSError as error:
        raise Error(f"cannot save tuned choices in {path}: {error.strerror}") from None


def _key(subject: Subject) -> str:
    return digest(json.dumps(["tuned", *subject]).encode())


def cached(subject: Subject | None = None) -> Iterator[Kept]:
    """For one subject, or for all. Each may have several versions of its source. A damaged file holds none."""
    for root in filter(cache_folder.is_private, cache_folder.folders()):
        for path in [root / f"{_key(subject)}{cache_folder.TUNED}"] if subject else root.glob(f"*{cache_folder.TUNED}"):
            with contextlib.suppress(Error):
                yield from read(path)


def add_to_cache(kept: Kept) -> None:
    """A choice that cannot be kept is only made again."""
    others = [other for other in cached(kept.subject) if other.source != kept.source]
    with contextlib.suppress(OSError, ToolchainError):
        path = cache_folder.writable_folder() / f"{_key(kept.subject)}{cache_folder.TUNED}"
        _replace(path, [kept, *others][:_VERSIONS_CACHED])


def alone(subject: Subject, seconds: float) -> contextlib.AbstractContextManager[None]:
    """Other threads and processes that would tune the same wait, for a search of `seconds` and somewhat more."""
    try:
        return cache.lock(cache_folder.writable_folder() / f"{_key(subject)}.lock", seconds)
    except ToolchainError:  # a wheel's code needs no cache
        return contextlib.nullcontext()
