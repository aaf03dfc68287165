"""The program that the compiler works on: one thread of a kernel, in SSA form.

Types and most operations are spelled as in LLVM. docs/warps.md lists the operations that are our own.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Declined(Exception):
    """The kernel cannot run as warps. The message completes "It runs on fibers because ..."."""


class Value(NamedTuple):
    type: str
    name: str
    """`%x` for an instruction's result, `@x` for a global's address, or a literal."""

    @property
    def is_result(self) -> bool:
        return self.name[0] == "%"

    @property
    def is_undefined(self) -> bool:
        return self.name in ("undef", "poison")

    @property
    def number(self) -> int | None:
        """What an integer literal says, as a signed number."""
        if self.type[0] != "i" or self.is_result or self.is_undefined:
            return None
        return {"true": -1, "false": 0}[self.name] if self.name[0] in "tf" else int(self.name)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Instruction(NamedTuple):
    name: str
    """Empty if it has no result."""
    op: str
    type: str
    operands: tuple[Value, ...] = ()
    detail: Any = None
    """What else the operation needs: a comparison's predicate, a phi's labels, an `Access`, a `Call`."""
    flags: tuple[str, ...] = ()

    @property
    def value(self) -> Value:
        return Value(self.type, self.name)


class Block(NamedTuple):
    instructions: tuple[Instruction, ...]
    targets: tuple[str, ...] = ()
    """Empty where the thread ends. With two targets, the first is taken if `condition` holds."""
    condition: Value | None = None

    @property
    def wait(self) -> Instruction | None:
        """The instruction at its end at which threads may stop for others."""
        return self.instructions[-1] if self.instructions and self.instructions[-1].op in STOPS else None


Routine = dict[str, Block]
"""By label. The first block is the entry."""


class Access(NamedTuple):
    """The detail of a load, a store or an atomic."""

    alignment: int
    is_volatile: bool = False
    ordering: str = ""
    """Empty unless it is atomic."""
    change: str = ""
    """What an `atomicrmw` does."""


class Rows(NamedTuple):
    """The detail of a `read` or a `write`: each lane takes `length` elements that lie side by side.

    The first three operands give their address: `base + scale * extension(head + index)`.
    """

    element: str
    length: int
    is_local: bool
    """Whether it is in shared or local memory, which no other CPU thread touches, and which has padding around it."""
    is_volatile: bool
    scale: int = 1
    extension: str = ""
    is_small: bool = False
    """Whether `head + index` is known to be far from wrapping."""

    @property
    def bytes(self) -> int:
        return self.length * bytes_of(self.element)


class Call(NamedTuple):
    """The detail of a call. Its first operand is the function, and the rest are its arguments' scalars."""

    head: str
    """The text between `call` and the function's name."""
    parameters: tuple[tuple[str, str], ...]
    """The type and the attributes of each argument."""
    result: str
    assembly: str = ""


class Place(NamedTuple):
    """A line of source, for errors."""

    file: str = "null"
    line: int = 0


CASTS = frozenset(
    ("trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp", "ptrtoint", "inttoptr")
) | {"bitcast"}
DIVISIONS = frozenset(("udiv", "sdiv", "urem", "srem"))
BINARY = DIVISIONS | {"add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor", "fadd", "fsub", "fmul", "fdiv"}
ARITHMETIC = CASTS | BINARY | {"fneg", "icmp", "fcmp", "select", "freeze", "ptradd", "intrinsic", "maths", "opaque"}
"""The operations whose results depend on their operands alone."""
GIVEN = frozenset(("closure", "argument", "rank", "index", "shared", "private", "variable"))
"""The values that a thread has from its start."""
BARRIERS = frozenset(("barrier", "grid_barrier", "catch_up"))
STOPS = BARRIERS | {"await", "sleep", "poll"}
"""Each of these ends its block. An `await` is a `meet` that lanes may have to wait at."""
WAITS = STOPS | {"meet"}
WRITES = WAITS | {"store", "write", "atomicrmw", "cmpxchg", "fence", "call", "publish"}
"""The operations that may change memory, or let another thread do so."""

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "x86_fp80": 80, "fp128": 128}


def bits_of(type: str) -> int:
    return 64 if type == "ptr" else _FLOAT_BITS.get(type) or int(type[1:])


def bytes_of(type: str) -> int:
    return (bits_of(type) + 7) // 8


def is_float(type: str) -> bool:
    return type in _FLOAT_BITS


def wrapped(number: int, bits: int) -> int:
    """`number` wrapped to a signed integer of that width."""
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def literal(type: str, number: int) -> Value:
    if type == "i1":
        return Value(type, "true" if number & 1 else "false")
    return Value(type, str(wrapped(number, bits_of(type))))


