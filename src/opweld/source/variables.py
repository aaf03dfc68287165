"""Rewrites the declarations of `__shared__` variables and, for checked mode, of `__device__` ones.

Types are never parsed. A declaration keeps its text, and the compiler is asked for what it declares.
"""

from __future__ import annotations

import functools
import warnings
from collections import defaultdict
from collections.abc import Iterator

from opweld.source.code import Code

DEVICE = "__ow_device__"
"""What `__device__`, `__constant__` and `__managed__` expand to in checked mode."""

_ATTRIBUTES = {"__attribute__", "alignas"}
_STORAGE = {"__shared__", "static", "extern"}
_TYPE_KEYS = {"struct", "class", "union", "enum"}
# Variables with these are not checked: another file, an initialiser or a constant expression may use them.
_UNWATCHED = {"extern", "inline", "constexpr", "template", "operator", "typedef", "__shared__"}
_DEEPEST_UNION = 8


def rewrite(code: Code, checked: bool) -> None:
    references = _References(code)
    for mark, first, end in _declarations(code, "__shared__"):
        labels = [i for i in code.outermost(first, mark) if code.words[i] == ":"]
        _rewrite_shared(code, references, mark, labels[-1] + 1 if labels else first, end, checked)
    if checked:
        _watch_device_variables(code, references)
    references.keep_declared_types()


class _References:
    """The references that replace variables whose memory the runtime manages."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._scopes: dict[str, set[int]] = {}

    def declare(self, after: int, name: str, memory: str) -> None:
        """C++ lets a scope declare an `extern` variable twice, but not a reference."""
        code, scopes = self._code, self._scopes.setdefault(name, set())
        if (scope := code.scope[after]) in scopes:
            return
        scopes.add(scope)
        reference = f" static thread_local auto& {name} = {memory};"
        code.append(after, reference)
        # A jump to a later label would leave the reference unbound.
        for colon in self._labels[scope] if scope in code.closer else ():
            if colon > after:
                code.append(colon, f" {{{reference}")
                code.prepend(code.closer[scope], "}")

    @functools.cached_property
    def _labels(self) -> dict[int, list[int]]:
        """For each scope, the colons of the labels directly in it."""
        code, colons = self._code, defaultdict(list)
        for i in code.where(";", "{", "}"):
            while code.is_name(i + 1):
                i = code.find(i + 1, ":", ";") if code.words[i + 1] == "case" else i + 2
                if code.words[i] != ":":
                    break
                colons[code.scope[i]].append(i)
        return colons

    def keep_declared_types(self) -> None:
        """`decltype(name)` must not turn into a reference."""
        code = self._code
        for i in code.where("decltype"):
            if code.closer.get(i + 1) == i + 3 and (scopes := self._scopes.get(code.words[i + 2])):
                scope = code.scope[i]
                while scope >= 0 and scope not in scopes:
                    scope = code.scope[scope]
                if scope in scopes:
                    code.prepend(i, " ::ow::emulate::Referred<")
                    code.append(i + 3, "> ")


def _rewrite_shared(code: Code, references: _References, mark: int, first: int, end: int, checked: bool) -> None:
    """A static variable becomes thread-local. Any other becomes a reference to the runtime's memory."""
    outer = code.outermost(first, end)
    words = {code.words[i] for i in outer}
    if "=" in words:
        code.replace(first, 'static_assert(false, "a __shared__ variable cannot have an initialiser");', through=end)
        return
    alignments = [(i, code.closer.get(i + 1, i)) for i in outer if code.words[i] == "alignas"]
    for i, last in [*alignments, *((i, i) for i in outer if code.words[i] in _STORAGE)]:
        code.replace(i, "", through=last)
    members = [code.words[i] for i in _anonymous_members(code, end)]
    if members:
        warnings.warn(
            f"nvcc ignores the __shared__ of an anonymous union, so on a GPU each thread has its own '{members[0]}'. "
            "On the CPU it is shared. Name the union: __shared__ union { ... } name;",
            stacklevel=1,
        )
    if "extern" in words or (checked and "template" not in words):
        code.replace(mark, "typedef")
        for i in [] if members else _names_after_type(code, mark, end):
            code.replace(i, f"ow_shared_{code.words[i]}")
            references.declare(end, code.words[i], _shared_memory(code, end, code.words[i], "extern" in words))
        if members:
            code.prepend(end, f" ow_shared_{members[0]}")
            references.declare(end, f"ow_union_{members[0]}", _shared_memory(code, end, members[0], False))
    else:
        # Kernels read shared arrays as float4 without asking.
        code.replace(mark, "static thread_local __attribute__((aligned(16)))")
        # CUDA takes `alignas` anywhere in a declaration, and C++ only at its start.
        code.prepend(first, "".join(f"{code.spelling(i, last + 1)} " for i, last in alignments))
        if members:
            code.prepend(end, f" ow_union_{members[0]}")
    for member in members:
        references.declare(end, member, f"ow_union_{members[0]}.{member}")


