"""Finds the loops of preprocessed CUDA source that may wait for another thread, and makes them yield.

Such a loop has no counter, and reads something volatile or uses an atomic's result, directly or through a function.
They are found by name. A loop that is marked needlessly is a little slower.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from opweld.source import syntax
from opweld.source.code import Code

_POLL = "::ow::emulate::poll()"
_READS = r"atomic[A-Z]\w*|__atomic_\w+|__ldc[gv]|ow_load_anew|ow_atom(?:_cas)?"
_CHANGES = r"\+\+|--|(?:[-+*/%&|^]|<<|>>)?="
_LONGEST_WAIT = 256
_LONGEST_DECLARATION = 64


def give_way(code: Code, checked: bool) -> None:
    """Puts a call at the start of each waiting loop's condition."""
    loops = [i for i in code.where("for", "while") if i + 1 in code.closer]
    if not loops or not (seeing := _volatile_reads(code)):
        return
    words, ends = code.words, syntax.statement_ends(code)
    seen_before = [0, *itertools.accumulate(i in seeing for i in range(len(words)))]
    counting = _counting_functions(code) if checked else set()
    bodies = {ends[i + 1] + 1: i for i in code.where("do")}
    for i in loops:
        before, after = i + 1, code.closer[i + 1]
        first, last = bodies.get(i, i), ends[i]
        if words[i] == "for":
            close, before = after, code.find(i + 2, ";")
            after = code.find(before + 1, ";")
            if after >= close:
                continue
            if before + 1 < after < close - 1:  # a counting loop waits only if its condition does
                first, last = before, after
        if seen_before[last] > seen_before[first] and not _declares(code, before + 1, after):
            if checked and _only_waits(code, bodies.get(i, i), ends[i], range(before, after), counting):
                code.append(before, "::ow::emulate::only_waiting(),")
            code.append(before, _POLL + ("," if before + 1 < after else ""))


def _declares(code: Code, first: int, end: int) -> bool:
    """Whether the condition declares a variable, as `T* p = next()` does. No call can be put before that."""
    value = code.find(first, "=", "{")
    if not first + 1 < value < min(end, first + _LONGEST_DECLARATION) or not syntax.declares_variable(code, value - 1):
        return False
    if code.words[value] == "=":
        return code.words[first] != "*"
    return all(code.is_name(i) or code.words[i] in ("::", "*", "&") for i in code.outermost(first, value))


def _only_waits(code: Code, first: int, last: int, condition: range, counting_functions: set[str]) -> bool:
    """Whether the loop certainly keeps no state between iterations that could end it."""
    if last - first > _LONGEST_WAIT:
        return False
    words, loop = code.words, range(first, last + 1)
    changes = [(i, _changed(code, i)) for i in loop if re.fullmatch(_CHANGES, words[i])]
    changed = {name for _, name in changes}
    counting = {name for i, name in changes if _builds_on(code, i, changed)}
    deciding = set(words[condition.start : condition.stop])
    if not deciding.isdisjoint(changed) or not {"break", "return", "goto"}.isdisjoint(words[first : last + 1]):
        for i in loop:
            if words[i] in syntax.CONTROL:
                deciding.update(words[i : code.closer.get(i + 1, i)])
    return deciding.isdisjoint(counting) and counting_functions.isdisjoint(words[first : last + 1])


def _builds_on(code: Code, operator: int, names: set[str]) -> bool:
    """Whether the change is such as `++` or `+=`, or its new value comes from one of these variables."""
    value = code.words[operator + 1 : min(code.find(operator, ";", ","), operator + _LONGEST_WAIT)]
    return code.words[operator] != "=" or not names.isdisjoint(value)


def _changed(code: Code, operator: int) -> str:
    """The variable that an assignment, `++` or `--` changes: `a` for `a.b[i] += 1`."""
    start = syntax.operand_start(code, operator)
    return next((code.words[i] for i in range(start, start + 4) if code.is_name(i)), "")


def _counting_functions(code: Code) -> set[str]:
    """The names of the functions that may update a counter, which could end their caller's loop."""
    function_of = syntax.functions(code)
    changes = (i for i, word in enumerate(code.words) if re.fullmatch(_CHANGES, word))
    braces = {function_of[i] for i in changes if _builds_on(code, i, {_changed(code, i)})}
    return {"clock", "clock64"} | {code.words[i] for brace in braces - {-1} for i in syntax.function_name(code, brace)}


def _volatile_reads(code: Code) -> set[int]:
    """The tokens that may see what another thread writes: the reads themselves, and names that stand for them."""
    uses = defaultdict(list)
    for i, word in enumerate(code.words):
        uses[word].append(i)
    reads = (i for word in uses if re.fullmatch(_READS, word) for i in uses[word])
    waiting = [i for i in reads if code.words[i - 1] not in (";", "{", "}", "else")] + uses.pop("volatile", [])
    seeing: set[int] = set()
    scopes, types = {-1}, {"volatile"}
    while waiting:
        seeing.add(i := waiting.pop())
        names, scope = list(_variables(code, i, is_type=code.words[i] in types)), code.scope[i]
        if code.words[code.lead[i]] in ("typedef", "using"):
            types.update(code.words[name] for name in names)
        while scope not in scopes:
            scopes.add(scope)
            names += syntax.function_name(code, scope)
            scope = code.scope[scope]
        for name in names:
            if code.is_name(name) and code.words[name] not in syntax.NOT_FUNCTIONS:
                waiting += uses.pop(code.words[name], [])
    return seeing


def _variables(code: Code, i: int, is_type: bool) -> Iterator[int]:
    """The names that become volatile through this token: a variable, a type alias, or `auto p = (volatile T*)q`."""
    if re.fullmatch(_READS, code.words[i]):
        return
    end = code.find(i, ";", ",", "=", "(", "[", "{")
    if (
        is_type
        and end - i < 16
        and all(code.is_name(j) or code.words[j] in ("*", "&", "&&", "::") for j in range(i, end))
    ):
        yield end - 1
    equals = code.find(code.lead[i], "=", ";")
    if equals < i and {"auto", "using"} & set(code.words[max(code.lead[i], equals - 8) : equals]):
        yield equals - 1
