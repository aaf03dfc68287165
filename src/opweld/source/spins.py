"""Finds the loops of preprocessed CUDA source that may wait for another thread, so that they can give way to it.

Such a loop has no count, and reads something volatile or uses an atomic's result, itself or through a function.
This goes by names alone. A loop taken for one by mistake is only a little slower.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from opweld.source import syntax
from opweld.source.code import Code

_POLL = "::ow::emulate::poll()"
_READS = r"atomic[A-Z]\w*|__atomic_\w+|__ldc[gv]"
_DECLARES = r"[\w:<> ]*[\w>] [*& ]*\w+ (?:= [^=]|\{)"


def give_way(code: Code) -> None:
    """Puts a call at the start of each waiting loop's condition."""
    loops = [i for i in code.where("for", "while") if i + 1 in code.closer]
    if not loops or not (seeing := _seeing(code)):
        return
    words, ends = code.words, syntax.statement_ends(code)
    seen_before = [0, *itertools.accumulate(i in seeing for i in range(len(words)))]
    bodies = {ends[i + 1] + 1: i for i in code.where("do")}
    for i in loops:
        before, after = i + 1, code.closer[i + 1]
        first, last = bodies.get(i, i), ends[i]
        if words[i] == "for":
            close, before = after, code.find(i + 2, ";")
            after = code.find(before + 1, ";")
            if after >= close:
                continue
            if before + 1 < after < close - 1:  # it counts, unless its condition says otherwise
                first, last = before, after
        start = " ".join(words[before + 1 : min(after, before + 24)])
        if seen_before[last] > seen_before[first] and not re.match(_DECLARES, start):
            code.append(before, _POLL + "," * bool(start))


def _seeing(code: Code) -> set[int]:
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
    """One declared with the token as its type, the type's other name, and `auto p = (volatile T*)q`."""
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
