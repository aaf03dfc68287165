"""A module of LLVM's text as its top-level items, so that parts of it can be cut out without reading their code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from opweld.warps.graph import reached
from opweld.warps.reading.tokens import Tokens

NAME = r'(?:"[^"]*"|[-\w.$]+)'
_ITEM = re.compile(
    rf"^(?:define [^@\n]*(@{NAME}).*\n(?:(?:[^}}\n].*)?\n)*\}}|declare [^@\n]*(@{NAME}).*"
    rf"|(?:attributes )?([@%$#!]{NAME}) = .*|(?:target|module asm) .*)",
    re.MULTILINE,
)
_MENTION = re.compile(rf'([@%$#!]{NAME})|"[^"]*"')
_ALWAYS = "!llvm.module.flags"


class LlvmModule(NamedTuple):
    preamble: tuple[str, ...]
    items: Mapping[str, str]
    """The text of each function, variable, type, comdat, attribute group and piece of metadata, by its name."""

    @staticmethod
    def of(text: str) -> LlvmModule:
        preamble, items = [], {}
        for match in _ITEM.finditer(text):
            if name := match[1] or match[2] or match[3]:
                items[name] = match[0]
            else:
                preamble.append(match[0])
        return LlvmModule(tuple(preamble), items)

    def __str__(self) -> str:
        # A type must be defined before it is measured, and numbered globals must keep their order.
        names = sorted(self.items, key=lambda name: name[0] != "%")
        return "\n".join([*self.preamble, *(self.items[name] for name in names), ""])

    def mentions(self, name: str) -> set[str]:
        text = self.items[name]
        found = {*_MENTION.findall(text), *([f"${name[1:]}"] if " comdat" in text else [])}
        return {other for other in found if other in self.items and other != name}

    def needed_by(self, roots: Iterable[str]) -> LlvmModule:
        """Only the roots, and the items that they refer to directly or indirectly."""
        kept = reached([*roots, *({_ALWAYS} & self.items.keys())], self.mentions)
        return self._replace(items={name: text for name, text in self.items.items() if name in kept})

    def with_items(self, items: Mapping[str, str]) -> LlvmModule:
        return self._replace(items={**self.items, **items})


class Variable(NamedTuple):
    type: str
    alignment: int
    is_constant: bool
    is_defined: bool
    is_thread_local: bool


def variable(text: str) -> Variable | None:
    """Parses the definition of a global variable. None for any other item."""
    if not (match := re.match(rf"@{NAME} = ((?:[\w()]+ )*?)(global|constant) ", text)):
        return None
    alignment = re.search(r", align (\d+)[^\"]*$", text)
    return Variable(
        Tokens(text[match.end() : match.end() + 2000]).group(),
        int(alignment[1]) if alignment else 1,
        match[2] == "constant",
        "extern" not in match[1],
        "thread_local" in match[1],
    )
