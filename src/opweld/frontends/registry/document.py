"""A YAML file as a tree of text, lists and maps that know their lines.

It is built from the parser's events, so no tag is ever resolved, a value stays the text that was written
(`no`, `010` and `1e3` too), and each limit stops the reading as soon as it is passed.
"""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from opweld.errors import SignatureError

MAX_BYTES = 4 * 2**20
"""The limit for the file, and for its text with every alias expanded."""
MAX_VALUES = 200_000
"""The limit with every alias expanded."""
MAX_DEPTH = 32

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Unusual spaces and invisible characters, as left by copying from a web page or by an input method.
_SPACES = str.maketrans({"\u00a0": " ", "\u3000": " ", "\u200b": None, "\ufeff": None})
_HINTS = {
    "\t": "Indent with spaces, not tabs",
    "：": "Write ':' and a space, not the full-width '：'",
    "```": "Remove the Markdown fence, ```",
}


class Fault(SignatureError):
    """Something at this line cannot be used."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


@dataclass(frozen=True)
class Node:
    value: str | list[Node] | dict[str, Node] | None
    line: int
    """For a map's value, the line of its key."""

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.unexpected(what, "text")
        return self.value.strip()

    def texts(self, what: str) -> list[str]:
        """A list of texts, or one alone."""
        return [item.text(what) for item in (self.value if isinstance(self.value, list) else [self])]

    def items(self, what: str) -> dict[str, Node]:
        if not isinstance(self.value, dict):
            raise self.unexpected(what, "a map of `key: value` lines")
        return self.value

    def unexpected(self, what: str, expected: str) -> Fault:
        kinds = {list: "a list", dict: "a map", type(None): "nothing"}
        found = kinds.get(type(self.value)) or repr(str(self.value)[:60])
        return Fault(self.line, f"{what} must be {expected}, found {found}")


def read(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SignatureError(f"cannot read the registry {path}: {reason}") from None
    if len(data) > MAX_BYTES:
        raise SignatureError(f"{path} is too large for a registry; the limit is {MAX_BYTES} bytes")
    try:
        return parse(_decode(data).translate(_SPACES))
    except Fault as fault:
        raise SignatureError(f"{path}:{fault.line}: {fault}") from None


def parse(text: str) -> Node:
    if unprintable := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, unprintable.start()) + 1
        raise Fault(line, f"not valid YAML: it holds the control character {unprintable[0]!r}")
    try:
        return _Builder(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).document()
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        reason = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            reason += f", {error.context} from line {error.context_mark.line + 1}"
        lines = text.splitlines()
        near = "".join(lines[max(index - 1, 0) : index + 1])
        reason += "".join(f"\n    {shown[:200]}" for shown in lines[index : index + 1])
        reason += "".join(f"\n{hint}" for mark, hint in _HINTS.items() if mark in near)
        raise Fault(index + 1, reason) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise Fault(1, f"not valid YAML: {error}") from None


def _decode(data: bytes) -> str:
    encodings = [encoding for mark, encoding in _MARKS if data.startswith(mark)][:1]
    if not encodings and 4 * data.count(0) > len(data):
        encodings = ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    # Files that are not UTF-8 usually differ only in their comments, which Ascend's users often write in Chinese.
    *others, last = encodings or ["utf-8", "gb18030", "cp1252"]
    for encoding in others:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode(last, "replace")


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}  # with its values, characters and depth
        self._values = self._characters = self._deepest = 0

    def document(self) -> Node:
        root = Node(None, 1)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 1)
                if root.value is not None and node.value is not None:
                    raise Fault(node.line, "a registry is one YAML document, and a second starts here")
                root = root if node.value is None else node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Fault(line, f"the alias *{event.anchor} does not follow a finished &{event.anchor}")
            node, values, characters, height = self._anchors[event.anchor]
            self._count(line, values, characters, depth + height)
            return replace(node, line=line)
        if event.tag is not None:
            raise Fault(line, f"a registry is plain data, and takes no tag such as {event.tag}")
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, 0
        self._count(line, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            node = Node(None if is_null else event.value, line)
        else:
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            node = Node(_paired(children) if isinstance(event, yaml.MappingStartEvent) else children, line)
        if event.anchor:
            own = self._values - values, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = node, *own
        self._deepest = max(deepest, self._deepest)
        return node

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Fault(line, f"nested too deeply; the limit is {MAX_DEPTH} levels")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise Fault(
                line,
                f"too large with every alias written out; the limit is {MAX_VALUES} values and {MAX_BYTES} characters",
            )


def _paired(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a key")
        if name in own:
            raise Fault(key.line, f"'{name}' is already a key at line {own[name].line}. Each entry starts with '- '")
        own[name] = replace(value, line=key.line)
    if merged := own.pop("<<", None):
        for source in merged.value if isinstance(merged.value, list) else [merged]:
            own |= {name: value for name, value in source.items("what << merges").items() if name not in own}
    return own
