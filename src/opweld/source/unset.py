"""For checked mode: finds the local variables of device code that are declared with no value.

emulate/unset.h gives them one, and it is the compiler that knows which types need it.
"""

from __future__ import annotations

from collections.abc import Iterator

from opweld.source import syntax, variables
from opweld.source.code import Code

KERNEL = "__ow_global__"
"""What `__global__` expands to in checked mode."""

_NOT_LOCAL = {
    *syntax.CONTROL,
    *syntax.BEFORE_OPERAND,
    *("goto", "new", "delete", "sizeof", "and", "or", "not", "asm", "__asm", "__asm__", "__extension__"),
    *("using", "typedef", "namespace", "struct", "class", "union", "enum"),
    *("static", "extern", "thread_local", "__thread", "__shared__", variables.DEVICE),
}


def give_values(code: Code) -> None:
    function_of = syntax.functions(code)
    on_device = {-1: False}
    for brace in sorted(set(function_of) - {-1}):
        head = code.words[code.lead[brace] : brace]
        on_device[brace] = KERNEL in head or variables.DEVICE in head or on_device[function_of[brace]]
    for end in code.where(";"):
        if on_device[function_of[end]] and code.words[code.find(end)] == "}":
            names = _without_value(code, code.lead[end], end)
            code.append(
                end, "".join(f' ::ow::emulate::unset(__builtin_addressof({name}), "{name}");' for name in names)
            )


def _without_value(code: Code, first: int, end: int) -> Iterator[str]:
    """What the statement declares as `name` or `name[size]`, unless a later initialiser may set it."""
    words = code.words
    names = variables.declared_names(code, first, end)
    kind = code.outermost(first, names[0]) if names else []
    if not kind or kind[0] != first or words[first] == "*" or words[kind[-1]] == "::":
        return
    if not all(words[i] not in _NOT_LOCAL if code.is_name(i) else words[i] in ("::", "*") for i in kind):
        return
    last_mention = {words[i]: i for i in range(first, end)}
    for i in names:
        after = i + 1
        while words[after] == "[" and after in code.closer:
            after = code.closer[after] + 1
        if words[after] in (",", ";") and words[i] not in _NOT_LOCAL and last_mention[words[i]] == i:
            yield words[i]
