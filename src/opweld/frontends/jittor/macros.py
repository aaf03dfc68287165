"""Expands Jittor's `@` macros. Each line of the result knows the line that it came from."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opweld.frontends.jittor import arithmetic
from opweld.signature.reader import suggestion

MAX_DEPTH = 48
MAX_REPEATS = 1000
MAX_WORK = 2_000_000
"""The most characters that one expansion may read and write."""

_TOKEN = re.compile(
    r"""(?P<comment> //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) )
      | (?P<literal> R"(?P<fence>[^\s()\\"]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
          | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'? )
      | \#[ \t]*define[ \t]+\w+ | @@ | @\w* | \d(?:'\w|\w)* | \w+ | [^\w@(){},\n"'/\#]+ | .""",
    re.VERBOSE | re.DOTALL,
)
_UNSUPPORTED = {
    "python": "it runs Python while building. Write the loop, or the kernel and its launch, by hand",
    "expand_op": "it reads Jittor's own operator tables. Write the expression in C++",
    "expand_macro": "use the macro as C++ does",
}

Span = range
"""Indices of tokens."""


class Line(NamedTuple):
    number: int
    text: str


class MacroError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def definitions(names: Mapping[str, str], line: int) -> list[Line]:
    return [Line(line, f"#define {name} {value}") for name, value in names.items()]


def alias_names(alias: str, tensor: str, names: Mapping[str, str]) -> dict[str, str]:
    """What `@alias(alias, tensor)` defines."""
    axes = [f"_{kind}{d}" for d in range(int(names[f"{tensor}_dim"])) for kind in ("shape", "stride")]
    return {alias + end: names.get(tensor + end, tensor + end) for end in ("", "_p", "_dim", "_type", *axes)}


def expand(text: str, first_line: int, names: dict[str, str]) -> list[Line]:
    """Also removes comments.

    The text's definitions are added to `names`. A `#define X` is added as `#X`, with no value.
    """
    return list(_lines(_Expansion(text, first_line, names).pieces()))


def _lines(pieces: list[Line]) -> Iterator[Line]:
    number, parts = 0, []
    for piece in (*pieces, Line(0, "\n")):
        if piece.text != "\n":
            parts.append(piece.text)
            number = number or (piece.number if piece.text.strip() else 0)
        elif number and parts[-1].endswith("\\"):
            parts.append("\n")
        else:
            if number:
                yield Line(number, "".join(parts))
            number, parts = 0, []


