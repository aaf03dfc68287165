"""Decides from preprocessed CUDA source whether to run it as plain loops over the threads, or as warps.

It looks only at names. A wrong decision costs speed, or a warp's lanes do not run in lockstep.
"""

from __future__ import annotations

import re
from collections import defaultdict

from opweld.source import indices, syntax
from opweld.source.code import Code, users_spans
from opweld.source.ptx.translate import translate
from opweld.source.tokens import LAUNCH

_WAITS = r"__syncthreads\w*|grid_sync|this_thread_block|this_grid|bar_(?:sync|sync_some|red)"
_WARP_OPERATIONS = (
    r"__syncwarp|__activemask|coalesced_threads|__(?:shfl|ballot|any|all|uni|match|reduce)\w*_sync"
    r"|mma(?:_sync|_sparse)?|shfl|vote|redux"
)
_FEW_LAUNCHES = 6
"""A file with more launches usually has one for each dtype, of which a program uses one or two."""


class Reach:
    """The tokens reachable from a function: its own, those of the functions it names, and all outside functions."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._bodies: dict[str, list[range]] = defaultdict(list)
        self._outside: list[int] = []
        function_of, i = syntax.functions(code), 0
        while i < len(code.tokens):
            if function_of[i + 1] == i and i in code.closer:
                name = next((code.words[at] for at in syntax.function_name(code, i)), "operator")
                self._bodies[name].append(range(code.lead[i], code.closer[i]))
                i = code.closer[i]
            self._outside.append(i)
            i += 1

    def of(self, name: str | None) -> list[int]:
        """All tokens, if the source defines no such function."""
        bodies, name = dict(self._bodies), (name or "").rpartition("::")[2]
        if name not in bodies:
            return list(range(len(self._code.tokens)))
        found = [i for first in (name, "operator") for body in bodies.pop(first, ()) for i in body]
        for i in found:  # grows as it goes
            found += [j for body in bodies.pop(self._code.words[i], ()) for j in body]
        return found + self._outside


def why_warps(text: str, entry: str | None) -> str | None:
    """The feature of the entry, or of any function if there is none, that plain loops handle badly; else None."""
    # A whole file is first judged by its text, as splitting a library such as glm into tokens takes long.
    if not entry and (reason := _cooperation(set(re.findall(r"\w+", _users_text(text))))):
        return reason
    code = Code(translate(text, refuses_late=True))
    tokens = Reach(code).of(entry) if entry else range(len(code.tokens))
    if reason := _cooperation({code.words[i] for i in tokens}):
        return reason
    if any(indices.is_unusual(code, i) for i in tokens if code.words[i] == "threadIdx"):
        return "an index that loops are slow at"
    return None


def has_many_kernels(text: str) -> bool:
    return len(re.findall(LAUNCH, _users_text(text))) > _FEW_LAUNCHES


def _users_text(text: str) -> str:
    return "\n".join(text[start:end] for start, end in users_spans(text))


def _cooperation(words: set[str]) -> str | None:
    if "__shared__" in words:
        return "shared memory"
    if any(re.fullmatch(_WAITS, word) for word in words):
        return "barriers"
    if any(re.fullmatch(_WARP_OPERATIONS, word) for word in words):
        return "warp operations"
    return None
