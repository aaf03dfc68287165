"""The structure of C++, as far as tokens alone show it: statements, functions, and where an operand starts."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from opweld.source.code import Code
from opweld.source.variables import DEVICE

CONTROL = {"if", "for", "while", "switch", "catch", "constexpr"}
"""Keywords whose parentheses are not a call."""
BEFORE_OPERAND = {"return", "else", "do", "throw", "case"}
"""Keywords that an expression may follow. Any other name before a name makes a declaration."""
NOT_FUNCTIONS = CONTROL | {"__attribute__", "alignas", "decltype", "operator", "sizeof"}

BUILT_IN_TYPES = {"bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "void"}

_SPECIFIERS = {"const", "volatile", "constexpr", "noexcept", "mutable", "override", "final", "&", "&&", DEVICE}
_LONGEST_TYPE = 64


def statement_ends(code: Code) -> list[int]:
    """For each token, the last of the statement that would begin there."""
    words, count = code.words, len(code.tokens)
    ends = [count] * (count + 3)
    for i in reversed(range(count)):
        if words[i] == "{":
            ends[i] = code.closer.get(i, i)
        elif words[i] == "constexpr" and words[i - 1] == "if":
            ends[i] = _end_of_branches(code, ends, i, is_if=True)
        elif words[i : i + 2] == ["if", "constexpr"]:
            ends[i] = ends[i + 1]
        elif words[i] in ("if", "for", "while", "switch"):
            ends[i] = _end_of_branches(code, ends, i, is_if=words[i] == "if")
        else:
            ends[i] = code.find(ends[i + 1] + 1 if words[i] == "do" else i, ";")
    return ends


def _end_of_branches(code: Code, ends: list[int], keyword: int, is_if: bool) -> int:
    end = ends[code.closer.get(keyword + 1, keyword) + 1]
    return ends[end + 2] if is_if and code.words[end + 1] == "else" else end


def functions(code: Code) -> list[int]:
    """For each token, the brace that opens the innermost function or lambda around it; -1 in a class or outside."""
    semicolons = [0, *itertools.accumulate(word == ";" for word in code.words)]
    owners = {-1: -1}
    for brace in code.where("{"):
        has_statements = semicolons[code.closer.get(brace, brace)] > semicolons[brace]
        if has_statements and _follows_parameters(code, brace):
            owners[brace] = brace
        elif {"struct", "class", "union", "enum"}.isdisjoint(code.words[code.lead[brace] : brace]):
            owners[brace] = owners[code.scope[brace]]
        else:
            owners[brace] = -1
    return [owners[scope] for scope in code.scope]


def _follows_parameters(code: Code, brace: int) -> bool:
    words, i = code.words, _last_of_parameters(code, brace)
    if words[i] != ")" or i not in code.opener:
        return lambda_start(code, brace) is not None
    name = code.opener[i] - 1
    is_literal = words[name] in ("=", ",", "(", "{", "return") and words[name - 1] != "operator"  # (Pair){1, 2}
    return not is_literal and words[name] not in NOT_FUNCTIONS - {"operator"}


def _last_of_parameters(code: Code, brace: int) -> int:
    """If the brace opens a function's body, the `)` of its parameters; for a lambda without any, its `]`."""
    words = code.words
    head = range(max(code.lead[brace], brace - _LONGEST_TYPE), brace)
    arrows = [j for j in head if words[j] == "->" and words[j - 1] in (")", *_SPECIFIERS)]
    return _before_specifiers(code, arrows[-1] if arrows and code.find(arrows[-1], "{") == brace else brace)


def _before_specifiers(code: Code, end: int) -> int:
    words, i = code.words, end - 1
    while True:
        first = code.opener.get(i, i)
        if words[i] in _SPECIFIERS or (first < i and words[first : first + 2] == ["[", "["]):
            i = first - 1
        elif first < i and words[first - 1] in ("__attribute__", "noexcept"):
            i = first - 2
        else:
            return i


