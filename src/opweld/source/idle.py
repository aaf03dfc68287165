"""Finds functions that do nothing on the CPU, because their work is under an `#if` on `__CUDA_ARCH__`.

No condition is evaluated here: the preprocessor's output shows which branches it kept.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opweld.source import conditionals
from opweld.source.scan import Function, scan_tokens
from opweld.source.tokens import Token, tokenize

# Code is matched as its tokens with a space between each two.
_ASSIGNS = r"(?:[-+*/%&|^] |< < |> > )?= (?!=)|\+ \+|- -"
_STORE = rf"(?:^|[;{{}})] |else )(?:\* [^;=]*?|\w+ (?:\. \w+ )*(?:\[ [^;]*?\] |-> )(?:\. )?(?:\w+ )?)(?:{_ASSIGNS})"
_ATOMIC = r'\batomic[A-Z]\w* \(|"[^"]*\b(?:st|red|atom|cp\.async|mma|stmatrix)\.'
_CALL = r"(?:^|[;{})] |else )(?!(?:if|for|while|switch|return|__sync\w+) )[\w: ]+(?:< [^;()]* > )?\(|<<<"


class Idle(NamedTuple):
    file: str
    function: Function

    @property
    def warning(self) -> str:
        return (
            f"{self.file}:{self.function.line}: on the CPU, {self.function.name} leaves out its work, which is under "
            "an #if: __CUDA_ARCH__ is defined only for a GPU. Add an #else with plain code, or run it under "
            'ow.emulate(arch="sm_80")'
        )


def find(texts: Mapping[str, str], preprocessed: str, entry: str | None) -> list[Idle]:
    """`texts` are the user's files, by name. Looks at the functions reachable from `entry`, or else from any kernel."""
    if not any("__CUDA_ARCH__" in text for text in texts.values()):
        return []
    kept_lines = _kept_lines(preprocessed)
    kept: dict[str, list[Idle]] = defaultdict(list)
    whole: dict[str, list[str]] = defaultdict(list)
    tokenized = {file: list(tokenize(text)) for file, text in texts.items()}
    macros = _architecture_macros(list(tokenized.values()))
    for file, text in texts.items():
        tokens = tokenized[file]
        for_a_gpu, others = _dropped(text, tokens, kept_lines[file], macros)
        either = [(i, token) for i, token in enumerate(tokens) if i in for_a_gpu or i not in others]
        for function in scan_tokens(text, (t for i, t in either if i not in for_a_gpu and t.kind != "directive")):
            kept[_short(function.name)].append(Idle(file, function))
        for function in scan_tokens(text, (token for _, token in either)):
            whole[_short(function.name)] += _body(function)

    reached = [_short(entry)] if entry else [name for name, same in kept.items() if same[0].function.is_kernel]
    for name in reached:  # grows as it goes
        words = dict.fromkeys(word for each in kept.get(name, ()) for word in _body(each.function))
        reached += [word for word in words if word in kept and word not in reached]
    return [kept[name][0] for name in reached if name in kept and _is_idle(kept[name], whole[name])]


def _is_idle(definitions: Sequence[Idle], whole: Sequence[str]) -> bool:
    """`whole` is the function's code with the branches for a GPU."""
    function = definitions[0].function
    kept = [word for each in definitions for word in _body(each.function)]
    code, all_code = " ".join(kept), " ".join(whole)
    if re.search(r"\b(?:assert|__trap|abort) \(", code):  # it probably reports the missing work itself
        return False
    works = f"{_STORE}|{_ATOMIC}|{_CALL}" if function.is_kernel else f"{_STORE}|{_ATOMIC}"
    if re.search(works, all_code) and not re.search(rf"{_STORE}|{_ATOMIC}|{_CALL}|\breturn [^;]", code):
        return True
    head = " ".join(function.words[: function.head_length])
    outputs = re.findall(r"[(,] (?:(?!const )[\w:]+ )+\* (?:const |__restrict\w* )*(\w+)", head)
    return function.is_kernel and any(name in whole and name not in kept for name in outputs)


def _short(name: str) -> str:
    return name.rpartition("::")[2]


def _body(function: Function) -> tuple[str, ...]:
    return function.words[function.head_length :]


def _kept_lines(preprocessed: str) -> dict[str, list[int]]:
    """For each file, the lines that gave any output."""
    lines: dict[str, list[int]] = defaultdict(list)
    pieces = re.split(r'^# (\d+) "(.*)".*\n', preprocessed, flags=re.MULTILINE)
    for first, file, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        numbered = enumerate(text.split("\n"), int(first))
        lines[re.sub(r"\\(.)", r"\1", file)] += [number for number, line in numbered if line.strip()]
    return lines


def _architecture_macros(files: Sequence[Sequence[Token]]) -> set[str]:
    """`__CUDA_ARCH__`, and the macros that are defined by it or under an `#if` on it."""
    macros, known = {"__CUDA_ARCH__"}, 0
    while known < len(macros):
        known = len(macros)
        for tokens in files:
            groups = [group for group in conditionals.groups(tokens) if _tests(tokens, group.directives, macros)]
            for i, token in enumerate(tokens):
                if conditionals.keyword(token) != "define":
                    continue
                if _tests(tokens, [i], macros) or any(group.branch_of(i) is not None for group in groups):
                    macros.update(re.findall(r"\w+", token.text)[1:2])
    return macros


def _tests(tokens: Sequence[Token], directives: Sequence[int], macros: set[str]) -> bool:
    return any(not macros.isdisjoint(re.findall(r"\w+", tokens[i].text)) for i in directives)


def _dropped(text: str, tokens: Sequence[Token], kept_lines: list[int], macros: set[str]) -> tuple[set[int], set[int]]:
    """The tokens of the branches that gave no output: those of an `#if` on one of `macros`, and the others."""
    starts = list(itertools.accumulate(len(line) + 1 for line in text.split("\n")))
    dropped: tuple[set[int], set[int]] = set(), set()
    for group in conditionals.groups(tokens):
        for first, last in itertools.pairwise(group.directives):
            above, below = (bisect.bisect_right(starts, tokens[i].start) + 1 for i in (first, last))
            if not any(above < line < below for line in kept_lines):
                dropped[not _tests(tokens, group.directives, macros)].update(range(first + 1, last))
    return dropped
