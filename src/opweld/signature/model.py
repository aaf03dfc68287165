"""An op's contract, in the flat form that crosses the dispatcher."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from opweld.signature.dtypes import accumulator
from opweld.signature.expression import Expression

DEVICE = "device"
"""An op that needs no tensor gets one more argument by this name: an empty tensor that says where to run."""


class Scalar(NamedTuple):
    name: str
    kind: Literal["int", "float", "bool"]
    default: int | float | None = None

    @property
    def has_default(self) -> bool:
        return self.default is not None


class Tensor(NamedTuple):
    """A ragged one stands for its values, and is followed by a tensor for its offsets."""

    name: str
    dtype: str
    """A dtype's name, a type variable, or `acc(T)`."""
    dims: tuple[Expression, ...]
    text: str
    """The type as it was written."""
    ellipsis: int | None = None
    """How many of `dims` come before `...`."""
    optional: bool = False
    in_place: bool = False
    has_default: bool = False
    fill: int | float | None = None
    offsets: str | None = None
    """If it is ragged, the tensor that holds its offsets: its own, or for a result perhaps an argument's."""
    kind: Literal["tensor", "ragged", "offsets"] = "tensor"

    @property
    def excess(self) -> int:
        """By how much its size is larger than its dimension: that of offsets is the number of rows."""
        return int(self.kind == "offsets")

    @property
    def default(self) -> None:
        return None

    @property
    def variable(self) -> str:
        """The dtype without `acc()`."""
        return self.dtype.removeprefix("acc(").removesuffix(")")

    def resolve(self, dtypes: Mapping[str, str]) -> str:
        dtype = dtypes.get(self.variable, self.variable)
        return dtype if self.dtype == self.variable else accumulator(dtype)


@dataclass(frozen=True)
class Signature:
    """What `parse` gives."""

    text: str
    namespace: str
    name: str
    arguments: tuple[Tensor | Scalar, ...]
    results: tuple[Tensor, ...]
    types: Mapping[str, tuple[str, ...]]
    """The dtypes of each type variable in use."""
    dimensions: tuple[str, ...]
    """Bound by the arguments."""
    found: tuple[str, ...]
    """Dimensions that only the data decides."""
    takes_device: bool = False
    requires: Expression | None = None
    scratch: tuple[Tensor, ...] = ()
    """What each call allocates for its kernel, and drops."""

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}::{self.name}"

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(argument for argument in self.arguments if isinstance(argument, Tensor))

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """All that a kernel can name."""
        return (*self.inputs, *self.results, *self.scratch)

    @cached_property
    def writes(self) -> bool:
        """Whether an argument is written in place."""
        return any(tensor.in_place for tensor in self.inputs)

    @cached_property
    def scalars(self) -> tuple[Scalar, ...]:
        return tuple(argument for argument in self.arguments if isinstance(argument, Scalar))

    @cached_property
    def integers(self) -> tuple[str, ...]:
        """The dimensions, and the scalars that are not floats."""
        return (*self.dimensions, *(scalar.name for scalar in self.scalars if scalar.kind != "float"))

    @cached_property
    def defaults(self) -> tuple[int | float | None, ...]:
        return tuple(argument.default for argument in self.arguments)

    def about(self, item: Tensor | Scalar) -> str:
        """How an error begins."""
        role = "result" if item in self.results else "argument"
        name = item.name.removesuffix("_offsets") if item.kind == "offsets" else item.name
        return f"{self.qualified_name}: {role} '{name}'"

    def places(self, dimension: str) -> list[tuple[int, int, int]]:
        """Where it stands alone: which argument or result, which axis, and by how much that size is larger."""
        return [
            (i, axis if item.ellipsis is None or axis < item.ellipsis else axis - len(item.dims), item.excess)
            for i, item in enumerate((*self.arguments, *self.results))
            if isinstance(item, Tensor)
            for axis, dim in enumerate(item.dims)
            if dim.name == dimension
        ]

    def complete(self, given: tuple[object, ...]) -> tuple:
        """Puts back the trailing defaults that the dispatcher drops."""
        return given + self.defaults[len(given) :]

    def schema(self) -> str:
        """torch's schema, without the name. An `int` is a SymInt, or torch.compile would specialise on it."""
        parts = []
        for i, argument in enumerate(self.arguments):
            if isinstance(argument, Scalar):
                kind: str = "SymInt" if argument.kind == "int" else argument.kind
            else:
                kind = "Tensor" + (f"(a{i}!)" if argument.in_place else "") + ("?" if argument.optional else "")
            parts.append(f"{kind} {argument.name}" + (f"={argument.default!r}" if argument.has_default else ""))
        results = ", ".join("Tensor" for _ in self.results)
        return f"({', '.join(parts)}) -> {results if len(self.results) == 1 else f'({results})'}"
