"""Encodes an op for the native runtime, in the order that csrc/core/plan.h reads it."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from opweld.errors import SignatureError
from opweld.signature.dtypes import DTYPES
from opweld.signature.expression import BINARY, Expression, Step
from opweld.signature.launch import Launch
from opweld.signature.model import MULTIPROCESSORS, Scalar, Signature, Tensor
from opweld.signature.sizing import Sizing

_OPERATIONS = ("integer", "real", "name", "and", "or", *BINARY, "if")
_KINDS = ("tensor", "ragged", "offsets", "list", "int", "float", "bool", "dtype", "generator")
_SOURCES = ("slot", "item", "stride", "structure")
# `Argument::Kind` and `Role` of csrc/core/kernel.h.
OPERANDS = ("absent", "int", "float", "bool", "tensor", "list", "generator", "bytes", "blank")
_ROLES = ("unknown", "input", "in place", "result", "filled", "scratch")
MAX_SLOTS = 512

Words = list[int | float]


def packed(words: Words) -> bytes:
    return struct.pack("".join("d" if isinstance(word, float) else "q" for word in words), *words)


def number_words(value: float) -> Words:
    """Encodes a number both as a double and as a 64-bit integer, because a double cannot hold every integer."""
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
        # A number that is always there is taken straight from its slot.
        self._places = {item.name: i for i, item in enumerate(items) if isinstance(item, Tensor) or item.optional}
        slots: list[str | None] = [*signature.dimensions]
        for item in (item for item in items if item.kind != "dtype"):
            slots += [self._slot_name(item), *(signature.sizes_of(item) if item in signature.lists else ())]
        slots += [] if MULTIPROCESSORS in signature.own_names else [MULTIPROCESSORS]
        for variable in signature.types:
            slots += [variable, f"acc({variable})", f"sizeof({variable})", f"sizeof(acc({variable}))"]
        slots += [*signature.tuned, *signature.found]
        if len(slots) > MAX_SLOTS:
            raise SignatureError(f"{signature.qualified_name} has {len(slots)} names; the limit is {MAX_SLOTS}")
        self.slot_names = [name or "" for name in slots]
        self._slots = {name: i for i, name in enumerate(slots) if name}

    def sources(self, parameters: Sequence[str | None]) -> bytes:
        """Where the runtime finds the value for each of a kernel's parameters. None stands for a struct."""
        strides = {name: self._signature.strides[name] for name in parameters if name in self._signature.strides}
        words: Words = [len(parameters)]
        for name in parameters:
            if name is None:
                words += [_SOURCES.index("structure"), 0, 0]
            elif name in strides:
                words += [_SOURCES.index("stride"), self._places[strides[name][0]], strides[name][1]]
            elif name in self._places:
                named = sum(1 << axis for tensor, axis in strides.values() if tensor == name)
                words += [_SOURCES.index("item"), self._places[name], named]
            else:
                words += [_SOURCES.index("slot"), self._slots[name], 0]
        return packed(words)

    def encode(self, launch: Launch | None, key: Sequence[str], sizing: Sizing | None = None) -> bytes:
        """`key` names the type variables and values that decide which build runs, or that a host side takes.

        `sizing` is for a signature with tuned names.
        """
        signature = self._signature
        cooperative = Expression((Step("number", int(bool(launch and launch.cooperative))),), "")
        sizes = [*launch.grid, *launch.block, launch.shared, launch.cluster, cooperative] if launch else []
        named = {name for size in (*sizes, *(dim for t in signature.scratch for dim in t.dims)) for name in size.names}
        words: Words = [len(self.slot_names), len(signature.found), len(signature.arguments), len(signature.results)]
        words.append(self._slots[MULTIPROCESSORS] if MULTIPROCESSORS in named - signature.own_names else -1)
        words.append(len(signature.types))
        for variable, dtypes in signature.types.items():
            codes = [DTYPES[dtype].code for dtype in dtypes]
            words += [self._slots[variable], sum(1 << code for code in codes), codes[0]]
        words.append(len(self.names))
        for item in self._items:
            words += self._item(item)
        words.append(len(signature.equations))
        for name, argument, dim in signature.equations:
            words += [self._slots[name], argument, dim]
        is_plain = signature.requires and not signature.requirement_is_tuned
        words += self._expressions([signature.requires] if signature.requires and is_plain else [])
        words += self._expressions(sizes)
        words += self._expressions([Expression((Step("name", name),), name) for name in key])
        words += [self._slots[signature.tuned[0]] if sizing else -1, *self._expressions(sizing.key if sizing else [])]
        return packed(words)

    def expression(self, expression: Expression) -> bytes:
        return packed(self._expressions([expression])[1:])

    @staticmethod
    def _slot_name(item: Tensor | Scalar) -> str:
        return item.name if isinstance(item, Scalar) else f"{item.name}_numel"

    def _item(self, item: Tensor | Scalar) -> Words:
        tensor = item if isinstance(item, Tensor) else Tensor(item.name, "bool", (), "")
        partner = tensor.offsets
        if tensor.kind == "list" and tensor.ellipsis is not None:
            partner = next(other.name for other in self._signature.lists if other.ellipsis is not None)
        return [
            _KINDS.index(item.kind),
            role_of(self._signature, item),
            self._slots[self._slot_name(item)],
            DTYPES[tensor.dtype].code if tensor.dtype in DTYPES else 0,
            self._slots.get(tensor.dtype, -1) if tensor.dtype not in DTYPES else -1,
            tensor.dtype in self._signature.types,
            -1 if tensor.ellipsis is None else tensor.ellipsis,
            item.optional,
            self._places.get(partner or "", -1),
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
                    slot_name = operand if operation == "name" else f"sizeof({operand})"
                    operation, operand = "name", self._slots[slot_name]
                if operation == "number":
                    operation = "real" if isinstance(operand, float) else "integer"
                words += [_OPERATIONS.index(operation), operand or 0]
        return words