def zero(type: str) -> Value:
    return literal(type, 0) if type[0] == "i" else Value(type, "zeroinitializer")


def instructions(function: Routine) -> Iterator[Instruction]:
    return itertools.chain.from_iterable(block.instructions for block in function.values())


def definitions(function: Routine) -> dict[str, Instruction]:
    return {each.name: each for each in instructions(function) if each.name}


def uses(function: Routine) -> set[str]:
    conditions = {block.condition.name for block in function.values() if block.condition}
    return conditions | {operand.name for each in instructions(function) for operand in each.operands}


class Builder:
    """Collects the instructions and blocks of a new function. Its new names begin with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.function: Routine = {}
        self.label = ""
        self._prefix = prefix
        self._count = itertools.count()
        self._instructions: list[Instruction] = []

    def fresh(self) -> str:
        return f"{self._prefix}{next(self._count)}"

    def keep(self, instruction: Instruction) -> None:
        self._instructions.append(instruction)

    def add(self, op: str, type: str, *operands: Value, detail: Any = None, flags: tuple[str, ...] = ()) -> Value:
        instruction = Instruction("" if type == "void" else f"%{self.fresh()}", op, type, operands, detail, flags)
        self.keep(instruction)
        return instruction.value

    def name(self, name: str, value: Value) -> None:
        """Gives a value a second name."""
        self.keep(Instruction(name, "copy", value.type, (value,)))

    def resized(self, value: Value, type: str, extension: str = "sext") -> Value:
        if value.type == type:
            return value
        if (number := value.number) is not None:
            return literal(type, number if extension == "sext" else number % (1 << bits_of(value.type)))
        return self.add("trunc" if bits_of(value.type) > bits_of(type) else extension, type, value)

    def times(self, value: Value, factor: int) -> Value:
        if (number := value.number) is not None:
            return literal(value.type, number * factor)
        return value if factor == 1 else self.add("mul", value.type, value, literal(value.type, factor))

    def moved(self, pointer: Value, offset: Value | int) -> Value:
        """The pointer plus a number of bytes."""
        offset = literal("i64", offset) if isinstance(offset, int) else offset
        return pointer if offset.number == 0 else self.add("ptradd", "ptr", pointer, offset)

    def as_integer(self, value: Value) -> Value:
        op = "ptrtoint" if value.type == "ptr" else "bitcast"
        return value if value.type[0] == "i" else self.add(op, f"i{bits_of(value.type)}", value)

    def from_integer(self, value: Value, type: str) -> Value:
        return value if type[0] == "i" else self.add("inttoptr" if type == "ptr" else "bitcast", type, value)

    def cut(self, value: Value, type: str) -> list[Value]:
        """Splits a value's bits into values of a narrower type, the lowest first."""
        whole, width = self.as_integer(value), bits_of(type)
        starts = range(0, bits_of(whole.type), width)
        shifted = [self.add("lshr", whole.type, whole, literal(whole.type, at)) if at else whole for at in starts]
        return [self.from_integer(self.resized(piece, f"i{width}"), type) for piece in shifted]

    def joined(self, pieces: list[Value], type: str) -> Value:
        """The reverse of `cut`."""
        integer = f"i{bits_of(type)}"
        whole, *higher = (self.resized(self.as_integer(piece), integer, "zext") for piece in pieces)
        for i, piece in enumerate(higher, 1):
            shift = literal(integer, i * bits_of(pieces[0].type))
            whole = self.add("or", integer, whole, self.add("shl", integer, piece, shift))
        return self.from_integer(whole, type)

    def end(self, targets: tuple[str, ...], condition: Value | None = None, then: str = "") -> None:
        """Ends the block, and begins the one labelled `then`."""
        self.function[self.label] = Block(tuple(self._instructions), targets, condition)
        self.label, self._instructions = then, []

    def split(self) -> None:
        label = self.fresh()
        self.end((label,), then=label)


def rewritten(function: Routine, prefix: str, change: Callable[[Builder, Instruction], None]) -> Routine:
    """Calls `change` to emit the replacement of each instruction. It may end blocks and begin others."""
    out, last = Builder(prefix), {}
    for label, block in function.items():
        out.label = label
        for instruction in block.instructions:
            change(out, instruction)
        last[label] = out.label
        out.end(block.targets, block.condition)
    for label in function:
        block = out.function[label]
        relabelled = (
            each._replace(detail=tuple(last[source] for source in each.detail)) if each.op == "phi" else each
            for each in block.instructions
        )
        out.function[label] = block._replace(instructions=tuple(relabelled))
    return out.function