def lambda_start(code: Code, brace: int) -> int | None:
    """The `[` of the lambda whose body this opens, if it opens one."""
    words, i = code.words, _last_of_parameters(code, brace)
    if words[i] == ")" and i in code.opener:
        i = _before_specifiers(code, code.opener[i])
    if words[i] != "]" or i not in code.opener:
        return None
    before = code.opener[i] - 1
    is_subscript = words[before] == "]" or (code.is_name(before) and words[before] not in BEFORE_OPERAND)
    return None if is_subscript else before + 1


def declares_variable(code: Code, i: int) -> bool:
    """Whether the token looks like the name of a variable or a parameter, where that is declared."""
    before, after = code.words[i - 1], code.words[i + 1]
    is_type = before in ("typename", "class", "struct", "using", *BEFORE_OPERAND)
    follows_type = before in (">", "*", "&", "&&", "...") or (code.is_name(i - 1) and not is_type)
    follows_type |= before == ")" and code.words[code.opener.get(i - 1, 0) - 1] == "decltype"
    return code.is_name(i) and follows_type and after in (",", ")", "=", ";", "{")


def variable_names(code: Code) -> set[str]:
    return {code.words[i] for i in range(len(code.tokens)) if declares_variable(code, i)} - BUILT_IN_TYPES


def function_name(code: Code, brace: int) -> Iterator[int]:
    """The name of the function or lambda whose body this opens."""
    i = code.find(code.lead[brace], "(", "=", "{")
    while i < brace and code.words[i - 1] == "__attribute__":
        i = code.find(code.closer.get(i, i) + 1, "(", "=", "{")
    if i < brace and code.words[i] in ("(", "=") and code.is_name(i - 1) and code.words[i - 1] not in NOT_FUNCTIONS:
        yield i - 1


def operand_start(code: Code, i: int) -> int:
    """Where the operand that ends before `i` begins: `a::b<c, d>`, `table[i]`, `(*pointer)` or `get().member`."""
    words = code.words
    for _ in range(_LONGEST_TYPE):
        if words[i - 1] in (")", "]") and i - 1 in code.opener:
            if words[code.opener[i - 1] - 1] in CONTROL or _ends_cast(code, i - 1):
                break
            i = code.opener[i - 1]
        elif words[i - 1] == "}" and i - 1 in code.opener:
            brace = code.opener[i - 1]
            if words[i] == "(" and (captures := lambda_start(code, brace)) is not None:
                return captures
            if words[i] not in (".", "->", "(") or not _is_braced_value(code, brace):
                break
            i = brace
        elif words[i - 1] in ("++", "--") and words[i] in (".", "->", "["):
            i -= 1
        elif words[i - 1] == ">" and (angle := _opening_angle(code, i - 1)):
            i = angle
        elif code.is_name(i - 1) and words[i - 1] not in BEFORE_OPERAND:
            i -= 1 + (words[i - 2] == "template")
            if words[i - 1] not in ("::", ".", "->"):
                break
            i -= 1
            if words[i] == "::" and words[i - 1] == ")" and words[code.opener.get(i - 1, 0) - 1] != "decltype":
                break
        else:
            break
    return i


def _ends_cast(code: Code, close: int) -> bool:
    """Whether this closes a cast such as `(float)` or `(T*)`. `(T)` does not count, as it could be a function."""
    is_type = code.words[close - 1] in ("*", "&", *BUILT_IN_TYPES)
    return is_type and code.words[close] == ")"


def _is_braced_value(code: Code, brace: int) -> bool:
    """Whether the brace opens a value such as `Pair{1, 2}`, rather than a block."""
    before = code.words[brace - 1]
    return before == ">" or (code.is_name(brace - 1) and before not in ("try", *BEFORE_OPERAND))


def _opening_angle(code: Code, i: int) -> int | None:
    angles = 1
    for _ in range(4 * _LONGEST_TYPE):
        if code.words[i - 1] in ("", ";", "(", "[", "{", "<<<"):
            break
        i = code.opener.get(i - 1, i - 1)
        angles += (code.words[i] == ">") - (code.words[i] == "<")
        if not angles:
            return i
    return None
