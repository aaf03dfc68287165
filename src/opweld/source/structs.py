"""Finds the names of the fields of a function's struct parameters. Their types and places are the compiler's job."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from opweld.source.reach import with_headers
from opweld.source.scan import Function, split
from opweld.source.text import Source
from opweld.source.tokens import Token, tokenize

Fields = dict[int, tuple[str, ...]]
"""Each struct parameter's fields, by the parameter's index. A nested field is a path, such as `shape.rows`."""

_MAX_FIELDS = 100
_MAX_NESTING = 32
_ATTRIBUTES = {"alignas", "__align__", "__attribute__", "decltype"}
_QUALIFIERS = {"const", "volatile", "mutable", "struct", "class", "typename", "__grid_constant__", *_ATTRIBUTES}
_NO_FIELD = {"static", "using", "typedef", "friend", "template", "static_assert", "operator"}
_NUMBER = re.compile(r"bool|char|short|int|long|unsigned|float|double|size_t|u?int\d+_t|__half|__nv_\w+")


def glue(fields: Fields) -> str:
    """C++ to append to the source, which makes the compiler report the fields' types and offsets."""
    lines = []
    for index, paths in fields.items():
        has, each = (", ".join(f"{macro}({path})" for path in paths) for macro in ("OW_HAS", "OW_FIELD"))
        lines.append(f"OW_FIELDS({index}, ({has}), {each})")
    return "\n".join(['\n\n#line 1 "<opweld>"', "#include <opweld/fields.h>", *lines, ""]) if lines else ""


class _Unreadable(Exception):
    """The struct may have a field that its text does not show."""


