"""Finds the functions that C++ text defines, and the names of their parameters. Types are the compiler's job."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opweld.source.tokens import Token, tokenize

_ATTRIBUTES = {"__attribute__", "__declspec", "alignas", "decltype", "noexcept", "requires", "throw"}
_ATTRIBUTES |= {"__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__align__", "__block_size__"}
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict", "__grid_constant__", "struct", "typename"}
_TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "auto"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class TemplateParameter(NamedTuple):
    name: str
    is_type: bool
    default: tuple[str, ...]
    """The tokens of its default; empty if it has none."""


class Function(NamedTuple):
    name: str
    """With its namespaces."""
    is_kernel: bool
    template: tuple[TemplateParameter, ...]
    parameters: tuple[str, ...]
    """An unnamed one is the empty string."""
    line: int
    start: int
    """The offset of its head's first token."""
    words: tuple[str, ...]
    """The tokens of its head and body."""
    head_length: int
    """How many of `words` belong to the head."""
    is_specialisation: bool

    def answers_to(self, name: str) -> bool:
        return self.name == name or self.name.endswith(f"::{name}")


def scan(text: str) -> list[Function]:
    """The functions defined outside classes, in order, without specialisations of templates.

    Macros are not expanded, and every `#if` but `#if 0` is read.
    """
    return [function for function in scan_tokens(text, tokenize(text)) if not function.is_specialisation]


def scan_tokens(text: str, tokens: Iterable[Token]) -> list[Function]:
    """As `scan`, for some of the text's tokens, and with the specialisations."""
    line_starts = list(itertools.accumulate(len(line) + 1 for line in text.split("\n")))
    functions = (
        _function(scopes, head, body, line_starts) for scopes, head, body in _definitions(_live_tokens(tokens))
    )
    return [function for function in functions if function]


