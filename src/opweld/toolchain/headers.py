"""Where a preprocessor looked for headers, or may have. A file that appears in such a place changes the build.

Compilers list only the headers that they found. The other paths are derived from those headers' names, and from the
names in the user's `#include` lines. No `#if` is evaluated, so the result has some paths that were never tried.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from opweld.source.comments import swallowed_lines
from opweld.toolchain.request import INCLUDE

_DIRECTIVE = r"#[ \t]*(include|import|embed|if|elif|define)((?:\\\r?\n|.)*)"
_NAME = r'"([^"\n\0]+)"|<([^<>\s\0]+)>'
_BY_MACRO = r'#[ \t]*include(?:_next)?[ \t]+[^"<\s]|__has_include(?:_next)?\s*\(\s*[^"<\s]'


def looked_for(unit: str, read: Sequence[Path], folders: Iterable[Path], system: Iterable[Path] = ()) -> list[Path]:
    """The paths that may have been tried. `read` are the headers that were found in `folders` and `system`."""
    ours = f"{INCLUDE}/"
    given = _prefixes(folders)
    users = tuple(top for top in given if not top.startswith(ours))
    others = tuple(top for top in (ours, *given, *_prefixes(system)) if top not in users)
    files = [str(path.absolute()) for path in read]
    # A compiler may report a header by its real path.
    tops = {*users, *others, *_prefixes(map(os.path.realpath, users))}
    found_by = {file.removeprefix(top) for top in tops for file in files if file.startswith(top)}
    places = {top + name for top in users for name in found_by}

    def is_users(file: str) -> bool:
        return max((top for top in tops if file.startswith(top)), key=len, default="") not in others

    texts = [((), unit), *(((f"{os.path.dirname(file)}/",), _text(file)) for file in files if is_users(file))]
    by_macro = any(re.search(_BY_MACRO, text) for _, text in texts)
    written = [(beside, _names(text, by_macro)) for beside, text in texts]
    every_name = set[str]().union(*(names for _, names in written))
    places |= {os.path.join(top, name) for top in (*users, *others) for name in every_name}
    for (beside, text), (_, names) in zip(texts, written, strict=True):
        unknown = every_name | found_by if by_macro and re.search(_BY_MACRO, text) else set()
        places |= {os.path.join(top, name) for top in beside for name in names | unknown}
    return list(map(Path, places))


def reachable(files: Iterable[Path], folders: Sequence[Path]) -> list[Path]:
    """Every path that `files` may include or look for, found without running a compiler."""
    known, fresh = set[Path](), {path.resolve() for path in files}
    places = set(fresh)
    while fresh:
        known |= fresh
        places.update(looked_for("", list(fresh), folders))
        fresh = {path.resolve() for path in places if os.path.isfile(path)} - known
    return list(places)


def of_the_user(read: Iterable[Path], folders: Iterable[Path]) -> dict[str, str]:
    """The text of each header that was read from the user's `folders`."""
    tops = _prefixes(folders)
    files = sorted({str(path) for path in read if str(path).startswith(tops) and not path.is_relative_to(INCLUDE)})
    return {file: _text(file) for file in files}


def comment_warnings(read: Iterable[Path], folders: Iterable[Path]) -> list[str]:
    texts = of_the_user(read, folders).items()
    return [f"{file}:{line}: {words}" for file, text in texts for line, words in swallowed_lines(text)]


def _prefixes(folders: Iterable[Path | str]) -> tuple[str, ...]:
    return tuple(os.path.join(Path(folder).absolute(), "") for folder in folders)


def _text(file: str) -> str:
    return os.fsdecode(Path(file).read_bytes()) if os.path.isfile(file) and os.access(file, os.R_OK) else ""


def _names(text: str, by_macro: bool) -> set[str]:
    """The header names in the text's directives. With `by_macro`, the value of any macro may be one."""
    lines = (rest for word, rest in re.findall(_DIRECTIVE, text) if by_macro or word != "define" or "include" in rest)
    names = (quoted or angled for line in lines for quoted, angled in re.findall(_NAME, line))
    return {name for name in names if not name.startswith("opweld/")}