class Structs:
    """The structs of a source and of the user's headers. They are read only once a parameter could be a struct."""

    def __init__(self, source: Source, include_dirs: Callable[[], Sequence[Path]]) -> None:
        self._source = source
        self._include_dirs = include_dirs

    def of(self, function: Function, template: Sequence[str] = (), but: Collection[str] = ()) -> Fields:
        """`template` has the function's first template arguments, and `but` the names of parameters to skip."""
        if all(name in but for name in function.parameters):
            return {}
        arguments = {each.name: " ".join(each.default) for each in function.template}
        arguments |= zip((each.name for each in function.template), template, strict=False)
        found = {}
        for index, (name, tokens) in enumerate(zip(function.parameters, _parameters(function), strict=False)):
            if name not in but:
                with contextlib.suppress(_Unreadable):
                    found[index] = self._paths(_type_name(_before(tokens, name)), arguments, ())
        return {index: paths for index, paths in found.items() if 0 < len(paths) <= _MAX_FIELDS}

    @cached_property
    def _texts(self) -> list[str]:
        return list(with_headers(self._source, self._include_dirs()))

    @cached_property
    def _declaring_macros(self) -> set[str]:
        pattern = r"^[ \t]*#\s*define\s+(\w+)(?:\\\n|[^\n;])*;"
        return {name for text in self._texts for name in re.findall(pattern, text, re.MULTILINE)}

    def _paths(self, name: str | None, arguments: Mapping[str, str], via: tuple[str, ...]) -> tuple[str, ...]:
        """`arguments` are what the names of template parameters stand for, and `via` the types that led here."""
        if name is None or name in via or len(via) > _MAX_NESTING or _NUMBER.fullmatch(name):
            raise _Unreadable
        if name in arguments:
            return self._paths(_type_name(list(tokenize(arguments[name]))), {}, via)
        texts = [text for text in self._texts if name in text]
        aliasing = rf"\busing\s+{name}\s*=([^;{{}}]*);|\btypedef\b([^;{{}}]*)\b{name}\s*;"
        aliased = {_type_name(list(tokenize(a or b))) for text in texts for a, b in re.findall(aliasing, text)}
        readings = {self._paths(other, arguments, (*via, name)) for other in aliased - {name}}
        # Most texts have no such struct, and reading their tokens would hold up a first call.
        defining = rf"\b(?:struct|class)\b[^;{{}}]*\b{name}\s*(?:final\b|[:{{])|}}\s*{name}\s*;"
        for text in (text for text in texts if re.search(defining, text)):
            readings.update(self._definitions(text, name, (*via, name)))
        if len(readings) != 1:
            raise _Unreadable
        return readings.pop()

    def _definitions(self, text: str, name: str, via: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        tokens = [token for token in tokenize(text) if token.kind != "directive"]
        words = [*(token.text for token in tokens), ";"]
        for i, word in enumerate(words):
            if word not in ("struct", "class") or words[i - 1] in ("<", ",", "enum"):
                continue
            end = next(j for j in range(i, len(words)) if words[j] in ("{", ";"))
            if words[end] == ";":
                continue
            head, after = tokens[i + 1 : end], _after(tokens, end)
            colon = next((j for j, token in enumerate(head) if token.text == ":"), len(head))
            if name in (_type_name(head[:colon]), words[after] if words[i - 1] == "typedef" else None):
                bases = (_type_name(base) for base in _parts(head[colon + 1 :]))
                inherited = [path for base in bases for path in self._paths(base, {}, via)]
                yield tuple(dict.fromkeys([*inherited, *self._fields(name, tokens[end + 1 : after - 1], via)]))

    def _fields(self, struct: str, body: list[Token], via: tuple[str, ...]) -> Iterator[str]:
        for statement in _statements(body):
            words = [token.text for token in _outer(statement)]
            words = words[: words.index("=")] if "=" in words and "operator" not in words else words
            if (
                not words
                or self._declaring_macros.intersection(words[:1])
                or words in (["union", "{"], ["struct", "{"])
            ):
                raise _Unreadable
            if _NO_FIELD.intersection(words):
                continue
            if "(" in words:
                at = words.index("(")
                is_macro = words[at - 1] != struct and (at == 1 or words[at - 1].isupper())
                inside = statement[statement.index(_outer(statement)[at]) + 1 :]
                if is_macro or not inside or inside[0].text == "*":
                    raise _Unreadable
                continue
            if words[0] in ("struct", "class", "union", "enum") and words[-1] == "{":
                continue
            declarators = _parts(statement) or [statement]
            kind = _type_name(_before(declarators[0], _declared(declarators[0])))
            for tokens in declarators:
                name, inner = _declared(tokens), tuple[str, ...]()
                if not any(token.text in ("*", "[") for token in _outer(tokens)):
                    with contextlib.suppress(_Unreadable):
                        inner = self._paths(kind, {}, via)
                yield from (f"{name}.{path}" for path in inner) if inner else [name]


def _parameters(function: Function) -> list[list[Token]]:
    head = [
        Token("name" if word.isidentifier() else "symbol", word, 0) for word in function.words[: function.head_length]
    ]
    name = function.name.rpartition("::")[2]
    openings = [i + 1 for i, token in enumerate(head[:-1]) if token.text == name and head[i + 1].text == "("]
    return split(head, openings[-1])[0] if openings else []


def _parts(tokens: Sequence[Token]) -> list[list[Token]]:
    """Splits at the commas outside all brackets."""
    return split([Token("symbol", "(", 0), *tokens, Token("symbol", ")", 0)], 0)[0]


def _after(tokens: Sequence[Token], opening: int) -> int:
    """The index that follows the closing brace."""
    depth = 0
    for i in range(opening, len(tokens)):
        depth += (tokens[i].text == "{") - (tokens[i].text == "}")
        if not depth:
            return i + 1
    return len(tokens)


def _statements(body: list[Token]) -> Iterator[list[Token]]:
    """A struct's declarations, with nothing left between braces. A member function ends with its body."""
    statement: list[Token] = []
    i = 0
    while i < len(body):
        token = body[i]
        i = _after(body, i) if token.text == "{" else i + 1
        statement += [token, body[i - 1]] if token.text == "{" else [] if token.text == ";" else [token]
        words = [each.text for each in _outer(statement)] if token.text in ("{", ":") else []
        is_function = token.text == "{" and "(" in words and ("operator" in words or "=" not in words)
        if words in (["public", ":"], ["private", ":"], ["protected", ":"]):
            statement = []
        elif statement and (token.text == ";" or (is_function and (i == len(body) or body[i].text not in (",", "{")))):
            yield statement
            statement = []


def _outer(tokens: Sequence[Token]) -> list[Token]:
    """The tokens without attributes, and with each bracketed group reduced to its opening bracket."""
    outer, i = [], 0
    while i < len(tokens):
        token, is_attribute = tokens[i], i > 0 and tokens[i - 1].text in _ATTRIBUTES
        is_template = token.text == "<" and i > 0 and tokens[i - 1].kind == "name" and tokens[i - 1].text != "operator"
        i = split(tokens, i)[1] if token.text in ("(", "[", "{") or is_template else i + 1
        outer += [] if is_attribute or token.text in _ATTRIBUTES else [token]
    return outer


def _declared(tokens: Sequence[Token]) -> str:
    outer = _outer(tokens)
    end = next((i for i, token in enumerate(outer) if token.text in ("=", ":")), len(outer))
    names = [token.text for token in outer[:end] if token.kind == "name"]
    if not names:
        raise _Unreadable
    return names[-1]


def _before(tokens: list[Token], name: str) -> list[Token]:
    """The tokens of a declaration's type. An array counts as a pointer."""
    outer = _outer(tokens)
    places = [i for i, token in enumerate(outer) if token.text == name]
    is_array = any(token.text == "[" for token in outer)
    return (
        [Token("symbol", "*", 0)] if is_array else [t for t in outer[: places[-1] if places else None] if t.text != "<"]
    )


def _type_name(tokens: Sequence[Token]) -> str | None:
    """`Params` for `const ns::Params<T>`; None for a pointer, and for opweld's own types."""
    words = [token.text for token in _outer(tokens) if token.text not in (*_QUALIFIERS, "final")]
    names = [word for word in words if word.isidentifier()]
    return names[-1] if names and "*" not in words and names[0] != "ow" else None
