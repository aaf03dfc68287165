"""Writes the body of one function in LLVM's text."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from opweld.warps.ir import Value
from opweld.warps.layout import LANES

ALL = "-1"
"""The mask of a whole warp."""
LIKELY = '!prof !{!"branch_weights", i32 2000, i32 1}'

_SHORT = {
    "ptr": "p0",
    "half": "f16",
    "bfloat": "bf16",
    "float": "f32",
    "double": "f64",
    "x86_fp80": "f80",
    "fp128": "f128",
}


def vector(element: str, count: int = LANES) -> str:
    return f"<{count} x {element}>"


def parts_of(type: str) -> tuple[int, str]:
    """A vector's length and element; zero and the type itself for a scalar."""
    count, _, element = type.strip("<>").rpartition(" x ")
    return int(count or 0), element


def constants(element: str, numbers: Iterable[int]) -> Value:
    texts = [f"i1 {'true' if number else 'false'}" if element == "i1" else f"{element} {number}" for number in numbers]
    return Value(vector(element, len(texts)), f"<{', '.join(texts)}>")


def i32(number: int | str) -> Value:
    return Value("i32", str(number))


def mangled(type: str) -> str:
    """The type as it is spelled in an intrinsic's name."""
    count, element = parts_of(type)
    return (f"v{count}" if count else "") + _SHORT.get(element, element)


