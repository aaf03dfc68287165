"""A contract is the signature of the kernels behind a torch schema. This derives one, and converts arguments for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from opweld.errors import SignatureError
from opweld.frontends.registry.entries import unknown
from opweld.frontends.registry.results import ResultRules, Rule
from opweld.frontends.registry.schema import NUMBERS, Argument, Schema
from opweld.signature.dtypes import DTYPES, FLOATING, FP8, can_hold, dtype_name
from opweld.signature.model import DEVICE, Scalar, Signature, Tensor

_HELD_AS = {"int": "int64", "float": "float64", "Scalar": "float64", "bool": "bool"}
_VARIABLES = "UVW"


def derive(schema: Schema, rules: ResultRules, with_defaults: bool) -> tuple[str, dict[str, Any]]:
    """A signature without its name, and its type variables.

    A schema says nothing of shapes, and a kernel that met a smaller tensor than it expected would overrun it.
    So every tensor must be like the first.
    """
    if not any(argument.is_tensor and not argument.optional for argument in schema.arguments):
        raise SignatureError("no argument is a Tensor for the results to be like; add signature:")
    dtypes = {argument.name: "T" for argument in schema.arguments if argument.is_tensor}
    dtypes |= dict(
        zip((a.name for a in schema.arguments if a.type in ("ScalarType", "ScalarType?")), _VARIABLES, strict=False)
    )
    outs = {rule.name: rule for rule in rules.outs if rule.size != rule.name or rule.dtype != rule.name}

    def like(rule: Rule) -> str:
        dtype = dtypes.get(rule.dtype) if isinstance(rule.dtype, str) else dtype_name(rule.dtype)
        if isinstance(rule.size, str):
            dims = "..." if dtypes.get(rule.size) == "T" else None
        else:
            dims = None if any(isinstance(d, tuple) for d in rule.size) else ", ".join(map(str, rule.size))
        if dtype is None or dims is None:
            raise SignatureError(f"a kernel needs the result '{rule.name}' described in signature:")
        return f"{dtype}[{dims}]"

    parts = []
    for argument in schema.arguments:
        name, mark = argument.name, ("?" if argument.optional else "")
        if argument.is_tensor:
            kind = (like(outs[name]) if name in outs else "T[...]") + mark + ("!" if argument.written else "")
        elif name in dtypes:
            kind = f"{dtypes[name]}[0]"
        elif argument.kind not in NUMBERS:
            continue
        elif argument.is_list or argument.optional:
            kind = f"{_HELD_AS[argument.kind]}[{f'{name}_length' if argument.is_list else ''}]{mark}"
        else:
            kind = "float" if argument.kind == "Scalar" else argument.kind
        parts.append(f"{kind} {name}" + (f" = {argument.default!r}" if with_defaults and argument.has_default else ""))
    results = ", ".join(f"{like(rule)} {rule.name}" for rule in rules.fresh)
    real = (*FLOATING, *(name for name in DTYPES if name not in (*FLOATING, *FP8) and "complex" not in name))
    types = {variable: real for variable in dtypes.values() if variable != "T"}
    return f"({', '.join(parts)}) -> {results if len(rules.fresh) == 1 else f'({results})'}", types


def is_plain(schema: Schema) -> bool:
    """Whether every argument is of a kind that signatures have too."""
    return all(a.is_tensor or a.type in ("int", "float", "bool") for a in schema.arguments)


def is_same_call(schema: Schema, contract: Signature) -> bool:
    """Whether the contract takes the schema's arguments as they are, once each `Scalar` is its kind of number."""
    names = [argument.name for argument in schema.arguments]
    return names == [item.name for item in contract.arguments] and all(
        argument.is_tensor or isinstance(item, Scalar) or item.kind == "list"
        for argument, item in zip(schema.arguments, contract.arguments, strict=True)
    )