def named_pieces(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The name and the tokens of each function, class and macro that the text defines outside all others."""
    tokens = list(tokenize(text))
    for token in tokens:
        if token.kind == "directive" and (macro := re.match(r"\s*#\s*define\s+((\w+).*)", token.text, re.DOTALL)):
            yield macro[2], tuple(inner.text for inner in tokenize(macro[1]))
    for scopes, head, body in _definitions(_live_tokens(tokens)):
        words = tuple(token.text for token in (*head, *body))
        if function := _function(scopes, head, body, []):
            yield function.name.rpartition("::")[2], words
        else:
            yield from (
                (name.text, words) for word, name in itertools.pairwise(head) if word.text in ("struct", "class")
            )


def _live_tokens(tokens: Iterable[Token]) -> Iterator[Token]:
    """Drops `#if 0` parts, and later branches of an `#if` whose first one leaves a bracket open."""
    depth = 0
    branches: list[tuple[int, bool]] = []  # the depth at each open #if, and whether its branch is dropped
    for token in tokens:
        if token.kind != "directive":
            if not (branches and branches[-1][1]):
                depth += (token.text in _CLOSERS) - (token.text in _CLOSERS.values())
                yield token
        elif match := re.match(r"\s*#\s*(if|el|endif)\w*\s*(0\s*(?:$|/))?", token.text):
            start = branches.pop()[0] if match[1] != "if" and branches else depth
            if match[1] != "endif":
                inside_dropped = bool(branches) and branches[-1][1]
                branches.append((start, inside_dropped or bool(match[2]) or start != depth))


def _definitions(tokens: Iterator[Token]) -> Iterator[tuple[list[str], list[Token], list[Token]]]:
    """The namespaces around each top-level body, the tokens that lead up to it, and its own."""
    scopes: list[str] = []
    head: list[Token] = []
    parentheses = 0
    for token in tokens:
        if token.text == "{" and not parentheses:
            words = [t.text for t in head]
            if "namespace" in words:
                scopes.append("".join(words[words.index("namespace") + 1 :]))
            elif words[-2:] == ["extern", '"C"']:
                scopes.append("")
            else:
                body, depth = [], 1
                while depth and (inner := next(tokens, None)):
                    depth += (inner.text == "{") - (inner.text == "}")
                    body.append(inner)
                yield scopes, head, body
            head = []
        elif token.text in ";}" and not parentheses:
            if token.text == "}" and scopes:
                scopes.pop()
            head = []
        else:
            parentheses = max(0, parentheses + (token.text == "(") - (token.text == ")"))
            head.append(token)


def _function(scopes: list[str], head: list[Token], body: list[Token], line_starts: list[int]) -> Function | None:
    words = [token.text for token in head]
    template: list[list[Token]] = []
    found, is_specialisation = None, False
    i = 0
    while i < len(words):
        if words[i : i + 2] == ["template", "<"]:
            template, i = split(head, i + 1)
            found, is_specialisation = None, not template
        elif words[i] == "<" and is_specialisation and head[i - 1].kind == "name":
            named, i = i - 1, split(head, i)[1]
            if words[i : i + 1] == ["("]:
                parameters, i = split(head, i)
                found = head[named], parameters
        elif words[i] == "(":
            parameters, after = split(head, i)
            # The last candidate wins: earlier ones are macros, such as one for launch bounds.
            if i and head[i - 1].kind == "name" and words[i - 1] not in _ATTRIBUTES:
                found = head[i - 1], parameters
            i = after
        elif words[i] == "=":
            return None
        else:
            i += 1
    if found is None:
        return None
    name, parameters = found
    if [[token.text for token in parameter] for parameter in parameters] == [["void"]]:
        parameters = []
    return Function(
        name="::".join([*filter(None, scopes), name.text]),
        is_kernel="__global__" in words,
        template=tuple(map(_template_parameter, template)),
        parameters=tuple(_declared_name(_cut_default(parameter)[0]) for parameter in parameters),
        line=bisect.bisect(line_starts, name.start) + 1,
        start=head[0].start,
        words=tuple(token.text for token in (*head, *body)),
        head_length=len(head),
        is_specialisation=is_specialisation,
    )


def split(tokens: Sequence[Token], opening: int) -> tuple[list[list[Token]], int]:
    """The comma-separated parts inside the bracket at `opening`, and the index after its closer."""
    parts: list[list[Token]] = [[]]
    expected = [_CLOSERS.get(tokens[opening].text, ">")]
    i = opening + 1
    while i < len(tokens):
        word, i = tokens[i].text, i + 1
        if word in _CLOSERS:
            expected.append(_CLOSERS[word])
        elif word == "<" and tokens[i - 2].kind == "name" and (len(expected) == 1 or expected[-1] == ">"):
            expected.append(">")
        elif word in _CLOSERS.values():
            while expected and expected.pop() != word:  # a `<` that was a comparison never closes
                pass
        elif word == ">" == expected[-1]:
            expected.pop()
        if not expected:
            break
        if word == "," and len(expected) == 1:
            parts.append([])
        else:
            parts[-1].append(tokens[i - 1])
    return [part for part in parts if part], i


def _cut_default(tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    cut = next((i for i, token in enumerate(tokens) if token.text == "="), len(tokens))
    return tokens[:cut], tokens[cut + 1 :]


def _declared_name(tokens: list[Token]) -> str:
    outer, i = [], 0
    while i < len(tokens):
        if tokens[i].text in ("(", "[", "<"):
            i = split(tokens, i)[1]
            continue
        if tokens[i].text not in _QUALIFIERS and tokens[i].text != "__attribute__":
            outer.append(tokens[i])
        i += 1
    named = len(outer) > 1 and outer[-1].kind == "name" and outer[-2].text != "::"
    return outer[-1].text if named and outer[-1].text not in _TYPE_WORDS else ""


def _template_parameter(tokens: list[Token]) -> TemplateParameter:
    declaration, default = _cut_default(tokens)
    words = [token.text for token in declaration]
    is_type = words[:1] in (["typename"], ["class"]) and len(words) <= 2
    name = "".join(words[1:]) if is_type else _declared_name(declaration)
    return TemplateParameter(name, is_type, tuple(token.text for token in default))
