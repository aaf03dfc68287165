"""Checks a call's arguments against a signature, and writes the error message for each mismatch.

The native runtime makes the same checks. When one fails, it calls this code for the message.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opweld.signature.dtypes import DTYPES, accumulator, dtype_name
from opweld.signature.expression import BINARY, Expression
from opweld.signature.model import Equation, Scalar, Signature, Tensor

_FIXED_SIZES = {f"sizeof({name})": dtype.size for name, dtype in DTYPES.items()}


class Described(NamedTuple):
    """The properties of a tensor that a signature constrains."""

    dtype: str
    shape: tuple[Any, ...]
    device: str


class Arithmetic(NamedTuple):
    """How to compare and combine sizes, which are symbolic under torch.compile."""

    holds: Callable[[Any], bool] = bool
    binary: Mapping[str, Callable[..., Any]] = BINARY


_CONCRETE = Arithmetic()


class Binding:
    """The values and dtypes that one call gives the signature's names. A mismatch raises TypeError or ValueError."""

    def __init__(self, signature: Signature, given: Sequence[Any], arithmetic: Arithmetic = _CONCRETE) -> None:
        """`given` has a `Described`, a list of them, a scalar or None for each argument."""
        self.signature = signature
        self.dtypes: dict[str, str] = {}
        self.values: dict[str, Any] = dict(_FIXED_SIZES)
        self._arithmetic = arithmetic
        self._ellipses: dict[int | None, tuple[tuple[Any, ...], str]] = {}  # by index in the lists: sizes, origin
        self._origins: dict[str, str] = {}
        self._first_list: tuple[str, int] | None = None  # the name and length of the first list with `...`
        self._about = signature.about

        tensors: list[tuple[Tensor, Described, int | None]] = []
        for argument, value in zip(signature.arguments, given, strict=True):
            if not isinstance(argument, Tensor):
                self._bind_scalar(argument, value)
            elif argument.kind == "list":
                self._bind_list(argument, value)
                tensors += [(argument._replace(name=f"{argument.name}[{k}]"), item, k) for k, item in enumerate(value)]
            else:
                self.values[f"{argument.name}_numel"] = 0 if value is None else math.prod(value.shape)
                if value is not None:
                    tensors.append((argument, value, None))
                elif not argument.optional:
                    raise TypeError(f"{self._about(argument)} must be {argument.text}, got None")
        self.device = tensors[0][1].device if tensors else "cpu"
        for tensor, value, place in tensors:
            if value.device != self.device:
                raise ValueError(
                    f"{self._about(tensor)} must be on {self.device} as '{tensors[0][0].name}' is, got {value.device}"
                )
            self._bind(tensor, value, place)
        # A type variable that only absent arguments use takes its first dtype, and such a dimension is zero.
        for variable, dtypes in signature.types.items():
            dtype = self.dtypes.setdefault(variable, dtypes[0])
            self.values[f"sizeof({variable})"] = DTYPES[dtype].size
            self.values[f"sizeof(acc({variable}))"] = DTYPES[accumulator(dtype)].size
        while any([self._solve(equation, given[equation.argument]) for equation in signature.equations]):  # noqa: C419
            pass
        for dimension in signature.dimensions:
            self.values.setdefault(dimension, 0)
        for tensor, value, place in tensors:
            self._check(tensor, value, place)
        if not signature.requirement_is_tuned:
            self.check_requirement()

    def shape(self, tensor: Tensor, place: int | None = None) -> tuple[Any, ...]:
        sizes = [self.size(dim, f"a dimension of '{tensor.name}'") + tensor.excess for dim in tensor.dims]
        if tensor.ellipsis is not None:
            sizes[tensor.ellipsis : tensor.ellipsis] = self._ellipses.get(place, ((), ""))[0]
        return tuple(sizes)

    def size(self, expression: Expression, what: str) -> Any:
        size = expression.evaluate(self.values, self._arithmetic.binary)
        if size is None or not self._arithmetic.holds(size >= 0):
            fault = "divides by zero or overflows" if size is None else f"is {size}, and cannot be negative"
            where = self._where([expression])
            raise ValueError(f"{self.signature.qualified_name}: {what}, {expression.text}, {fault}{where}")
        return size

    def accept(self, results: Sequence[Described]) -> None:
        """Checks what a host side returned, and learns the sizes that only the data decides."""
        for tensor, value in zip(self.signature.results, results, strict=True):
            if value.device != self.device:
                raise ValueError(f"{self._about(tensor)} must be on {self.device}, got {value.device}")
            self._bind(tensor, value)
        for tensor, value in zip(self.signature.results, results, strict=True):
            self._check(tensor, value)

    def _bind_scalar(self, scalar: Scalar, value: Any) -> None:
        if scalar.kind == "dtype":
            allowed = self.signature.types[scalar.name]
            if dtype_name(value) not in allowed:
                raise TypeError(
                    f"{self._about(scalar)} must be one of {', '.join(allowed)}, got {dtype_name(value)}. "
                    f"The op's types= says what {scalar.name} can be"
                )
            self.dtypes[scalar.name], self._origins[scalar.name] = dtype_name(value), scalar.name
        elif scalar.kind != "generator":  # symbolic arithmetic does not take bools
            self.values[scalar.name] = int(value or 0) if isinstance(value, bool | None) else value

    def _bind_list(self, tensor: Tensor, items: Sequence[Described]) -> None:
        sizes = [math.prod(item.shape) for item in items]
        largest = functools.reduce(self._arithmetic.binary["max"], sizes, 0)
        self.values[f"{tensor.name}_numel"] = sum(sizes)
        for name, value in zip(self.signature.sizes_of(tensor), (len(items), largest), strict=True):
            if name:
                self.values[name], self._origins[name] = value, tensor.name
        if tensor.ellipsis is not None:
            first, length = self._first_list = self._first_list or (tensor.name, len(items))
            if len(items) != length:
                raise ValueError(f"{self._about(tensor)} must have {length} tensors as '{first}' has, got {len(items)}")

    def _solve(self, equation: Equation, value: Any) -> bool:
        """Binds the equation's name if the other names in it are known. Returns whether it did."""
        name, tensor = equation.name, self.signature.arguments[equation.argument]
        assert isinstance(tensor, Tensor)
        value = next(iter(value), None) if tensor.kind == "list" else value
        dim, (holds, binary) = tensor.dims[equation.dim], self._arithmetic
        if value is None or set(dim.names) - self.values.keys() != {name}:
            return False
        base, one = (dim.evaluate(self.values | {name: n}, binary) for n in (0, 1))
        if base is None or one is None or not holds(one != base):
            return False
        size = value.shape[tensor.axis(equation.dim)] - tensor.excess
        found = (size - base) // (one - base)
        if not holds(found >= 0) or not holds(base + found * (one - base) == size):
            raise ValueError(
                f"{self._about(tensor)} must be {tensor.text}, but no {name} makes {dim.text} equal to {size}; "
                f"got shape {list(value.shape)}"
            )
        self.values[name], self._origins[name] = found, tensor.name
        return True

    def _bind(self, tensor: Tensor, value: Described, place: int | None = None) -> None:
        allowed = self.signature.types.get(tensor.dtype)
        if allowed and tensor.dtype not in self.dtypes:
            if value.dtype not in allowed:
                raise TypeError(
                    f"{self._about(tensor)} must be one of {', '.join(allowed)}, got {value.dtype}. "
                    f"The op's types= says what {tensor.dtype} can be"
                )
            self.dtypes[tensor.dtype] = value.dtype
            self._origins[tensor.dtype] = tensor.name
        sizes = [size - tensor.excess for size in value.shape]
        spare = len(sizes) - len(tensor.dims)
        if spare < 0 or (spare and tensor.ellipsis is None):
            rank = f"{'' if tensor.ellipsis is None else 'at least '}{len(tensor.dims)}"
            raise ValueError(
                f"{self._about(tensor)} must be {tensor.text}, {'its values ' if tensor.offsets else ''}with {rank} "
                f"dimension{'' if len(tensor.dims) == 1 else 's'}, got shape {list(value.shape)}"
            )
        if tensor.ellipsis is not None:
            self._ellipses.setdefault(place, (tuple(sizes[tensor.ellipsis : tensor.ellipsis + spare]), tensor.name))
            del sizes[tensor.ellipsis : tensor.ellipsis + spare]
        for dim, size in zip(tensor.dims, sizes, strict=True):
            if dim.name and dim.name not in self.values:
                self.values[dim.name] = size
                self._origins[dim.name] = tensor.name

    def _check(self, tensor: Tensor, value: Described, place: int | None = None) -> None:
        if value.dtype != (dtype := tensor.resolve(self.dtypes)):
            origin = self._origins.get(tensor.variable)
            why = f" ({tensor.dtype}, from '{origin}')" if origin else ""
            raise TypeError(f"{self._about(tensor)} must be {dtype}{why}, got {value.dtype}")
        shape = self.shape(tensor, place)
        pairs = zip(shape, value.shape, strict=False)
        if len(shape) != len(value.shape) or not all(self._arithmetic.holds(a == b) for a, b in pairs):
            where = self._where(tensor.dims, tensor, place)
            if tensor.kind == "offsets":
                raise ValueError(
                    f"{self._about(tensor)} must have {shape[0] - 1} rows{where}, got {value.shape[0] - 1}"
                )
            raise ValueError(
                f"{self._about(tensor)} must be {tensor.text}, so {'values of ' if tensor.offsets else ''}shape "
                f"{list(shape)}{where}, got {list(value.shape)}"
            )

    def check_requirement(self) -> None:
        """A condition on symbols waits for the real call: deciding it now would specialise the graph."""
        condition = self.signature.requires
        if condition is None:
            return
        used = [self.values[step.operand] for step in condition.steps if step.operation == "name"]
        if all(isinstance(value, int | float) for value in used) and not condition.evaluate(self.values):
            raise ValueError(f"{self.signature.qualified_name} requires {condition.text}{self._where([condition])}")

    def _where(self, expressions: Sequence[Expression], tensor: Tensor | None = None, place: int | None = None) -> str:
        """For a message: the values of the names in `expressions`, except those that `tensor` itself bound."""
        steps = (step for expression in expressions for step in expression.steps)
        shown = {step.operand: self.values[step.operand] for step in steps if step.operation == "name"}
        origins = dict(self._origins)
        if tensor is not None and tensor.ellipsis is not None and place in self._ellipses:
            shown["..."], origins["..."] = list(self._ellipses[place][0]), self._ellipses[place][1]
        parts = [
            f"{name} = {value}" + (f" from '{origins[name]}'" if name in origins else "")
            for name, value in shown.items()
            if tensor is None or origins.get(name) != tensor.name
        ]
        return f" (here {', '.join(parts)})" if parts else ""
