"""Source text, and the place in the user's files that it came from."""

from __future__ import annotations

import codecs
import linecache
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from opweld.errors import CompileError
from opweld.source.comments import swallowed_lines

INLINE = "<source>"
"""What compilers call text given as a string. Its real place stays out of builds and so out of cache keys."""

_INLINE_LINE = INLINE + r"(?::(\d+)|\((\d+)\))"


def is_users_file(name: str) -> bool:
    """False for code that was typed at a prompt, or into a notebook, whose cells are temporary files."""
    return os.path.isfile(name) and "ipykernel_" not in name


class Caller(NamedTuple):
    """The line of Python that defined an op or a module."""

    file: str
    line: int

    @property
    def folder(self) -> Path:
        """Where relative paths start: beside the file, or the working folder for a prompt or a notebook."""
        return Path(self.file).absolute().parent if is_users_file(self.file) else Path.cwd()


@dataclass(frozen=True)
class Source:
    text: str
    name: str
    """The file's absolute path, or `INLINE`."""
    folder: Path
    """Where `#include "..."` looks first."""
    caller: Caller | None = None

    @staticmethod
    def of(given: str | os.PathLike[str], caller: Caller) -> Source:
        if isinstance(given, os.PathLike):
            return Source.read(caller.folder / given)
        if not isinstance(given, str):
            raise TypeError(f"source is C++ text or a pathlib.Path, not {type(given).__name__}")
        if given.endswith((".cu", ".cuh", ".cpp", ".cc", ".h")) and set(given).isdisjoint("\n;{}"):
            raise CompileError(f"a string is taken as source text; for the file, pass Path({given!r})")
        return Source(_plain(given, "the source text"), INLINE, caller.folder, caller)._with_warnings()

    @staticmethod
    def read(path: Path) -> Source:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise CompileError(f"cannot read the source file {path}: {error.strerror}") from None
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = data.decode("utf-16", "replace")
        else:
            text = data.decode("utf-8", "replace")  # other encodings differ only in comments
        return Source(_plain(text, str(path)), str(path.absolute()), path.absolute().parent)._with_warnings()

    def _with_warnings(self) -> Source:
        for line, words in swallowed_lines(self.text):
            warnings.warn(f"{self.place(line)}: {words}", stacklevel=1)
        return self

    @property
    def file(self) -> str:
        """The file that holds the text: its own, or the Python file that gave it as a string."""
        return self.caller.file if self.caller else self.name

    def marked(self) -> str:
        """The text after a `#line` directive, so that compilers count its lines from one."""
        escaped = self.name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        return f'#line 1 "{escaped}"\n{self.text}\n\n'

    def locate(self, message: str) -> str:
        """Rewrites `<source>:3` and `<source>(3)` as the Python file and line that hold that line of text."""
        if self.caller is None or INLINE not in message:
            return message
        file, lines = self.caller.file, self._lines_in(self.caller)
        unknown = f"<source given at {file}:{self.caller.line}>"

        def place(match: re.Match[str]) -> str:
            line = int(match[1] or match[2])
            return f"{file}:{lines[line]}" if line in lines else f"{unknown}:{line}"

        return re.sub(_INLINE_LINE, place, message).replace(f"{INLINE}:", f"{file if lines else unknown}:")

    def place(self, line: int) -> str:
        return self.locate(f"{self.name}:{line}")

    def _lines_in(self, caller: Caller) -> dict[int, int]:
        """For each line of the text that can be found in the caller's file, its number there."""
        linecache.checkcache(caller.file)
        held = linecache.getlines(caller.file)
        lines = [line.strip() for line in self.text.split("\n")]
        wanted = [(i, line) for i, line in enumerate(lines) if line]

        def agreement(start: int) -> int:
            return sum(start + i < len(held) and line in held[start + i] for i, line in wanted)

        # Escapes and f-string fields change some lines, so most of them agreeing is enough.
        best = max(range(len(held)), key=lambda s: (agreement(s), -abs(s + 1 - caller.line)), default=0)
        if 2 * agreement(best) <= len(wanted):
            return {}
        pairs = enumerate(zip(lines, held[best:], strict=False), 1)
        return {i: best + i for i, (line, there) in pairs if line in there or not set(there).isdisjoint("{}\\%")}


def _plain(text: str, what: str) -> str:
    if "\0" in text:
        raise CompileError(f"{what} holds a NUL character, so it is not C++ text")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text.encode(errors="replace").decode()
