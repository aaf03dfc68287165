"""What a line of Python wants to know when it asks a tensor where it is.

Every tensor stands for both a CPU tensor and a CUDA one. So a line is told "on the GPU", unless it would then raise.
And `x.device` is the real device, which any function takes, unless the line only looks at it.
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

from opweld.redirection.patches import is_insider


class Answer(enum.Enum):
    TRUTH = enum.auto()
    GPU = enum.auto()
    EITHER = enum.auto()
    """For a comparison with another device, which may be a tensor's or one that the program has made."""


_known: dict[tuple[int, int, str], tuple[Answer, CodeType]] = {}
_MOST_KNOWN = 100_000


def answer(frame: FrameType, attribute: str) -> Answer:
    """For the instruction that is reading `is_cuda` or `device`."""
    key = id(frame.f_code), frame.f_lasti, attribute
    if (known := _known.get(key)) is None:
        if len(_known) > _MOST_KNOWN:
            _known.clear()
        known = _known[key] = _work_out(frame, attribute), frame.f_code  # held, so that its id stays its own
    return known[0]


def branches_later() -> bool:
    """Whether the function that is calling an extension, or its caller in that file, goes on to an `if x.is_cuda`.

    It will be told "on the GPU", and will then treat the results as the kernels' results.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if not is_insider(frame))
    nearest = list(itertools.islice(frames, 2))
    for frame in nearest:
        code = frame.f_code
        if code.co_filename == nearest[0].f_code.co_filename and code.co_name != "<module>":
            lines = {line for *_, line in code.co_lines() if line and line > frame.f_lineno}
            if "is_cuda" in code.co_names and not lines.isdisjoint(_branches(_source(frame))):
                return True
    return False


def _branches(source: str) -> Iterator[int]:
    """The lines where `is_cuda` chooses between two ways that both go on."""
    for statement in ast.walk(_parsed(source)):
        if isinstance(statement, ast.If | ast.IfExp) and not any(_demands(statement)):
            yield from (node.lineno for node in ast.walk(statement.test) if _is_cuda(node))


def _is_cuda(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and node.attr == "is_cuda"


def _parsed(source: str) -> ast.AST:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the file
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.parse("")


def _work_out(frame: FrameType, attribute: str) -> Answer:
    if is_insider(frame):
        return Answer.TRUTH
    current, following = _instructions(frame)
    end = getattr(getattr(current, "positions", None), "end_col_offset", None)
    here = _reads(_source(frame)).get((attribute, frame.f_lineno), [])
    answers = {said for node, said in here if node.end_col_offset == end} or {said for _, said in here}
    if len(answers) == 1:
        return answers.pop()
    if attribute == "is_cuda":
        return Answer.GPU
    return Answer.EITHER if following and following.argval in ("type", "index") else Answer.TRUTH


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
    """By attribute and line."""
    tree = _parsed(source)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    demands = {node: wanted for statement in ast.walk(tree) for node, wanted in _demands(statement)}
    found: dict[tuple[str, int], list[tuple[ast.Attribute, Answer]]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr in ("is_cuda", "device"):
            if node.attr == "is_cuda":
                said = Answer.GPU if demands.get(node, True) else Answer.TRUTH
            else:
                said = _of_device(node, parents, demands)
            found.setdefault((node.attr, node.end_lineno or node.lineno), []).append((node, said))
    return found


def _demands(statement: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """The parts of a check, each with the value that lets the program go on."""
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
            return Answer.TRUTH
    if not isinstance(test := parents[node], ast.Compare):
        return Answer.GPU
    words = {str(each.value).partition(":")[0] for each in ast.walk(test) if isinstance(each, ast.Constant)}
    if words.isdisjoint({"cpu", "cuda"}):
        return Answer.EITHER
    if test not in demands:
        return Answer.GPU
    must_match = demands[test] != _is_negative(test.ops[0])
    return Answer.GPU if must_match == ("cuda" in words) else Answer.TRUTH
