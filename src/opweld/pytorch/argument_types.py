"""Calls an op through the dispatcher, and checks the arguments' Python types against the signature."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import torch

from opweld.pytorch import private, writes
from opweld.signature.model import Scalar, Signature, Tensor

NUMBERS = frozenset((int, float, bool))
# Tuples, since Dynamo in torch 2.10 cannot trace a union.
_SCALARS = {
    "int": (numbers.Integral, torch.SymInt),
    "float": (numbers.Real, torch.SymFloat, torch.SymInt),
    "bool": (numbers.Real, torch.SymBool, torch.SymInt),
}
_OBJECTS: dict[str, type] = {"dtype": torch.dtype, "generator": torch.Generator}


@private.never_compiled
def dispatch(signature: Signature, op: Any, *given: Any) -> Any:
    plain = [
        _scalar(signature, item, value)
        if isinstance(item, Scalar) and (type(value) not in NUMBERS or item.kind == "dtype")
        else value
        for item, value in zip(signature.arguments, given, strict=True)
    ]
    if signature.writes:
        writes.refuse_overlaps(signature, plain)
    try:
        return op(*plain)
    except RuntimeError:
        _check_types(signature, plain)
        raise


def checked(signature: Signature, given: Sequence[Any]) -> list[Any]:
    """The arguments as the op's kernel would get them, with no call."""
    _check_types(signature, list(given))
    pairs = zip(signature.arguments, given, strict=True)
    return [_scalar(signature, item, value) if isinstance(item, Scalar) else value for item, value in pairs]


def _scalar(signature: Signature, item: Scalar, value: Any) -> Any:
    if value is None and item.optional:
        return None
    if item.kind not in _OBJECTS:
        return number(value, item.kind, signature.about(item))
    if not isinstance(value, _OBJECTS[item.kind]):
        expected = f"a torch.{_OBJECTS[item.kind].__name__}{' or None' if item.optional else ''}"
        raise TypeError(f"{signature.about(item)} must be {expected}, got {type(value).__name__}") from None
    return value


def number(value: Any, kind: str, about: str) -> Any:
    """Converts a scalar to the schema's type. It works under Dynamo too, where a NumPy scalar is a tensor."""
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool, torch.fx.Proxy)):
        return value
    if isinstance(value, (int, float)) and torch.compiler.is_dynamo_compiling():
        return value
    if hasattr(value, "shape") and not isinstance(value, (numbers.Number, torch.Tensor)):
        value = torch.as_tensor(value, device="cpu")
    _check_scalar(about, kind, value)
    return int(value) if kind == "int" else float(value) if kind == "float" else bool(value)


def _check_types(signature: Signature, given: list[Any]) -> None:
    """torch reports a wrong type as a RuntimeError, in the schema's terms; this says it in ours."""
    for argument, value in zip(signature.arguments, given, strict=True):
        about = signature.about(argument)
        if isinstance(argument, Scalar):
            _scalar(signature, argument, value)
        elif argument.kind != "list":
            _check_tensor(about, argument, value)
        elif not isinstance(value, list | tuple):
            raise TypeError(f"{about} must be a list of tensors, {argument.text}; got {type(value).__name__}") from None
        else:
            for k, item in enumerate(value):
                _check_tensor(f"{about[:-1]}[{k}]'", argument, item)


def _check_tensor(about: str, argument: Tensor, value: Any) -> None:
    if not isinstance(value, torch.Tensor) and not (value is None and argument.optional):
        raise TypeError(f"{about} must be a tensor, {argument.text}; got {type(value).__name__}") from None
    if value is not None and value.is_nested:
        raise TypeError(
            f"{about} must be a dense tensor, {argument.text}; got a nested one. "
            "Pass its values(), or an ow.Ragged.from_nested() to a ragged argument"
        ) from None


def _check_scalar(about: str, kind: str, value: Any) -> None:
    """Also refuses what torch would accept silently: a fraction for an int, a lost gradient, or None for False."""
    expected = f"{about} must be {'an' if kind == 'int' else 'a'} {kind}"
    if isinstance(value, torch.Tensor):
        if value.numel() != 1 or value.is_complex() or (kind == "int" and value.is_floating_point()):
            raise TypeError(f"{expected}, got a Tensor of {value.dtype} and shape {list(value.shape)}") from None
        if value.requires_grad and torch.is_grad_enabled():
            raise TypeError(
                f"{expected}, got a Tensor that requires a gradient, which a scalar never gets. "
                "Declare the argument as a tensor, such as float32[], or pass its .item()"
            ) from None
    elif not isinstance(value, _SCALARS[kind]):
        raise TypeError(f"{expected}, got {type(value).__name__}") from None
    elif kind == "int" and isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{about} must fit in 64 bits, got {value}") from None
