"""The code reachable from a function: its own, and that of the functions, classes and macros that it names."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from opweld.errors import CompileError
from opweld.source import scan
from opweld.source.text import Source

_MAX_HEADERS = 64


def reached(function: scan.Function, source: Source, include_dirs: Sequence[Path]) -> list[tuple[str, str]]:
    """The name and space-separated tokens of each reachable definition, the function first. They are found by name."""
    pieces = defaultdict(list)
    for text in with_headers(source, include_dirs):
        for name, words in scan.named_pieces(text):
            pieces[name].append(words)
    pieces.pop(function.name.rpartition("::")[2], None)
    found = [(function.name, function.words)]
    for _, words in found:  # grows as it goes
        found += [(word, piece) for word in words for piece in pieces.pop(word, ())]
    return [(name, " ".join(words)) for name, words in found]


def with_headers(source: Source, include_dirs: Sequence[Path]) -> Iterator[str]:
    """The source's text, then the text of each of the user's headers that it includes."""
    sources, seen = [source], set[Path]()
    for each in sources:  # grows as it goes
        yield each.text
        for name in re.findall(r'^[ \t]*#\s*include\s*["<](.*?)[">]', each.text, re.MULTILINE):
            path = next((top / name for top in (each.folder, *include_dirs) if os.path.isfile(top / name)), None)
            if path and path.resolve() not in seen and len(seen) < _MAX_HEADERS:
                seen.add(path.resolve())
                with contextlib.suppress(CompileError):  # the compiler will say so
                    sources.append(Source.read(path))
