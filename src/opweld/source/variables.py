"""Rewrites the declarations of `__shared__` variables and, for checked mode, of `__device__` ones."""

from __future__ import annotations

from collections.abc import Iterator

from opweld.source.code import Code

DEVICE = "__ow_device__"
"""What `__device__`, `__constant__` and `__managed__` expand to in checked mode."""

_ATTRIBUTES = {"__attribute__", "alignas"}
_STORAGE = {"__shared__", "static", "extern"}
# Another file, an initialiser or a constant expression may use such a variable.
_UNWATCHED = {"extern", "inline", "constexpr", "template", "operator", "typedef", "__shared__"}


def rewrite_shared(code: Code, checked: bool) -> None:
    """A static variable becomes thread-local. Any other becomes a reference to the runtime's memory."""
    externs: set[tuple[int, str]] = set()  # C++ lets a scope declare one twice, but not a reference
    for mark, first, end in _declarations(code, "__shared__"):
        labels = [i for i in code.outermost(first, mark) if code.words[i] == ":"]
        first = labels[-1] + 1 if labels else first
        outer = list(code.outermost(first, end))
        words = {code.words[i] for i in outer}
        if "=" in words:
            code.replace(
                first, 'static_assert(false, "a __shared__ variable cannot have an initialiser");', through=end
            )
            continue
        for i in outer:
            if code.words[i] in _STORAGE:
                code.replace(i, "")
            elif code.words[i] == "alignas":  # CUDA takes it in the middle of a declaration, and C++ does not
                code.replace(i, "", through=code.closer.get(i + 1))
        if not (checked or "extern" in words):
            alignment = 128 if "alignas" in words else 16  # kernels read shared arrays as float4 without asking
            code.replace(mark, f"static thread_local __attribute__((aligned({alignment})))")
            continue
        code.replace(mark, "typedef")
        references = []
        for i in _declared_names(code, first, end):
            name = code.words[i]
            code.replace(i, f"ow_shared_{name}")
            if "extern" not in words:
                references.append(f" static char ow_key_{name};")
                references.append(_reference(name, f'static_shared<ow_shared_{name}>(&ow_key_{name}, "{name}")'))
            elif (code.scope[mark], name) not in externs:
                externs.add((code.scope[mark], name))
                references.append(_reference(name, f'dynamic_shared<ow_shared_{name}>("{name}")'))
        code.append(end, "".join(references))


def watch_device_variables(code: Code) -> None:
    """Each keeps its value under another name, and becomes a reference to the copy that checked mode watches."""
    declarations = [(first, end) for mark, first, end in _declarations(code, DEVICE) if _is_variable(code, mark)]
    used_elsewhere: set[str] = set()
    for first, end in declarations:
        value = code.find(first, "=", "{", ";")
        used_elsewhere.update(code.words[first if "extern" in code.words[first:value] else value : end])
    for first, end in declarations:
        words = set(code.words[first : code.find(first, "=", "{", ";")])
        names = _declared_names(code, first, end)
        if words & _UNWATCHED or not all(_is_declarator(code, i) for i in names):
            continue
        references = []
        for i in names:
            name, is_constant = code.words[i], "const" in words and code.words[i + 1] != "["
            if name not in used_elsewhere and not is_constant:
                code.replace(i, f"ow_value_{name}")
                references.append(_reference(name, f'device_variable(ow_value_{name}, "{name}")'))
        code.append(end, "".join(references))


def _reference(name: str, memory: str) -> str:
    return f" static thread_local auto& {name} = ::ow::emulate::{memory};"


def _declarations(code: Code, word: str) -> Iterator[tuple[int, int, int]]:
    """The first `word` of each statement, the statement's first token, and its semicolon. None is inside another."""
    done = -1
    for mark in code.where(word):
        first, end = code.lead[mark], code.find(mark, ";")
        if first > done and code.words[end] == ";":
            yield mark, first, end
            done = end if word != DEVICE or _is_variable(code, mark) else first


def _is_variable(code: Code, mark: int) -> bool:
    """Rather than a function or a lambda."""
    i = code.find(mark, "(", ";", "=", "{")
    while code.words[i] == "(" and code.words[i - 1] in _ATTRIBUTES:
        i = code.find(code.closer.get(i, i) + 1, "(", ";", "=", "{")
    return code.words[i] != "(" and {"=", "["}.isdisjoint(code.words[code.lead[mark] : mark])


def _declared_names(code: Code, first: int, end: int) -> list[int]:
    """The last name before each declarator's initialiser."""
    found = []
    for start, stop in code.split(first, end):
        outer = code.outermost(start, min(stop, code.find(start, "=", ";")))
        found += [i for i in outer if code.is_name(i) and code.words[i] not in (*_ATTRIBUTES, *_STORAGE, DEVICE)][-1:]
    return found


def _is_declarator(code: Code, name: int) -> bool:
    """Rather than a type, or a member that its class declared."""
    before, after = code.words[name - 1], code.words[name + 1]
    is_type = {before, code.words[name]} & {"::", "->", "struct", "class", "union", "enum"}
    return not is_type and after in (";", ",", "=", "{", "[", *_ATTRIBUTES)
