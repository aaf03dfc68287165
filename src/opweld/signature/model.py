"""An op's contract, in the flat form that crosses the dispatcher."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from opweld.signature.dtypes import DTYPES, accumulator, dtype_name
from opweld.signature.expression import Expression

DEVICE = "device"
"""An op that needs no tensor gets one more argument by this name: an empty tensor that says where to run."""
MULTIPROCESSORS = "multiprocessors"
MAX_RANK = 16
NUMBERS = ("int", "float", "bool")
_SCHEMA_TYPES = {"int": "SymInt", "dtype": "ScalarType", "generator": "Generator"}


class Scalar(NamedTuple):
    """Any argument that holds no tensor. A `dtype` has the name of the type variable that it chooses."""

    name: str
    kind: Literal["int", "float", "bool", "dtype", "generator"]
    default: Any = None
    optional: bool = False
    is_none_by_default: bool = False

    @property
    def has_default(self) -> bool:
        return self.default is not None or self.is_none_by_default


class Tensor(NamedTuple):
    """A tensor argument or result. A ragged tensor is two of these: its values, then its offsets. For a list, the
    dtype and dimensions are those of each item.
    """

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
    kind: Literal["tensor", "ragged", "offsets", "list"] = "tensor"

    @property
    def excess(self) -> int:
        """Its size minus its declared dimension: 1 for offsets, which have one element more than there are rows."""
        return int(self.kind == "offsets")

    @property
    def default(self) -> None:
        return None

    @property
    def variable(self) -> str:
        """The dtype without `acc()`."""
        return self.dtype.removeprefix("acc(").removesuffix(")")

    def axis(self, dim: int) -> int:
        """The axis of `dims[dim]`. Those after `...` are negative."""
        return dim if self.ellipsis is None or dim < self.ellipsis else dim - len(self.dims)

    def resolve(self, dtypes: Mapping[str, str]) -> str:
        dtype = dtypes.get(self.variable, self.variable)
        return dtype if self.dtype == self.variable else accumulator(dtype)


class Equation(NamedTuple):
    """An argument's dimension that is linear in a name. It binds the name, if nothing else has."""

    name: str
    argument: int
    dim: int


@dataclass(frozen=True)
class Signature:
    """An op's arguments, results and constraints, as `parse` returns them."""

    text: str
    namespace: str
    name: str
    arguments: tuple[Tensor | Scalar, ...]
    results: tuple[Tensor, ...]
    types: Mapping[str, tuple[str, ...]]
    """The dtypes of each type variable in use."""
    dimensions: tuple[str, ...]
    """The dimensions that the arguments bind."""
    found: tuple[str, ...]
    """Dimensions that only the data decides."""
    takes_device: bool = False
    requires: Expression | None = None
    scratch: tuple[Tensor, ...] = ()
    """The temporary tensors that each call allocates for its kernel."""
    equations: tuple[Equation, ...] = ()
    batch: tuple[str, ...] = ()
    """The dimensions, and perhaps `...`, along which the op's work is independent."""
    tune: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The names whose values are chosen by measurement, each with its possible values."""

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}::{self.name}"

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(argument for argument in self.arguments if isinstance(argument, Tensor))

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """Every tensor that a kernel can take as a parameter."""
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
        """The dimensions, the sizes of lists, the ints and bools that cannot be None, and the tuned names."""
        whole = (scalar.name for scalar in self.scalars if scalar.kind in ("int", "bool") and not scalar.optional)
        sizes = (name for item in self.lists for name in self.sizes_of(item) if name)
        return (*self.dimensions, *whole, *sizes, *self.tuned)

    @cached_property
    def tuned(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.tune)

    @property
    def requirement_is_tuned(self) -> bool:
        """Whether `requires` uses a tuned name. Then it filters the candidates, and a call fails only if all do."""
        return self.requires is not None and any(name in self.tuned for name in self.requires.names)

    @cached_property
    def lists(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.inputs if tensor.kind == "list")

    @cached_property
    def is_random(self) -> bool:
        return any(scalar.kind == "generator" for scalar in self.scalars)

    @property
    def has_only_tensors_and_numbers(self) -> bool:
        return not self.lists and all(scalar.kind in NUMBERS and not scalar.optional for scalar in self.scalars)

    @cached_property
    def own_names(self) -> frozenset[str]:
        """The names that the signature declares. They take precedence over built-in names."""
        items = (*(item.name for item in (*self.arguments, *self.results, *self.scratch)), *self.tuned)
        return frozenset(
            (*items, *self.dimensions, *self.found, *self.types, *(f"{t.name}_numel" for t in self.tensors))
        )

    def sizes_of(self, listed: Tensor) -> tuple[str | None, ...]:
        """The names of a list's length and of its largest tensor's size; None for one that the signature declares."""
        names = f"{listed.name}_len", f"{listed.name}_max_numel"
        return tuple(None if name in self.own_names else name for name in names)

    @cached_property
    def strides(self) -> dict[str, tuple[str, int]]:
        """The tensor and the axis of each stride that a kernel can name."""
        return {
            name: (tensor.name, axis)
            for tensor in self.tensors
            if tensor.kind == "tensor"
            for axis in range(len(tensor.dims) if tensor.ellipsis is None else MAX_RANK)
            if (name := f"{tensor.name}_stride{axis}") not in self.own_names
        }

    @cached_property
    def defaults(self) -> tuple[Any, ...]:
        return tuple(argument.default for argument in self.arguments)

    def about(self, item: Tensor | Scalar) -> str:
        """The start of an error message about this argument or result."""
        role = "result" if item in self.results else "argument"
        name = item.name.removesuffix("_offsets") if item.kind == "offsets" else item.name
        return f"{self.qualified_name}: {role} '{name}'"

    def places(self, dimension: str) -> list[tuple[int, int, int]]:
        """Each place where the dimension stands alone: the index of the argument or result, the axis, the excess."""
        return [
            (i, item.axis(axis), item.excess)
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
            default = argument.default
            if isinstance(argument, Scalar):
                kind = _SCHEMA_TYPES.get(argument.kind, argument.kind)
                default = DTYPES[dtype_name(default)].code if argument.kind == "dtype" and default else default
            else:
                kind = "Tensor" + (f"(a{i}!)" if argument.in_place else "") + ("[]" if argument.kind == "list" else "")
            kind += "?" if argument.optional else ""
            parts.append(f"{kind} {argument.name}" + (f"={default!r}" if argument.has_default else ""))
        results = ", ".join("Tensor" for _ in self.results)
        return f"({', '.join(parts)}) -> {results if len(self.results) == 1 else f'({results})'}"
