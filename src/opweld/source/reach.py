"""The code that a function can come to: its own, and that of the functions, classes and macros that it names."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from opweld.errors import CompileError
from opweld.source import scan
from opweld.source.text import Source
from opweld.source.tokens import tokenize

_MOST_HEADERS = 64


def reached(function: scan.Function, source: Source, include_dirs: Sequence[Path]) -> list[tuple[str, str]]:
    """Each piece's name and its tokens with spaces between, the function's own first. It goes by names alone."""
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
    """The text, and that of the user's own headers."""
    sources, seen = [source], set[Path]()
    for each in sources:  # grows as it goes
        yield each.text
        directives = (token.text for token in tokenize(each.text) if token.kind == "directive")
        for name in re.findall(r'#\s*include\s*["<](.*?)[">]', "\n".join(directives) if "include" in each.text else ""):
            path = next((top / name for top in (each.folder, *include_dirs) if (top / name).is_file()), None)
            if path and path.resolve() not in seen and len(seen) < _MOST_HEADERS:
                seen.add(path.resolve())
                with contextlib.suppress(CompileError):  # the compiler will say so
                    sources.append(Source.read(path))
