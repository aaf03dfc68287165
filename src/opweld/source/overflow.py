"""Gives a GPU's results where a real number does not fit an integer, or a shift moves every bit out.

Types are not known here. The inserted code has an effect only if it converts a floating-point number to an integer.
"""

from __future__ import annotations

import re

from opweld.source import syntax
from opweld.source.code import Code

_INTEGER = re.compile(r"(?:un)?signed|u?(?:char|short|int|long)|u?int\d+_t|s?size_t|ptrdiff_t|\w*index_t")
_REAL = re.compile(r"(?:float|double)[234]?|vec[234]|\w*scalar_t\w*|acc_t|opmath_t|[Rr]eal|D?[Tt]ype|T")
_REAL_VALUE = re.compile(
    r"(?:floor|ceil|round|rint|nearbyint|trunc|sqrt|log2?|exp|pow|fmin|fmax|fabs)f?|\d*\.\d.*|\d+\..*"
)
_INDICES = {"threadIdx", "blockIdx", "blockDim", "gridDim"}
_BEFORE_VALUE = {"(", "[", "{", ",", "?", ":", "=", "return", "&", "|", "^", "&&", "||", "==", "!=", "<", "<=", ">="}
_BEFORE_VALUE |= {f"{sign}=" for sign in "+-*/%&|^"}
_ARITHMETIC = {"+", "-", "*", "/", "%", "!", "~"}
_NO_CONVERSION = {"auto", "using", "typedef", "namespace", "template", "enum", "constexpr", "operator"}


def saturate(code: Code) -> None:
    words, functions = code.words, syntax.functions(code)
    distinct = set(words)
    integers, reals = ({word for word in distinct if kind.fullmatch(word)} for kind in (_INTEGER, _REAL))
    real_names = _declared(code, reals)
    only_real = real_names - _declared(code, integers)
    signs = real_names | reals | {word for word in distinct if _REAL_VALUE.fullmatch(word)}
    for i, word in enumerate(words):
        if functions[i] < 0:
            continue
        if word in integers and words[i + 1] not in integers:
            _cast(code, i, integers)
        elif word == "=" and words[i - 2] not in reals:
            _store(code, i, signs, only_real)
        elif word[:1].isdigit():
            _shift(code, i)


def _declared(code: Code, types: set[str]) -> set[str]:
    """The names that follow one of the types."""
    names = set()
    for i in code.where(*types):
        while code.words[i + 1] in ("*", "&", "const", "__restrict__"):
            i += 1
        if code.is_name(i + 1):
            names.add(code.words[i + 1])
    return names


def _cast(code: Code, last: int, integers: set[str]) -> None:
    """`(int)x`, `int(x)` or `static_cast<int>(x)`, where `last` ends the type."""
    words, first = code.words, last
    while words[first - 1] in integers or words[first - 1] in ("const", "std", "::"):
        first -= 1
    if words[first - 2 : first] == ["static_cast", "<"] and words[last + 1 : last + 3] == [">", "("]:
        value = range(last + 3, code.closer.get(last + 2, 0))
    elif words[first - 1] == "(" and words[last + 1] == ")":
        is_call = code.is_name(first - 2) and words[first - 2] != "return"
        value = range(last + 2, 0 if is_call else _operand_end(code, last + 2))
    elif words[last + 1] == "(" and words[first - 1] in (_BEFORE_VALUE | _ARITHMETIC) - {"{", ":"}:
        close = code.closer.get(last + 1, 0)
        is_type = words[close + 1] in ("(", "[") or (words[first - 1] in ("<", ",") and words[close + 1] == ">")
        is_type |= words[last + 2] in (*syntax.BUILT_IN_TYPES, "const") and words[last + 3] != "("
        value = range(last + 2, 0 if is_type else close)
    else:
        return
    is_index = len(value) == 3 and words[value.start] in _INDICES
    if not is_index and any(code.is_name(i) or _REAL_VALUE.fullmatch(words[i]) for i in value):
        _wrap(code, code.spelling(first, last + 1), value)


def _operand_end(code: Code, i: int) -> int:
    """The end of a cast's operand; 0 if that is unclear, as when `<` may open template arguments."""
    words = code.words
    while words[i] in ("-", "+", "*"):
        i += 1
    if words[i] == "(":
        i = code.closer.get(i, 0) + 1
        if code.is_name(i) or words[i][:1].isdigit() or words[i - 2] in ("*", "&", *syntax.BUILT_IN_TYPES):
            return 0  # another cast
    else:
        i += words[i] == "::"
        if not code.is_name(i) or words[i] in ("sizeof", "alignof", "new"):
            return 0
        i += 1
    while words[i] in ("(", "[", ".", "->", "::"):
        i = code.closer.get(i, i + 1) + 1
    return 0 if words[i] in ("<", "{", "++", "--", "...") or code.is_name(i) else i


def _store(code: Code, equals: int, signs: set[str], only_real: set[str]) -> None:
    """`int i = floor(x);` or `cell.x = x / size;`, where the value looks like a floating-point number."""
    words, end = code.words, code.find(equals, ";")
    if words[end] != ";" or words[equals + 1] in ("{", "["):
        return
    first = syntax.operand_start(code, equals)
    is_declared = first == equals - 1 and code.is_name(first - 1) and words[first - 1] != "else"
    if first == equals or (words[first] in only_real and not is_declared):
        return
    first -= words[first - 1] == "*" and words[first - 2] in (";", "{", "}")
    if not (is_declared or words[first - 1] in (";", "{", "}", ")", ",", "else")):
        return
    value = range(*code.split(equals + 1, end)[0])
    if signs.isdisjoint(words[value.start : value.stop]) or words[value.stop - 1] == ">":
        return  # a null pointer, or the name of a function, would not survive the comma
    is_array = words[equals - 1] == "]" and words[first - 1] == ","
    is_declarator = any(words[i] == "(" and words[i + 1] in ("*", "&") for i in range(first, equals))  # T (*p)[2]
    outer = [words[i] for i in code.level(value.start, value.stop)]
    is_whole = "=" not in outer and outer.count("?") == outer.count(":")
    if is_whole and not (is_array or is_declarator) and _NO_CONVERSION.isdisjoint(words[code.lead[equals] : equals]):
        _wrap(code, f"decltype({code.spelling(first, equals)})", value)


def _wrap(code: Code, type: str, value: range) -> None:
    if value and code.words[value[-1]] != "..." and not any(map(code.is_dropped, (value.start - 1, value[-1]))):
        code.append(value.start - 1, f" (::ow::emulate::Into<{type} >{{}}, ")
        code.append(value[-1], ")")


def _shift(code: Code, i: int) -> None:
    """`1u << n` or `0xffffffff >> n`, where the literal is all of the left operand."""
    words = code.words
    to_the_right = words[i + 1 : i + 3] == [">", ">"] and re.match("0[xX][fF]{8}", words[i])
    count = i + 3 if to_the_right else i + 2
    is_shift = (to_the_right or words[i + 1] == "<<") and (code.is_name(count) or words[count] == "(")
    if is_shift and words[i - 1] in _BEFORE_VALUE and not code.is_dropped(i):
        code.prepend(i, "(::ow::emulate::Shifted{")
        code.append(i, "})")
