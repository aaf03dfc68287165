"""Makes each thread record its path to `__activemask()`: its call stack, and the iteration of each loop.

Lanes are active together only if their paths are equal. Only the calls and loops that may lead to `__activemask()`
are changed, and they are found by name. A call that is marked needlessly is a little slower. Code that may not be a
call is left alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from opweld.source import syntax
from opweld.source.code import Code

_MASK_FUNCTIONS = ("__activemask", "coalesced_threads")
_FRAME = " __attribute__((cleanup(ow_leave_function))) unsigned ow_path = ::ow::emulate::enter_function();"
_KEYWORDS = syntax.NOT_FUNCTIONS | syntax.BUILT_IN_TYPES | syntax.BEFORE_OPERAND
_LOOSER_THAN_COMPARISON = {"==", "!=", "&", "^", "|", "&&", "||", "?", "="}
_LONGEST_ARGUMENTS = 64


class _Call(NamedTuple):
    name: int
    arguments: int | None
    """Their opening parenthesis; None where a variable is declared, which calls the constructor of `name`."""


def mark_paths(code: Code) -> None:
    if not code.where(*_MASK_FUNCTIONS):
        return
    function_of = syntax.functions(code)
    calls = {call.name: call for call in _leading_calls(code, function_of)}
    marked = list(_with_loops(code, sorted(calls), function_of))
    callees = {"" if code.words[name] in _MASK_FUNCTIONS else code.words[name] for name in calls}
    if len(callees) == len(marked):  # one chain of calls, and no loop: there is only one path
        return
    for brace in {function_of[name] for name in calls}:
        code.append(brace, _FRAME)
    ends, outermost = syntax.statement_ends(code), 0
    for i, depth, loop in marked:
        outermost = outermost if depth else i
        if i not in calls:
            # One step goes before the loop and its #pragma, and one into its body.
            for place in (i - 1, i if code.words[i] == "do" else code.closer[i + 1]):
                code.append(place, f" if ({_step(depth, i)}) {{}} else ")
            continue
        # A loop's condition comes after its body.
        is_in_header = depth and code.words[loop] != "do" and i < code.closer[loop + 1]
        after = code.words[i : ends[outermost]] if depth else []
        is_tested = depth and (is_in_header or (code.words[loop] == "do" and i > ends[loop + 1]))
        may_be_last = bool(is_tested or {"break", "return", "goto"}.intersection(after))
        step = _step(depth, i + len(code.words) if is_in_header else i, may_be_last)
        if (arguments := calls[i].arguments) is None:
            code.prepend(syntax.operand_start(code, i + 1), f"{step}; ")
        else:
            code.prepend(syntax.operand_start(code, arguments), f"((void){step}, ")
            code.prepend(code.closer[arguments], ")")


def _step(depth: int, site: int, may_be_last: bool = False) -> str:
    return f"::ow::emulate::come_to(ow_path, {depth}, {site + 1}{', true' if may_be_last else ''})"


def _leading_calls(code: Code, function_of: list[int]) -> list[_Call]:
    """The calls that may lead to `__activemask()`: of a function that reaches it, or of a variable."""
    by_name: dict[str, list[_Call]] = defaultdict(list)
    declared: dict[str, int] = {}
    waiting: list[_Call] = []
    variables, in_lambda_heads, head = syntax.variable_names(code), _lambda_heads(code), 0
    for i, word in enumerate(code.words):
        if function_of[i] < 0:
            head = code.lead[i]
        if not code.is_name(i) or word in _KEYWORDS:
            continue
        if syntax.declares_variable(code, i):
            declared[word] = i
        elif function_of[i] >= 0 and i not in in_lambda_heads and (call := _call(code, i, variables)):
            is_variable = declared.get(word, -1) >= head and code.words[i - 1] not in (".", "->", "::")
            (waiting if word in _MASK_FUNCTIONS or is_variable else by_name[word]).append(call)
    for call in waiting:
        for name in syntax.function_name(code, function_of[call.name]):
            waiting += by_name.pop(code.words[name], [])
    return waiting


def _lambda_heads(code: Code) -> set[int]:
    """The tokens between each lambda's captures and its body. A default argument there cannot use `ow_path`."""
    starts = ((syntax.lambda_start(code, brace), brace) for brace in code.where("{"))
    heads = ((code.closer[start], brace) for start, brace in starts if start is not None)
    return {i for first, brace in heads for i in range(first, min(brace, first + _LONGEST_ARGUMENTS))}


