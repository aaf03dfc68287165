"""Encodes an op for the native runtime, in the order that csrc/core/plan.h reads it."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from opweld.errors import SignatureError
from opweld.signature.dtypes import DTYPES
from opweld.signature.expression import BINARY, Expression, Step
from opweld.signature.launch import Launch
from opweld.signature.model import Scalar, Signature, Tensor

_OPERATIONS = ("integer", "real", "name", "and", "or", *BINARY)
_KINDS = ("tensor", "ragged", "offsets", "int", "float", "bool")
# `Argument::Kind` and `Role` of csrc/core/kernel.h.
OPERANDS = ("absent", "int", "float", "bool", "tensor")
_ROLES = ("unknown", "input", "in place", "result", "filled", "scratch")
MAX_SLOTS = 512

Words = list[int | float]


def packed(words: Words) -> bytes:
    return struct.pack("".join("d" if isinstance(word, float) else "q" for word in words), *words)


def number_words(value: float) -> Words:
    """As a double, and as the 64 bits of an integer: no double holds every one."""
    return [float(value), (int(value) + 2**63) % 2**64 - 2**63 if math.isfinite(value) else 0]


def role_of(signature: Signature, item: Tensor | Scalar) -> int:
    if isinstance(item, Scalar) or item in signature.inputs:
        return _ROLES.index("in place" if isinstance(item, Tensor) and item.in_place else "input")
    return _ROLES.index("filled" if item.fill is not None else "result" if item in signature.results else "scratch")


class Plan:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._items = items = (*signature.arguments, *signature.results, *signature.scratch)
        self.names = tuple(item.name for item in items)
        self._tensors = {item.name: i for i, item in enumerate(items) if isinstance(item, Tensor)}
        slots = [*signature.dimensions, *(self._slot_name(item) for item in items)]
        for variable in signature.types:
            slots += [variable, f"acc({variable})", f"sizeof({variable})", f"sizeof(acc({variable}))"]
        slots += signature.found
        if len(slots) > MAX_SLOTS:
            raise SignatureError(f"{signature.qualified_name} has {len(slots)} names; the limit is {MAX_SLOTS}")
        self._slots = {name: i for i, name in enumerate(slots)}

    def sources(self, parameters: Sequence[str]) -> tuple[int, ...]:
        """Where the runtime finds the value for each of a kernel's parameters."""
        return tuple(self._tensors[name] if name in self._tensors else ~self._slots[name] for name in parameters)

    def encode(self, launch: Launch | None, key: Sequence[str]) -> bytes:
        """`key` names the type variables and values that decide which build runs, or that a host side takes."""
        signature = self._signature
        words: Words = [len(self._slots), len(signature.found), len(signature.arguments), len(signature.results)]
        words.append(len(signature.types))
        for variable, dtypes in signature.types.items():
            codes = [DTYPES[dtype].code for dtype in dtypes]
            words += [self._slots[variable], sum(1 << code for code in codes), codes[0]]
        words.append(len(self.names))
        for item in self._items:
            words += self._item(item)
        words += self._expressions([signature.requires] if signature.requires else [])
        cooperative = Expression((Step("number", int(bool(launch and launch.cooperative))),), "")
        sizes = [*launch.grid, *launch.block, launch.shared, launch.cluster, cooperative] if launch else []
        words += self._expressions(sizes)
        words += self._expressions([Expression((Step("name", name),), name) for name in key])
        return packed(words)

    @staticmethod
    def _slot_name(item: Tensor | Scalar) -> str:
        return item.name if isinstance(item, Scalar) else f"{item.name}_numel"

    def _item(self, item: Tensor | Scalar) -> Words:
        tensor = item if isinstance(item, Tensor) else Tensor(item.name, "bool", (), "")
        return [
            _KINDS.index(item.kind),
            role_of(self._signature, item),
            self._slots[self._slot_name(item)],
            DTYPES[tensor.dtype].code if tensor.dtype in DTYPES else 0,
            self._slots.get(tensor.dtype, -1) if tensor.dtype not in DTYPES else -1,
            tensor.dtype in self._signature.types,
            -1 if tensor.ellipsis is None else tensor.ellipsis,
            tensor.optional,
            self._tensors.get(tensor.offsets or "", -1),
            *number_words(0 if tensor.fill is None else tensor.fill),
            *self._expressions(tensor.dims),
        ]

    def _expressions(self, expressions: Sequence[Expression]) -> Words:
        words: Words = [len(expressions)]
        for expression in expressions:
            words.append(len(expression.steps))
            for operation, operand, _ in expression.steps:
                if operation == "sizeof" and operand in DTYPES:
                    operation, operand = "number", DTYPES[operand].size
                if operation in ("name", "sizeof"):
                    operation, operand = (
                        "name",
                        self._slots[operand if operation == "name" else f"sizeof({operand})"],
                    )
                if operation == "number":
                    operation = "real" if isinstance(operand, float) else "integer"
                words += [_OPERATIONS.index(operation), operand or 0]
        return words