def _shared_memory(code: Code, end: int, name: str, is_extern: bool) -> str:
    if is_extern:
        return f'::ow::emulate::dynamic_shared<ow_shared_{name}>("{name}")'
    code.append(end, f" static char ow_key_{name};")
    return f'::ow::emulate::static_shared<ow_shared_{name}>(&ow_key_{name}, "{name}")'


def _anonymous_members(code: Code, end: int, depth: int = 0) -> Iterator[int]:
    """The names that `union { int a; float b; };` declares, if that is what ends here."""
    brace = code.opener.get(end - 1, 0)
    if code.words[end - 1] != "}" or code.words[brace - 1] not in ("union", "struct") or depth == _DEEPEST_UNION:
        return
    first = brace + 1
    for stop in code.level(first, end - 1):
        if code.words[stop] == ";":
            is_nested = code.words[stop - 1] == "}"
            yield from _anonymous_members(code, stop, depth + 1) if is_nested else _names_after_type(code, first, stop)
            first = stop + 1


def _watch_device_variables(code: Code, references: _References) -> None:
    """Each keeps its value under another name, and becomes a reference to the copy that checked mode watches."""
    declarations = [(first, end) for mark, first, end in _declarations(code, DEVICE) if _is_variable(code, mark)]
    used_elsewhere: set[str] = set()
    for first, end in declarations:
        value = code.find(first, "=", "{", ";")
        used_elsewhere.update(code.words[first if "extern" in code.words[first:value] else value : end])
    for first, end in declarations:
        words = set(code.words[first : code.find(first, "=", "{", ";")])
        names = declared_names(code, first, end)
        if words & _UNWATCHED or not all(_is_declarator(code, i) for i in names):
            continue
        for i in names:
            name, is_constant = code.words[i], "const" in words and code.words[i + 1] != "["
            if name not in used_elsewhere and not is_constant:
                code.replace(i, f"ow_value_{name}")
                references.declare(end, name, f'::ow::emulate::device_variable(ow_value_{name}, "{name}")')


def _declarations(code: Code, word: str) -> Iterator[tuple[int, int, int]]:
    """The first `word` of each statement, the statement's first token, and its semicolon. None is inside another."""
    done = -1
    for mark in code.where(word):
        first, end = code.lead[mark], code.find(mark, ";")
        if first > done and code.words[end] == ";":
            yield mark, first, end
            done = end if word != DEVICE or _is_variable(code, mark) else first


def _is_variable(code: Code, mark: int) -> bool:
    """Whether the declaration is of a variable, rather than a function or a lambda."""
    i = code.find(mark, "(", ";", "=", "{")
    while code.words[i] == "(" and code.words[i - 1] in _ATTRIBUTES:
        i = code.find(code.closer.get(i, i) + 1, "(", ";", "=", "{")
    return code.words[i] != "(" and {"=", "["}.isdisjoint(code.words[code.lead[mark] : mark])


def _names_after_type(code: Code, first: int, end: int) -> list[int]:
    """The names in a declaration without initialisers. There, any `>` or `}` belongs to the type."""
    start = max(
        (code.closer.get(i, i) + 1 for i in code.level(first, end) if code.words[i] in (">", "{")), default=first
    )
    return declared_names(code, start, end)


def declared_names(code: Code, first: int, end: int) -> list[int]:
    """The last name before each declarator's initialiser. That of `int (*p)[4]` is in its parentheses."""
    found = []
    for start, stop in code.split(first, end):
        stop = min(stop, code.find(start, "=", ";"))
        for i in code.level(start, stop):
            if code.words[i : i + 2] == ["(", "*"] and code.words[code.closer.get(i, i) + 1] in ("[", "("):
                start, stop = i + 1, code.closer.get(i, i)
                break
        outer = code.outermost(start, stop)
        found += [i for i in outer if code.is_name(i) and code.words[i] not in (*_ATTRIBUTES, *_STORAGE, DEVICE)][-1:]
    return found


def _is_declarator(code: Code, name: int) -> bool:
    """Whether the name is being declared here: not a type, nor a member that its class has declared."""
    before, after = code.words[name - 1], code.words[name + 1]
    is_type = {before, code.words[name]} & {"::", "->", *_TYPE_KEYS}
    return not is_type and after in (";", ",", "=", "{", "[", *_ATTRIBUTES)
