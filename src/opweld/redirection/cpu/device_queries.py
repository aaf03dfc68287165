"""Decides what `x.is_cuda` and `x.device` return, from the source of the line that reads them.

With no GPU, every tensor has to pass both for a CPU tensor and for a CUDA one. `x.is_cuda` is true, unless that
would make a check fail. `x.device` is the real CPU device, unless the line only inspects or compares it.
"""

from __future__ import annotations

import ast
import dis
import enum
import functools
import itertools
import linecache
import sys
import traceback
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import TypeGuard

from opweld.redirection.patches import is_internal


class Answer(enum.Enum):
    REAL = enum.auto()
    GPU = enum.auto()
    EITHER = enum.auto()
    """Equal to both the CPU and the GPU, for a comparison with another device."""


_cache: dict[tuple[int, int, str], tuple[Answer, CodeType]] = {}
_MAX_CACHED = 100_000


def answer(frame: FrameType, attribute: str) -> Answer:
    """The answer for the frame's current instruction, which reads `is_cuda` or `device`."""
    key = id(frame.f_code), frame.f_lasti, attribute
    if (known := _cache.get(key)) is None:
        if len(_cache) > _MAX_CACHED:
            _cache.clear()
        known = _cache[key] = _analyse(frame, attribute), frame.f_code  # kept alive, so that its id is not reused
    return known[0]


def branches_later() -> bool:
    """Whether the function that is calling an extension, or its caller in that file, has an `if x.is_cuda` later.

    That test will be true, so the caller expects the results of the CUDA kernels and not of the extension's CPU code.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if not is_internal(frame))
    nearest = list(itertools.islice(frames, 2))
    for frame in nearest:
        code = frame.f_code
        if code.co_filename == nearest[0].f_code.co_filename and code.co_name != "<module>":
            lines = {line for *_, line in code.co_lines() if line and line > frame.f_lineno}
            if "is_cuda" in code.co_names and not lines.isdisjoint(_branches(_source(frame))):
                return True
    return False


def _branches(source: str) -> Iterator[int]:
    """The lines where `is_cuda` selects between two branches, neither of which raises."""
    for statement in ast.walk(_parsed(source)):
        if isinstance(statement, ast.If | ast.IfExp) and not any(_demands(statement)):
            yield from (node.lineno for node in ast.walk(statement.test) if _is_cuda(node))


def _is_cuda(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and node.attr == "is_cuda"


def _parsed(source: str) -> ast.AST:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python showed them when it compiled the file
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.parse("")


def _analyse(frame: FrameType, attribute: str) -> Answer:
    if is_internal(frame):
        return Answer.REAL
    current, following = _instructions(frame)
    end = getattr(getattr(current, "positions", None), "end_col_offset", None)
    here = _reads(_source(frame)).get((attribute, frame.f_lineno), [])
    answers = {said for node, said in here if node.end_col_offset == end} or {said for _, said in here}
    if len(answers) == 1:
        return answers.pop()
    if attribute == "is_cuda":
        return Answer.GPU
    return Answer.EITHER if following and following.argval in ("type", "index") else Answer.REAL


def _instructions(frame: FrameType) -> tuple[dis.Instruction | None, dis.Instruction | None]:
    current = None
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset > frame.f_lasti:
            return current, instruction
        current = instruction
    return current, None


def _source(frame: FrameType) -> str:
    if frame.f_code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))


@functools.lru_cache(64)
def _reads(source: str) -> dict[tuple[str, int], list[tuple[ast.Attribute, Answer]]]:
    """Each read of `is_cuda` or `device` in the source with its answer, by attribute and line."""
    tree = _parsed(source)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    demands = {node: wanted for statement in ast.walk(tree) for node, wanted in _demands(statement)}
    found: dict[tuple[str, int], list[tuple[ast.Attribute, Answer]]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr in ("is_cuda", "device"):
            if node.attr == "is_cuda":
                said = Answer.GPU if demands.get(node, True) else Answer.REAL
            else:
                said = _of_device(node, parents, demands)
            found.setdefault((node.attr, node.end_lineno or node.lineno), []).append((node, said))
    return found


def _demands(statement: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """The conditions of an `assert` or of an `if` that raises, each with the value that passes the check."""
    if isinstance(statement, ast.Assert):
        yield from _parts(statement.test, True)
    elif isinstance(statement, ast.If):
        for branch, wanted in ((statement.body, False), (statement.orelse, True)):
            if branch and isinstance(branch[-1], ast.Raise):
                yield from _parts(statement.test, wanted)


def _parts(test: ast.AST, wanted: bool) -> Iterator[tuple[ast.AST, bool]]:
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from _parts(operand, not wanted)
        case ast.BoolOp(_, values):
            for value in values:
                yield from _parts(value, wanted)
        case ast.Call(ast.Name("all" | "any"), [ast.GeneratorExp(item) | ast.ListComp(item)]):
            yield from _parts(item, wanted)
        case ast.Compare(left, [operator], [ast.Constant(bool(value))]):
            yield from _parts(left, wanted == (value != _is_negative(operator)))
        case _:
            yield test, wanted


def _is_negative(operator: ast.cmpop) -> bool:
    return isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn)


def _of_device(node: ast.AST, parents: dict[ast.AST, ast.AST], demands: dict[ast.AST, bool]) -> Answer:
    match parents[node]:
        case ast.Attribute(_, "type" | "index"):
            node = parents[node]
        case ast.Call(ast.Name("str"), [_]) if isinstance(parents[parents[node]], ast.Compare | ast.Attribute):
            node = parents[node]
        case ast.Compare(_, [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()]):
            pass
        case _:
            return Answer.REAL
    if not isinstance(test := parents[node], ast.Compare):
        return Answer.GPU
    words = {str(each.value).partition(":")[0] for each in ast.walk(test) if isinstance(each, ast.Constant)}
    if words.isdisjoint({"cpu", "cuda"}):
        return Answer.EITHER
    if test not in demands:
        return Answer.GPU
    must_match = demands[test] != _is_negative(test.ops[0])
    return Answer.GPU if must_match == ("cuda" in words) else Answer.REAL