class Writer:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.label = "entry"
        self._count = itertools.count()
        self._temporaries: dict[str, Value] = {}
        self._allocas: list[str] = []
        self._sections = [self._allocas, []]

    def __str__(self) -> str:
        return "\n".join(["entry:", *itertools.chain.from_iterable(self._sections)])

    def fresh(self, prefix: str = "b") -> str:
        return f"{prefix}{next(self._count)}"

    def do(self, text: str) -> None:
        self._sections[-1].append(f"  {text}")

    def let(self, type: str, text: str) -> Value:
        result = Value(type, self.fresh("%t"))
        self.do(f"{result.name} = {text}")
        return result

    def gap(self) -> list[str]:
        """Reserves a place for lines that are written later."""
        self._sections += [[], []]
        return self._sections[-2]

    def begin(self, label: str) -> None:
        self._sections[-1].append(f"{label}:")
        self.label = label

    def go(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, then: str, otherwise: str, is_likely: bool = False) -> None:
        self.do(f"br {condition}, label %{then}, label %{otherwise}{f', {LIKELY}' if is_likely else ''}")

    @contextlib.contextmanager
    def unless(self, condition: Value, is_likely: bool = True) -> Iterator[None]:
        inside, after = self.fresh(), self.fresh()
        self.branch(condition, after, inside, is_likely)
        self.begin(inside)
        yield
        self.go(after)
        self.begin(after)

    @contextlib.contextmanager
    def each_lane(self, mask: Value) -> Iterator[Value]:
        """A loop over the lanes of a mask that is not empty, from the lowest."""
        before, loop, after, rest = self.label, self.fresh(), self.fresh(), self.fresh("%t")
        self.go(loop)
        self.begin(loop)
        gap = self.gap()
        left = Value("i32", self.fresh("%t"))
        yield self.intrinsic("cttz", "i32", left, Value("i1", "true"))
        self.do(f"{rest} = and {self.binary('add', left, -1)}, {left.name}")
        gap.append(f"  {left.name} = phi i32 [{mask.name}, %{before}], [{rest}, %{self.label}]")
        self.branch(self.compare("ne", i32(rest), 0), loop, after)
        self.begin(after)

    def variable(self, type: str) -> Value:
        pointer = Value("ptr", self.fresh("%m"))
        self._allocas.append(f"  {pointer.name} = alloca {type}, align {64 if type[0] in '<[' else 16}")
        return pointer

    def temporary(self, role: str, type: str) -> Value:
        """A stack slot for short-lived data, which all uses with the same role and type share."""
        if (key := f"{role} {type}") not in self._temporaries:
            self._temporaries[key] = self.variable(type)
        return self._temporaries[key]

    def load(self, type: str, pointer: Value, alignment: int = 1) -> Value:
        return self.let(type, f"load {type}, {pointer}, align {alignment}")

    def store(self, value: Value, pointer: Value, alignment: int = 1) -> None:
        self.do(f"store {value}, {pointer}, align {alignment}")

    def moved(self, pointer: Value, offset: Value | int, element: str = "i8") -> Value:
        if offset == 0:
            return pointer
        offset = Value("i64", str(offset)) if isinstance(offset, int) else offset
        count = parts_of(pointer.type)[0] or parts_of(offset.type)[0]
        return self.let(vector("ptr", count) if count else "ptr", f"getelementptr {element}, {pointer}, {offset}")

    def _like(self, model: Value, other: Value | int) -> Value:
        count, element = parts_of(model.type)
        other = Value(element, str(other)) if isinstance(other, int) else other
        return self.splat(other, count) if count and other.type == element else other

    def binary(self, op: str, first: Value, second: Value | int) -> Value:
        """If `first` is a vector and `second` a scalar, the scalar is broadcast."""
        return self.let(first.type, f"{op} {first}, {self._like(first, second).name}")

    def compare(self, predicate: str, first: Value, second: Value | int) -> Value:
        type = re.sub(r"\w+(>?)$", r"i1\1", first.type)
        return self.let(type, f"icmp {predicate} {first}, {self._like(first, second).name}")

    def select(self, condition: Value, then: Value, otherwise: Value | int) -> Value:
        return self.let(then.type, f"select {condition}, {then}, {self._like(then, otherwise)}")

    def cast(self, op: str, value: Value, type: str) -> Value:
        """For a vector, `type` is the element type, except in a `bitcast`."""
        count = parts_of(value.type)[0]
        type = vector(type, count) if count and op != "bitcast" else type
        return value if type == value.type else self.let(type, f"{op} {value} to {type}")

    def frozen(self, value: Value) -> Value:
        """What an inactive lane holds may be poison, which must not spread to the others."""
        return self.let(value.type, f"freeze {value}")

    def call(self, type: str, name: str, *arguments: Value) -> Value:
        """Calls a function by its name, which is then declared, or through a pointer."""
        if name[0] == "@":
            self.declarations[name] = f"declare {type} {name}({', '.join(argument.type for argument in arguments)})"
        text = f"call {type} {name}({', '.join(map(str, arguments))})"
        if type == "void":
            self.do(text)
        return Value(type, "") if type == "void" else self.let(type, text)

    def intrinsic(self, name: str, type: str, *arguments: Value, overloads: Sequence[str] = ()) -> Value:
        suffixes = map(mangled, overloads or [arguments[0].type])
        return self.call(type, ".".join([f"@llvm.{name}", *suffixes]), *arguments)

    def shuffle(self, first: Value, indices: Iterable[int], second: Value | None = None) -> Value:
        mask, (count, element) = list(indices), parts_of(first.type)
        if mask == list(range(count)):
            return first
        other = second or Value(first.type, "poison")
        return self.let(vector(element, len(mask)), f"shufflevector {first}, {other}, {constants('i32', mask)}")

    def element(self, value: Value, index: Value | int) -> Value:
        return self.let(
            parts_of(value.type)[1], f"extractelement {value}, {i32(index) if isinstance(index, int) else index}"
        )

    def splat(self, value: Value, count: int = LANES) -> Value:
        type = vector(value.type, count)
        if not value.is_result:
            return Value(type, f"splat ({value})")
        one = self.let(type, f"insertelement {type} poison, {value}, i64 0")
        return self.let(type, f"shufflevector {one}, {type} poison, {vector('i32', count)} zeroinitializer")

    def of_elements(self, elements: Sequence[Value]) -> Value:
        result = Value(vector(elements[0].type, len(elements)), "poison")
        for i, element in enumerate(elements):
            result = self.let(result.type, f"insertelement {result}, {element}, i64 {i}")
        return result

    def concatenated(self, pieces: Sequence[Value]) -> Value:
        """Joins vectors of one type. Their number is a power of two."""
        while len(pieces) > 1:
            both = range(2 * parts_of(pieces[0].type)[0])
            pieces = [
                self.shuffle(first, both, second) for first, second in zip(pieces[::2], pieces[1::2], strict=True)
            ]
        return pieces[0]

    def piece(self, value: Value, start: int, count: int) -> Value:
        return self.shuffle(value, range(start, start + count))
