"""Builds one function as a shared library, for the back ends that load those."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from opweld.source.text import Source
from opweld.source.tokens import tokenize
from opweld.toolchain import cache
from opweld.toolchain.diagnostics import compile_error, explained
from opweld.toolchain.request import Rejected, Request

CompileAndLink = Callable[[Path, Path, Path], list[Path]]
"""From a source, through an object file, to a library. Returns the files that it read."""


def build(request: Request, unit: str, compiler: str, steps: CompileAndLink, folder: Path) -> cache.Built:
    source, compiled, library = folder / "unit.cpp", folder / "unit.o", folder / "unit.so"
    source.write_text(f'#line 1 "<opweld>"\n{unit}', encoding="utf-8", errors="surrogateescape")
    try:
        read = steps(source, compiled, library)
    except Rejected as error:
        log = _undefined(request.source, error.log) or explained(error.log)
        raise compile_error(request.label, compiler, request.source, log) from None
    source.unlink()
    compiled.unlink()
    return cache.Built(read, {"library": cache.name_by_content(library)}, request.search_path)


def _undefined(source: Source, log: str) -> str:
    """The linker's complaints as compile errors, each at the source's last mention of the name."""
    errors = []
    for symbol in dict.fromkeys(re.findall(r"undefined (?:reference to [`']|symbol: )([^'\n]+)", log)):
        name = re.split(r"::| ", re.split(r"[(<]", symbol)[0])[-1]
        last = max((token.start for token in tokenize(source.text) if token.text == name), default=0)
        line = source.text.count("\n", 0, last) + 1
        errors.append(f"{source.name}:{line}: error: {symbol} is declared, but nothing defines it")
    return "\n".join(errors)
