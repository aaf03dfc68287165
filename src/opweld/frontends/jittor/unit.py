"""A translation unit made from several texts of the user's, whose errors point back into those texts."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType

from opweld.errors import CompileError
from opweld.frontends.jittor import branches, macros
from opweld.frontends.jittor.macros import Line
from opweld.source.text import INLINE, Caller, Source


@dataclass(frozen=True)
class Unit(Source):
    """`text` is the user's parts end to end, and compilers count lines in that. `built` is what they compile."""

    parts: tuple[Source, ...] = ()
    built: str = ""

    @staticmethod
    def of_parts(texts: Mapping[str, object], caller: Caller) -> Unit:
        """`texts` maps the name of each argument to its text."""
        parts = []
        for keyword, text in texts.items():
            if not isinstance(text, str):
                raise TypeError(f"{keyword} is C++ text, not {type(text).__name__}")
            parts.append(Source.of(text, caller))
        return Unit("\n".join(part.text for part in parts), INLINE, caller.folder, caller, tuple(parts))

    def first_line(self, part: int) -> int:
        return 1 + sum(earlier.text.count("\n") + 1 for earlier in self.parts[:part])

    @property
    def last_line(self) -> int:
        return self.text.rstrip().count("\n") + 1

    def expanded(self, part: int, names: dict[str, str]) -> list[Line]:
        """A part without its `@` macros. `names` gains what it defines."""
        try:
            return macros.expand(branches.resolved(self.parts[part].text, names), self.first_line(part), names)
        except macros.MacroError as error:
            raise self.error(error.line, str(error)) from None

    def error(self, line: int, message: str) -> CompileError:
        quoted = self.text.split("\n")[line - 1].strip()
        return CompileError(f"{self.place(line)}: error: {message}\n    {quoted[:200]}")

    def holding(self, lines: Iterable[Line]) -> Unit:
        built, expected = [], 0
        for number, text in lines:
            if number != expected:
                built.append(f'#line {number} "{INLINE}"')
            built.append(text)
            # A #line in a branch that is not taken has no effect.
            expected = 0 if re.match(r"\s*#\s*(el|endif)", text) else number + text.count("\n") + 1
        return Unit(self.text, self.name, self.folder, self.caller, self.parts, "\n".join(built) + "\n\n")

    def marked(self) -> str:
        return self.built

    def locate(self, message: str) -> str:
        home = functools.cache(lambda part: _with_defining_file(self.parts[part]))

        def place(match: re.Match[str]) -> str:
            line = int(match[1] or match[2])
            part = max(i for i in range(len(self.parts)) if not i or self.first_line(i) <= line)
            return home(part).place(line - self.first_line(part) + 1)

        return self.parts[-1].locate(re.sub(re.escape(INLINE) + r"(?::(\d+)|\((\d+)\))", place, message))


def _with_defining_file(part: Source) -> Source:
    """If the calling file does not contain the text, finds the module that has it as a constant."""
    if part.place(1).startswith("<"):
        for module in list(sys.modules.values()):
            names = vars(module) if type(module) is ModuleType else {}
            if names.get("__file__") and any(type(text) is str and text == part.text for text in list(names.values())):
                moved = replace(part, caller=Caller(names["__file__"], 1))
                if not moved.place(1).startswith("<"):
                    return moved
    return part


def glue(line: int, *texts: str) -> list[Line]:
    """Generated lines. An error in them is blamed on the user's `line`."""
    return [Line(line, text) for text in texts]
