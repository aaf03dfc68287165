"""Builds one function as a shared library, for the back ends that load those."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from opweld.source.scan import scan
from opweld.source.text import Source
from opweld.source.tokens import tokenize
from opweld.toolchain import cache, headers, implied_headers
from opweld.toolchain.diagnostics import request_error
from opweld.toolchain.request import Rejected, Request

Unit = Callable[[Request, Sequence[str], str], str]
"""Makes the text to compile from a request, extra headers, and the `<>` that a template's name may need."""

CompileAndLink = Callable[[Path, Path, Path], list[Path]]
"""Takes the paths of the source, the object file and the library. Returns the files that it read."""


def build(request: Request, unit: Unit, compiler: str, steps: CompileAndLink, folder: Path) -> cache.Built:
    source, compiled, library = folder / "unit.cpp", folder / "unit.o", folder / "unit.so"
    brackets = "<>" if _takes_all_defaults(request) else ""

    def attempt(implied: Sequence[str]) -> list[Path]:
        text = unit(request, implied, brackets)
        source.write_text(f'#line 1 "<opweld>"\n{text}', encoding="utf-8", errors="surrogateescape")
        return steps(source, compiled, library)

    try:
        read = implied_headers.attempt(attempt)
    except Rejected as error:
        raise request_error(request, compiler, _undefined(request.source, error.log) or error.log) from None
    source.unlink()
    compiled.unlink()
    warnings = headers.comment_warnings(read, request.search_path)
    head = request.head_in(library.read_bytes())
    return cache.Built(read, {"library": cache.name_by_content(library), "head": head}, warnings=warnings)


def _takes_all_defaults(request: Request) -> bool:
    """Whether the entry is a template that was given no arguments. Compilers then need `<>` after its name."""
    if request.template or "template" not in request.source.text:
        return False
    heads = [function for function in scan(request.source.text) if function.answers_to(request.entry)]
    return bool(heads and heads[0].template)


def _undefined(source: Source, log: str) -> str:
    """The linker's complaints as compile errors, each at the source's last mention of the name."""
    errors = []
    for symbol in dict.fromkeys(re.findall(r"undefined (?:reference to [`']|symbol: )([^'\n]+)", log)):
        name = re.split(r"::| ", re.split(r"[(<]", symbol)[0])[-1]
        last = max((token.start for token in tokenize(source.text) if token.text == name), default=0)
        line = source.text.count("\n", 0, last) + 1
        errors.append(f"{source.name}:{line}: error: {symbol} is declared, but nothing defines it")
    return "\n".join(errors)