class _Expansion:
    def __init__(self, text: str, first_line: int, names: dict[str, str]) -> None:
        self._names = names
        self._work = self._depth = 0
        self._line = line = first_line
        self._tokens: list[Line] = []
        self._spend(len(text))
        for match in _TOKEN.finditer(text):
            self._tokens.append(Line(line, " " if match["comment"] else match[0]))
            line += match[0].count("\n")

    def pieces(self) -> list[Line]:
        return self._expand(range(len(self._tokens)))

    def _error(self, message: str) -> MacroError:
        return MacroError(self._line, message)

    def _spend(self, characters: int) -> None:
        self._work += characters + 1
        if self._work > MAX_WORK:
            raise self._error(f"expanding the macros takes more than {MAX_WORK:,} characters")

    def _expand(self, span: Span) -> list[Line]:
        self._depth += 1
        self._spend(0)
        if self._depth > MAX_DEPTH:
            raise self._error(f"macros are nested more than {MAX_DEPTH} deep")
        pieces: list[Line] = []
        at, outer_line = span.start, self._line
        while at < span.stop:
            self._line, word = self._tokens[at]
            at += 1
            if word.startswith("@") and word != "@@":
                made, at = self._macro(word[1:], range(at, span.stop))
                pieces += made
            elif word.startswith('"'):
                pieces.append(self._piece(re.sub(r"@(\w+)", self._inside_literal, word)))
            else:
                if word.startswith("#") and word != "#":
                    self._names[f"#{word.split()[-1]}"] = ""
                pieces.append(self._piece("" if word == "@@" else word))
        self._depth, self._line = self._depth - 1, outer_line
        return pieces

    def _inside_literal(self, match: re.Match[str]) -> str:
        return self._piece(self._names.get(match[1], match[0])).text

    def _piece(self, text: str) -> Line:
        self._spend(len(text))
        return Line(self._line, text)

    def _macro(self, name: str, rest: Span) -> tuple[list[Line], int]:
        """What the macro gives, and the index of the token after it."""
        if name in _UNSUPPORTED:
            raise self._error(f"opweld.jittor does not take @{name}: {_UNSUPPORTED[name]}")
        opener = self._tokens[rest.start].text if rest else ""
        if opener != "(" and (name or opener != "{"):
            if name not in self._names:
                known = [other for other in self._names if not other.startswith("#")]
                raise self._error(f"@{name[:40]} is not defined{suggestion(name[:40], known[:200])}")
            return [self._piece(self._names[name])], rest.start
        arguments = self._arguments(name, rest)
        whole = range(arguments[0].start, arguments[-1].stop)
        if name:
            made = self._call(name, arguments)
        else:
            made = self._expand(whole) if opener == "(" else [self._piece(str(self._integer(whole)))]
        return made, whole.stop + 1

    def _arguments(self, name: str, rest: Span) -> list[Span]:
        opener = self._tokens[rest.start].text
        closer = ")" if opener == "(" else "}"
        arguments, start, depth = [], rest.start + 1, 0
        for at in rest:
            word = self._tokens[at].text
            depth += (word == opener) - (word == closer)
            if not depth or (depth == 1 and word == ","):
                arguments.append(range(start, at))
                start = at + 1
            if not depth:
                self._spend(at - rest.start)
                return arguments
        raise self._error(f"@{name[:40]}{opener} is never closed")

    def _call(self, name: str, arguments: list[Span]) -> list[Line]:
        def expect(least: int, most: int | None, form: str) -> None:
            if not least <= len(arguments) <= (most or len(arguments)):
                raise self._error(f"expected @{name}({form}), got {len(arguments)} arguments")

        if name == "for":
            expect(4, None, "name, start, stop, [step,] text")
            return self._repeat(arguments)
        if name == "if":
            expect(2, 3, "condition, text[, other text]")
            chosen = arguments[1:2] if self._integer(arguments[0]) else arguments[2:]
            return self._expand(chosen[0]) if chosen else []
        if name == "define":
            value = self._text(range(arguments[1].start, arguments[-1].stop)) if arguments[1:] else ""
            return self._define({self._name(arguments[0]): value.strip()})
        if name == "alias":
            expect(2, 2, "name, tensor")
            alias, tensor = map(self._name, arguments)
            self._rank(tensor)
            return self._define(alias_names(alias, tensor, self._names))
        if name == "is_def":
            expect(1, 1, "name")
            asked = self._name(arguments[0])
            return [self._piece(str(int(asked in self._names or f"#{asked}" in self._names)))]
        if name == "strcmp":
            expect(2, 2, "text, text")
            a, b = map(self._text, arguments)
            return [self._piece(str((a > b) - (a < b)))]
        return self._element(name, arguments)

    def _repeat(self, arguments: list[Span]) -> list[Line]:
        name = self._name(arguments[0])
        start, stop = self._integer(arguments[1]), self._integer(arguments[2])
        step = self._integer(arguments[3]) if len(arguments) > 4 else 1
        if not step or (stop - start) % step or not 0 <= (stop - start) // step < MAX_REPEATS:
            raise self._error(f"@for from {start} by {step} does not meet {stop} in under {MAX_REPEATS} steps")
        body = range(arguments[4 if len(arguments) > 4 else 3].start, arguments[-1].stop)
        outer = {name: self._names[name]} if name in self._names else {}
        pieces = []
        for value in range(start, stop, step):
            self._names[name] = str(value)
            pieces += self._expand(body)
        self._names.pop(name, None)
        self._names.update(outer)
        return pieces

    def _element(self, tensor: str, indices: list[Span]) -> list[Line]:
        if (rank := self._rank(tensor)) != len(indices):
            raise self._error(f"@{tensor} takes {rank} indices, one for each dimension, and has {len(indices)}")
        pieces = [self._piece(f"{tensor}_p[")]
        for d, index in enumerate(indices):
            pieces += [self._piece("+(" if d else "("), *self._expand(index), self._piece(f")*{tensor}_stride{d}")]
        return [*pieces, self._piece("]")]

    def _rank(self, tensor: str) -> int:
        if not re.fullmatch(r"[0-9]{1,2}", rank := self._names.get(f"{tensor}_dim", "")):
            known = [name.removesuffix("_dim") for name in self._names if name.endswith("_dim")][:20]
            raise self._error(f"'{tensor[:40]}' is not a macro, nor one of the tensors: {', '.join(known) or 'none'}")
        return int(rank)

    def _define(self, names: dict[str, str]) -> list[Line]:
        self._names.update(names)
        lines = [line.text for line in definitions(names, self._line)]
        return [self._piece(text) for line in lines for text in ("\n", line, "\n")]

    def _text(self, span: Span) -> str:
        return "".join(" " if piece.text == "\n" else piece.text for piece in self._expand(span))

    def _name(self, span: Span) -> str:
        if not re.fullmatch(r"[A-Za-z_]\w{0,199}", name := self._text(span).strip()):
            raise self._error(f"expected a name, got '{name[:40]}'")
        return name

    def _integer(self, span: Span) -> int:
        try:
            # Evaluating a character costs several times more than copying it.
            return arithmetic.evaluate(self._text(span), self._names, lambda read: self._spend(2 * read))
        except arithmetic.Invalid as error:
            raise self._error(str(error)) from None
