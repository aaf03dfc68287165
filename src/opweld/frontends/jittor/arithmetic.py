"""C's integer expressions, as `@for`, `@if` and `@{...}` take them."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping

MAX_DEPTH = 32
MAX_TOKENS = 2000


class Invalid(Exception):
    """The text has no value; the message says why."""


def _divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": operator.lshift, ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: a - _divide(a, b) * b},
]
_BINARY = {symbol: (level, apply) for level, table in enumerate(_LEVELS) for symbol, apply in table.items()}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": int, "!": operator.not_, "~": operator.invert}


def evaluate(text: str, names: Mapping[str, str], spend: Callable[[int], None]) -> int:
    """A name evaluates to the value of its text in `names`.

    `spend` gets the number of characters read, and may raise.
    """
    return _Evaluator(names, spend).whole(text, 0)


class _Evaluator:
    def __init__(self, names: Mapping[str, str], spend: Callable[[int], None]) -> None:
        self._names = names
        self._spend = spend

    def whole(self, text: str, depth: int) -> int:
        self._spend(len(text))
        tokens = re.findall(r"\w+|&&|\|\||<<|>>|[<>=!]=|\S", text)[::-1]
        if len(tokens) > MAX_TOKENS:
            raise Invalid(f"an expression has more than {MAX_TOKENS} parts")
        value = self._choice(tokens, depth)
        if tokens:
            raise Invalid(f"'{tokens[-1][:40]}' has no place in an integer expression")
        return value

    def _choice(self, tokens: list[str], depth: int) -> int:
        condition = self._binary(tokens, 0, depth)
        if tokens[-1:] != ["?"]:
            return condition
        tokens.pop()
        chosen = self._choice(tokens, depth + 1)
        _expect(tokens, ":")
        other = self._choice(tokens, depth + 1)
        return chosen if condition else other

    def _binary(self, tokens: list[str], lowest: int, depth: int) -> int:
        left = self._operand(tokens, depth)
        while tokens and tokens[-1] in _BINARY and _BINARY[tokens[-1]][0] >= lowest:
            level, apply = _BINARY[symbol := tokens.pop()]
            right = self._binary(tokens, level + 1, depth + 1)
            if (symbol in ("/", "%") and not right) or (symbol in ("<<", ">>") and not 0 <= right < 64):
                raise Invalid(f"{left} {symbol} {right} has no value")
            left = _fitted(apply(left, right))
        return left

    def _operand(self, tokens: list[str], depth: int) -> int:
        if depth > MAX_DEPTH:
            raise Invalid(f"an expression is nested more than {MAX_DEPTH} deep, or a name stands for itself")
        if not tokens:
            raise Invalid("an integer expression ends too early")
        token = tokens.pop()
        if token in _UNARY:
            return _fitted(_UNARY[token](self._operand(tokens, depth + 1)))
        if token == "(":
            value = self._choice(tokens, depth + 1)
            _expect(tokens, ")")
            return value
        if number := re.fullmatch(r"(?:0[xX]([0-9a-fA-F]{1,16})|([0-9]{1,19}))[uUlL]{0,3}", token):
            return _fitted(int(number[1], 16) if number[1] else int(number[2]))
        if token in ("true", "false"):
            return int(token == "true")
        if token not in self._names:
            raise Invalid(f"'{token[:40]}' is not an integer that is known when the op is built")
        return self.whole(self._names[token], depth + 1)


def _expect(tokens: list[str], symbol: str) -> None:
    if not tokens or tokens.pop() != symbol:
        raise Invalid(f"an integer expression lacks a '{symbol}'")


def _fitted(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise Invalid(f"{value} does not fit in 64 bits")
    return int(value)