def check(schema: Schema, rules: ResultRules, contract: Signature) -> None:
    """Raises unless the schema's arguments fit the contract, and the contract's results fit the schema."""
    arguments = {argument.name: argument for argument in schema.arguments}
    taken = {item.name: item for item in contract.arguments}
    if contract.takes_device:
        del taken[DEVICE]
    for name, item in taken.items():
        if name not in arguments:
            raise SignatureError(f"signature: has an {unknown('argument', name, arguments)}")
        if not _fits(arguments[name], item):
            written = item.text if isinstance(item, Tensor) else item.kind
            own = arguments[name].type + (", written in place" if arguments[name].written else "")
            raise SignatureError(f"signature: has '{name}' as {written}, which does not fit {own}")
        if item.default not in (None, arguments[name].default):
            raise SignatureError(f"signature: gives '{name}' a default, but only the schema's counts; put it in func:")
    for argument in schema.arguments:
        if argument.written and argument.name not in taken:
            raise SignatureError(f"the schema writes '{argument.name}', which a kernel would not be given")
    if len(contract.results) != len(rules.fresh):
        raise SignatureError(
            f"signature: has {len(contract.results)} results, and the schema {len(rules.fresh)} new ones"
        )


def _fits(argument: Argument, item: Tensor | Scalar) -> bool:
    if isinstance(item, Scalar):
        own = {"dtype": "ScalarType", "generator": "Generator"}.get(item.kind)
        kinds = [own] if own else [item.kind] if item.optional else [item.kind, "Scalar"]
        return any(argument.type == kind + ("?" if item.optional else "") for kind in kinds)
    if item.kind == "list":
        return argument.type == "Tensor[]" and argument.written == item.in_place
    if argument.kind == "ScalarType":
        return not argument.is_list and not item.in_place
    is_held = argument.kind in NUMBERS and item.dtype in DTYPES
    is_held &= argument.kind in ("int", "bool") or "float" in item.dtype
    same_marks = (argument.optional, argument.written) == (item.optional, item.in_place)
    return same_marks and (argument.is_tensor or is_held)


def convert(schema: Schema, contract: Signature, values: Mapping[str, Any], *, filled: bool = True) -> list[Any]:
    """Converts the schema's `values` to the contract's arguments.

    Numbers may become tensors. Without `filled`, those are left uninitialised.
    """
    like = next((value for value in values.values() if isinstance(value, torch.Tensor)), None)
    kinds = {argument.name: argument.kind for argument in schema.arguments}
    device = values[DEVICE] if kinds.get(DEVICE) == "Device" and like is None else getattr(like, "device", None)
    converted: list[Any] = []
    for item in contract.arguments:
        value, about = values.get(item.name), f"{schema.full_name}: argument '{item.name}'"
        if isinstance(item, Scalar):
            value = exact(value, item.kind, about)
        elif contract.takes_device and item.name == DEVICE:
            value = torch.empty(0, dtype=torch.uint8, device=device)
        elif kinds[item.name] == "ScalarType":
            value = torch.empty(0, dtype=value or getattr(like, "dtype", None), device=device)
        elif kinds[item.name] != "Tensor" and value is not None:
            options: dict[str, Any] = {"dtype": getattr(torch, item.dtype), "device": device}
            numbers, shape = (value, [len(value)]) if isinstance(value, list) else ([value], [])
            if filled:
                _check_representable(numbers, kinds[item.name], item.dtype, about)
            value = torch.tensor(value, **options) if filled else torch.empty(shape, **options)
        converted.append(value)
    return converted


def _check_representable(numbers: list[Any], kind: str, dtype: str, about: str) -> None:
    for number in numbers:
        if kind == "Scalar":
            exact(number, "float", about)
        elif kind == "int" and dtype != "int64" and not can_hold(dtype, number):
            raise ValueError(f"{about} must fit in {dtype}, got {number}")


def exact(value: Any, kind: str, about: str) -> Any:
    """Converts a `Scalar` to the `kind` that the kernel takes. Raises if that would change its value."""
    if not isinstance(value, int | float | complex) or type(value).__name__ == kind:
        return value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        converted = {"int": int, "float": float, "bool": bool}[kind](value)
        if converted == value:
            return converted
    raise ValueError(f"{about} must be exact as {'an' if kind == 'int' else 'a'} {kind}, got {value}")
