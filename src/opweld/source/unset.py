"""For checked mode: finds the local variables of device code that are declared with no value.

emulate/unset.h gives them a marker value. The compiler decides which types need one.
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
    *("goto", "new", "delete", "sizeof", "asm", "__asm", "__asm__", "__extension__", "__label__"),
    *("and", "or", "not", "xor", "bitand", "bitor", "compl", "and_eq", "or_eq", "xor_eq", "not_eq"),
    *("using", "typedef", "namespace", "struct", "class", "union", "enum"),
    *("static", "extern", "thread_local", "__thread", "__shared__", variables.DEVICE),
}
_NOT_TYPES = {"__attribute__", "alignas", "const", "volatile"}


def give_values(code: Code) -> None:
    function_of = syntax.functions(code)
    on_device = {-1: False}
    for brace in sorted(set(function_of) - {-1}):
        head = code.words[code.lead[brace] : brace]
        on_device[brace] = KERNEL in head or variables.DEVICE in head or on_device[function_of[brace]]
    known = syntax.variable_names(code)
    for end in code.where(";"):
        # The last statement of a block may be its value, as in `({ a * b; })`.
        if on_device[function_of[end]] and code.words[code.find(end)] == "}" and code.words[end + 1] != "}":
            names = _without_value(code, code.lead[end], end, known)
            code.append(
                end, "".join(f' ::ow::emulate::unset(__builtin_addressof({name}), "{name}");' for name in names)
            )


def _without_value(code: Code, first: int, end: int, known: set[str]) -> Iterator[str]:
    """What the statement declares as `name` or `name[size]`, unless a later initialiser may set it."""
    words = code.words
    while words[first] == "," and first - 1 in code.opener:  # after an initialiser in braces
        first = code.lead[code.opener[first - 1]]
    first = _past_labels_and_attributes(code, first)
    names = variables.declared_names(code, first, end)
    if not names or not _is_type(code, first, names[0], known):
        return
    stop = _first_doubt(code, first, end)
    last_mention = {words[i]: i for i in range(first, end)}
    for i in names:
        after = i + 1
        while (opening := after + (words[after] == "__attribute__")) in code.closer and words[after] != "(":
            after = code.closer[opening] + 1
        if i < stop and words[after] in (",", ";") and words[i] not in _NOT_LOCAL and last_mention[words[i]] == i:
            yield words[i]


def _first_doubt(code: Code, first: int, end: int) -> int:
    """Where commas may begin to belong to an expression, as in `f<a, b, c < d>()` and `a ? b, c, d : e`."""
    last_angle = max((i for i in code.level(first, end) if code.words[i] == ">"), default=first)
    for i in code.outermost(first, end):
        if (code.words[i] == "<" and i < last_angle) or (
            code.words[i] == "?" and code.words[code.find(i, ",", ":")] == ","
        ):
            return i
    return end


def _past_labels_and_attributes(code: Code, i: int) -> int:
    while True:
        if code.words[i : i + 2] == ["[", "["] and i in code.closer:
            i = code.closer[i] + 1
        elif code.words[i + (length := 2 if code.words[i] == "case" else 1)] == ":" and code.is_name(i):
            i += length + 1
        else:
            return i


def _is_type(code: Code, first: int, end: int, known: set[str]) -> bool:
    """Whether the range is a type: not a factor, a `known` variable, or the end of a declaration with braces."""
    words, kind = code.words, code.outermost(first, end)
    if not kind or kind[0] != first or words[kind[-1]] == "::":
        return False
    core = [words[i] for i in kind if words[i] not in _NOT_TYPES]
    if not core or core[0] == "*" or (core[1:] == ["*"] and words[first] in known):
        return False
    return all(words[i] not in _NOT_LOCAL if code.is_name(i) else words[i] in ("::", "*") for i in kind)
