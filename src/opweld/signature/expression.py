"""Expressions over dimensions and scalars, kept in postfix order for Python and the runtime to evaluate."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opweld.signature.reader import Reader

MAX_DEPTH = 16
MAX_STEPS = 256

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "next_pow2": lambda a, _: 1 << max(a - 1, 0).bit_length() if isinstance(a, int) else None,
}
_C_TYPES = {"char": "int8", "short": "int16", "int": "int32", "unsigned": "uint32", "float": "float32"}
_C_TYPES |= {"double": "float64", "half": "float16", "__half": "float16", "__nv_bfloat16": "bfloat16"}
_C_TYPES |= {f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_C_TYPES |= {"__nv_fp8_e4m3": "float8_e4m3fn", "__nv_fp8_e5m2": "float8_e5m2"}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Step(NamedTuple):
    operation: str
    """`number`, `name`, `sizeof`, `and`, `or`, `if`, or one of `BINARY`."""
    operand: Any = None
    start: int = 0


class Expression(NamedTuple):
    steps: tuple[Step, ...]
    text: str

    @property
    def name(self) -> str | None:
        """The name, if it stands alone."""
        return self.steps[0].operand if [step.operation for step in self.steps] == ["name"] else None

    @property
    def names(self) -> list[str]:
        return [step.operand for step in self.steps if step.operation == "name"]

    def is_linear_in(self, name: str) -> bool:
        """Whether it is written as `a + b * name`, whatever `a` and `b` are."""
        degrees: list[int] = []
        for operation, operand, _ in self.steps:
            if operation in ("number", "name", "sizeof"):
                degrees.append(int(operation == "name" and operand == name))
                continue
            pair = degrees.pop(), degrees.pop()
            degrees.append(max(pair) if operation in ("+", "-") else sum(pair) if operation == "*" else 2 * max(pair))
        return degrees == [1]

    def with_constants(self, constants: Mapping[str, int]) -> Expression:
        steps = (
            Step("number", constants[step.operand]) if step.operation == "name" and step.operand in constants else step
            for step in self.steps
        )
        return Expression(tuple(steps), self.text)

    def evaluate(self, values: Mapping[str, Any], binary: Mapping[str, Callable[..., Any]] = BINARY) -> Any:
        """None after a division by zero or an overflow of 64 bits. Sizes are under `sizeof(T)` in `values`."""
        stack: list[Any] = []
        for operation, operand, _ in self.steps:
            if operation in ("number", "name", "sizeof"):
                key = f"sizeof({operand})" if operation == "sizeof" else operand
                stack.append(operand if operation == "number" else values[key])
                continue
            right, left = stack.pop(), stack.pop()
            if operation == "if":  # `left` is the condition
                stack[-1] = None if left is None else stack[-1] if left else right
                continue
            if operation in ("and", "or"):
                stack.append(left if left is None or bool(left) == (operation == "or") else right)
                continue
            try:
                result = None if left is None or right is None else binary[operation](left, right)
            except ZeroDivisionError:
                result = None
            stack.append(None if isinstance(result, int) and not -(2**63) <= result < 2**63 else result)
        return stack[0]


def read_number(reader: Reader, limit: int = 2**63) -> int | float:
    if reader.peek().kind != "number":
        reader.expected("a number")
    token = reader.take()
    value = int(token.text) if token.text.isdigit() else float(token.text)
    if value >= (limit if isinstance(value, int) else float("inf")):
        reader.fail("this number does not fit in 64 bits", token.start)
    return value


def read_expression(reader: Reader, *, condition: bool = False, is_shape: bool = False) -> Expression:
    """An integer expression or, with `condition`, one that may also compare, combine and hold floats.

    torch.compile evaluates shapes symbolically, so with `is_shape` neither `if` nor `next_pow2` is allowed.
    """
    start = reader.peek().start
    steps = _ExpressionParser(reader, condition, is_shape).whole()
    return Expression(tuple(steps), reader.text[start : reader.peek().start].strip())


class _ExpressionParser:
    def __init__(self, reader: Reader, condition: bool, is_shape: bool) -> None:
        self.is_shape = is_shape
        self.reader = reader
        self.condition = condition
        self.depth = 0

    def whole(self) -> list[Step]:
        return self.nested(self.choice)

    def choice(self) -> list[Step]:
        steps = self.either() if self.condition else self.sum()
        if self.reader.peek().text != "if":
            return steps
        self.refuse_in_a_shape("'if'", self.reader.take().start)
        outer, self.condition = self.condition, True
        steps += self.nested(self.either)
        self.condition = outer
        self.reader.expect("else")
        return [*steps, *self.whole(), Step("if")]

    def refuse_in_a_shape(self, what: str, start: int) -> None:
        if self.is_shape:
            self.reader.fail(f"{what} is for launch sizes, scratch= and requires=; not for this dimension", start)

    def nested(self, rule: Callable[[], list[Step]]) -> list[Step]:
        start = self.reader.peek().start
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.reader.fail(f"nested too deeply; the limit is {MAX_DEPTH} levels", start)
        steps = rule()
        self.depth -= 1
        if len(steps) > MAX_STEPS:
            self.reader.fail(f"this expression is too long; the limit is {MAX_STEPS} terms and operators", start)
        return steps

    def chain(self, operand: Callable[[], list[Step]], *operations: str) -> list[Step]:
        steps = operand()
        while operation := self.reader.accept(*operations):
            steps += [*operand(), Step(operation)]
        return steps

    def either(self) -> list[Step]:
        steps = self.chain(lambda: self.chain(self.comparison, "and"), "or")
        if self.reader.peek().text in ("&", "|"):
            self.reader.fail(
                f"found '{self.reader.peek().text}'; combine conditions with 'and', 'or' and 'not'",
                self.reader.peek().start,
            )
        return steps

    def comparison(self) -> list[Step]:
        if self.reader.accept("not"):
            return [*self.nested(self.comparison), Step("number", 0), Step("==")]
        left = self.sum()
        steps: list[Step] = []
        while operation := self.reader.accept(*_COMPARISONS):
            right = self.sum()
            steps += [*left, *right, Step(operation), *([Step("and")] if steps else [])]
            left = right
        return steps or left

    def sum(self) -> list[Step]:
        return self.chain(lambda: self.chain(self.term, "*", "//", "%"), "+", "-")

    def term(self) -> list[Step]:
        steps = self.atom()
        if self.reader.peek().text == "/":
            self.reader.fail("divide with // (rounds down) or cdiv(a, b) (rounds up)", self.reader.peek().start)
        return steps

    def atom(self) -> list[Step]:
        reader = self.reader
        token = reader.peek()
        if reader.accept("-"):
            return [Step("number", 0), *self.nested(self.atom), Step("-")]
        if reader.accept("("):
            steps = self.whole()
            reader.expect(")")
            return steps
        if token.kind == "number":
            value = read_number(reader)
            if isinstance(value, float) and not self.condition:
                reader.fail("a size is an integer", token.start)
            return [Step("number", value)]
        if self.condition and reader.accept("True", "False", "true", "false"):
            return [Step("number", int(token.text.lower() == "true"))]
        reader.name("a number, a name or '('")
        return self.call(token.text, token.start) if reader.accept("(") else [Step("name", *token[1:])]

    def call(self, function: str, start: int) -> list[Step]:
        reader = self.reader
        if function == "sizeof":
            token = reader.name("a dtype or a type variable")
            inner = _C_TYPES.get(token.text, token.text)
            if inner == "acc" and reader.accept("("):
                inner = f"acc({reader.name('a type variable').text})"
                reader.expect(")")
            steps = [Step("sizeof", inner, token.start)]
        elif function == "next_pow2":
            self.refuse_in_a_shape(function, start)
            steps = [*self.whole(), Step("number", 0), Step(function)]
        elif function in ("cdiv", "min", "max"):
            steps = self.whole()
            reader.expect(",", f"',' and {function}'s second argument")
            steps += [*self.whole(), Step(function)]
            while function != "cdiv" and reader.accept(","):
                steps += [*self.whole(), Step(function)]
        else:
            reader.fail(f"'{function}' is not a function here; there are cdiv, min, max, next_pow2 and sizeof", start)
        reader.expect(")")
        return steps