def _call(code: Code, name: int, variables: set[str]) -> _Call | None:
    words, after = code.words, _past_template_arguments(code, name + 1)
    if words[after] != "(" and not code.is_name(after):
        return None
    start = syntax.operand_start(code, after)
    if code.is_name(after):
        is_statement = words[start - 1] in (";", "{", "}") and words[after + 1] in ("(", "{", ";")
        return _Call(name, None) if is_statement else None
    if after not in code.closer or _is_declared(code, start, after) or _is_type(code, start, after):
        return None
    return _Call(name, after) if _is_one_operand(code, start, name, after, variables) else None


def _is_declared(code: Code, start: int, arguments: int) -> bool:
    """Whether this is a declaration such as `T name(...)`, rather than a call."""
    words, before = code.words, code.words[start - 1]
    if before in (">", "*", "&", "&&"):
        follows_type = before != ">" and words[start - 2] in ("const", "volatile", "auto", *syntax.BUILT_IN_TYPES)
        return follows_type or _starts_statement(code, start - (before != ">"))
    return (
        (code.is_name(start - 1) and before not in syntax.BEFORE_OPERAND)
        or (before == "," and words[code.find(arguments, ";")] == ";")
        or (before == ")" and words[code.opener.get(start - 1, 0) - 1] == "new")
        or (before == "~" and words[start - 2] in (".", "->"))
    )


def _is_type(code: Code, start: int, arguments: int) -> bool:
    """Whether this is a declarator such as `T (*pointer)[4]`, or a function type such as `T(int)`."""
    words, close = code.words, code.closer[arguments]
    is_declarator = words[arguments + 1] in ("*", "&") and close <= arguments + 3 and words[close + 1] in ("[", "(")
    return (
        (is_declarator and words[start - 1] in (";", "{", "}", "("))
        or (words[start - 1] == "<" and words[close + 1] == ">")
        or words[code.lead[start]] == "using"
    )


def _is_one_operand(code: Code, start: int, name: int, end: int, variables: set[str]) -> bool:
    """Whether parentheses around the call surely keep the meaning. They would not in `i < n && j > (k) * 2`."""
    words, parts = code.words, list(code.level(start, end))
    may_be_cast = words[start] == "(" and words[start + 1] != "*" and words[code.closer.get(start, start) + 1] == "("
    if may_be_cast or words[start] in (".", "->"):
        return False
    operators = [i for i in parts if words[i] in _LOOSER_THAN_COMPARISON and words[i + 1] not in (">", ",")]
    if operators and operators[0] < name:
        return False
    may_compare = any(words[i] == "<" and (words[i - 1] in variables or not code.is_name(i - 1)) for i in parts)
    return not may_compare or not (operators or any(words[i] == "," for i in parts))


def _past_template_arguments(code: Code, first: int) -> int:
    angles = 0
    for i in code.level(first, min(first + _LONGEST_ARGUMENTS, len(code.tokens))):
        angles += (code.words[i] == "<") - (code.words[i] == ">")
        if angles <= 0 or code.words[i] in (";", ")", "]", "}"):
            return i + 1 if code.words[i] == ">" and not angles else first
    return first


def _starts_statement(code: Code, end: int) -> bool:
    """Whether the operand that ends before `end` stands where a declaration has its type."""
    start = syntax.operand_start(code, end)
    before = code.words[start - 1]
    is_first = before in (";", "{", "}", "const", "typename") or code.words[start - 2] in ("for", "static")
    return start < end and is_first


def _with_loops(code: Code, calls: list[int], function_of: list[int]) -> Iterator[tuple[int, int, int]]:
    """In order, the calls and the loops that hold any, each with the number of loops around it and the innermost."""
    ends, words = syntax.statement_ends(code), code.words
    closing = {ends[i + 1] + 1 for i in code.where("do")}
    loops = {i for i in code.where("for", "while") if i + 1 in code.closer and i not in closing}
    loops.update(code.where("do"))
    by_function: dict[int, list[int]] = defaultdict(list)
    for i in sorted([*calls, *loops], reverse=True):  # so that the call after a loop's start is known
        later = by_function[function_of[i]]
        if i not in loops or (later and later[-1] <= ends[i]):
            later.append(i)
    for marked in by_function.values():
        around: list[int] = []
        for i in reversed(marked):
            while around and ends[around[-1]] < i:
                around.pop()
            yield i, len(around), around[-1] if around else -1
            if words[i] in ("for", "while", "do"):
                around.append(i)
