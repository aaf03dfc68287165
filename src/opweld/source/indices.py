"""A thread's index in its grid: `int i = blockIdx.x * blockDim.x + threadIdx.x;` and its other spellings."""

from __future__ import annotations

import re

from opweld.source.code import Code

_WIDE = r"(?:int64_t|uint64_t|size_t|longlong|long)"
_WIDENED = rf"(?:static_cast<{_WIDE}>|{_WIDE})\((block\w+\.x)\)|\({_WIDE}\)(block\w+\.x)"
_BLOCK_START = r"\(?(?:blockIdx\.x\*blockDim\.x|blockDim\.x\*blockIdx\.x)\)?"
_INDEX = rf"{_BLOCK_START}\+threadIdx\.x|threadIdx\.x\+{_BLOCK_START}"
_ANY_BLOCK, _ANY_SIZE = r"[\w:<>()]*blockIdx\.x\)*", r"\(*(?:[\w:<>()]*blockDim\.x|\d\w*)\)*"
_ANY_START = rf"{_ANY_BLOCK}\*{_ANY_SIZE}|{_ANY_SIZE}\*{_ANY_BLOCK}"
_ANY_INDEX = rf"(?:{_ANY_START})\+[\w:<>()]*threadIdx\.x|threadIdx\.x\)*\+(?:{_ANY_START})"
_SIGNED_TYPES = ("int", "int32_t", "int64_t", "long")
_TYPES = (*_SIGNED_TYPES, "uint64_t", "size_t")
_LONGEST = 40
_USABLE = "::ow::emulate::has_grid_index(&blockIdx, &blockDim, &threadIdx)"
_OPERATOR_NAMES = {"and", "or", "xor", "bitand", "bitor", "not_eq"}
_IN_A_BOUND = {".", "->", "::", "*", "/", "+", "-", "(", "["}


def read_counter(code: Code, equals: int) -> None:
    """Rewrites the usual declaration of the index to read the loop counter in emulate/launch.h."""
    if counter := _counter(code, equals):
        type = code.words[_type(code, equals)]
        code.append(equals, f" {_USABLE} ? ({type})::ow::emulate::grid_index.{counter} : ({type})(")
        code.prepend(code.find(equals, ";"), ")")
        if counter == "as_int" and (bound := _bound(code, equals)):
            code.append(bound.start - 1, f" (::ow::emulate::BoundOfIndex{{{_USABLE}}}, ")
            code.prepend(bound.stop, ")")


def _bound(code: Code, equals: int) -> range | None:
    """The `n` of `if (i < n)` or `if (i >= n)`, if that is the first use of the index and runs only once."""
    words, name, scope = code.words, code.words[equals - 1], code.scope[equals]
    rest = words[equals : code.closer.get(scope, 0)]
    if name not in rest or "goto" in rest or {"(", "static", "thread_local"} & {*words[code.lead[equals] : equals]}:
        return None
    use = equals + rest.index(name)
    if words[use - 3 : use] != [";", "if", "("] or code.scope[use - 2] != scope or words[use + 1] not in ("<", ">="):
        return None
    end = use + 2
    while (
        words[end] in _IN_A_BOUND or words[end].isdigit() or (code.is_name(end) and words[end] not in _OPERATOR_NAMES)
    ):
        end = code.closer.get(end, end) + 1
    return range(use + 2, end) if words[end] in (")", "&&", "||") else None


def is_unusual(code: Code, thread: int) -> bool:
    """Whether this `threadIdx` is in a grid index of a form whose loop the compiler cannot split at `i < n`."""
    words, first = code.words, max(code.lead[thread], thread - _LONGEST)
    near = words[first : thread + _LONGEST]
    if not re.search(_ANY_INDEX, "".join(near[: near.index(";")] if ";" in near else near)):
        return False
    equals = next((i for i in reversed(range(first, thread)) if words[i] == "="), None)
    if equals is None or not _counter(code, equals):
        return True
    at = _type(code, equals)
    return words[at] not in _SIGNED_TYPES or "unsigned" in words[at - 2 : at]


def _type(code: Code, equals: int) -> int:
    return equals - 2 - (code.words[equals - 2] == "const")


def _counter(code: Code, equals: int) -> str | None:
    words, end, at = code.words, code.find(equals, ";"), _type(code, equals)
    if words[at] not in _TYPES or words[end] != ";" or end - equals > _LONGEST:
        return None
    if "threadIdx" not in words[equals:end] or (words[at] == "int" and words[at - 1] in ("long", "unsigned", "short")):
        return None
    plain, widened = re.subn(_WIDENED, r"\1\2", "".join(words[equals + 1 : end]))
    if not re.fullmatch(_INDEX, plain):
        return None
    return "as_int" if words[at] in ("int", "int32_t") else "exact" if widened else "as_unsigned"
