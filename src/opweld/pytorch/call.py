"""Generates an op's `__call__`: a Python function with the op's own parameters.

Dynamo can trace it. Outside Dynamo it passes the flat arguments to the op's route (csrc/python/route.cpp).
"Flat" means as torch's schema has them: a ragged argument is two tensors, its values and its offsets.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from opweld.pytorch import argument_types
from opweld.pytorch.callbacks import visible
from opweld.pytorch.ragged.array import Ragged, unchecked
from opweld.pytorch.ragged.offsets import check_same_rows
from opweld.signature.model import DEVICE, NUMBERS, Scalar, Signature, Tensor

# Pairs of a condition on a call's arguments, and what takes the calls that meet it.
Overloads = tuple[tuple[Callable[..., bool], Callable[..., Any]], ...]

# These names begin with an underscore, so they cannot clash with a signature's.
_TEMPLATE = """
def __call__(_self, {parameters}):
    {prologue}
    _results = _public({traced}) if _compiling() else _route({flat})
    return {results}
"""


def generate(signature: Signature, public: Any, route: Callable[..., Any]) -> Any:
    arguments, results = visible(signature)
    positions = {result.name: f"_results[{i}]" for i, result in enumerate(signature.results)}
    shown = [
        f"_ragged({positions[r.name]}, {positions.get(r.offsets, r.offsets)})" if r.offsets else positions[r.name]
        for r in results
    ]
    returned = ", ".join(shown).replace("[0]", "" if len(positions) == 1 else "[0]")
    text = _TEMPLATE.format(
        parameters=", ".join(a.name + (f"={a.default!r}" if a.has_default else "") for a in arguments),
        prologue="; ".join(_prologue(signature)),
        flat=", ".join(argument.name for argument in signature.arguments),
        traced=", ".join(_traced(signature, argument) for argument in signature.arguments),
        results=returned if any(result.offsets for result in results) else "_results",
    )
    names = {
        "torch": torch,  # for a dtype that is a default
        "_public": public,
        "_number": argument_types.number,
        "_route": route,
        "_compiling": torch.compiler.is_dynamo_compiling,
        "_ragged": unchecked,
        "_split": _split,
        "_same_rows": check_same_rows,
        "_placement": _placement,
    }
    exec(compile(text, f"<{signature.qualified_name}>", "exec"), names)
    function: Any = names["__call__"]
    function.__qualname__ = signature.qualified_name
    return function


def with_overloads(own: Any, overloads: Overloads) -> Any:
    """A `__call__` that tries the overloads in order before `own`."""
    if not overloads:
        return own

    @functools.wraps(own)
    def __call__(_self: object, /, *args: Any, **kwargs: Any) -> Any:
        for applies, overload in overloads:
            if applies(*args, **kwargs):
                return overload(*args, **kwargs)
        return own(_self, *args, **kwargs)

    return __call__


def flat_arguments(signature: Signature, /, *args: Any, **kwargs: Any) -> list[Any]:
    """Converts a user's arguments to those that the op's kernel would get."""

    def take(*flat: Any) -> None:
        raise _Flat(argument_types.checked(signature, flat))

    try:
        generate(signature, None, take)(None, *args, **kwargs)
    except _Flat as taken:
        arguments: list[Any] = taken.args[0]
    return arguments


class _Flat(Exception):
    """Carries the flat arguments out of an op's `__call__`."""


def _traced(signature: Signature, argument: Tensor | Scalar) -> str:
    if argument.kind not in NUMBERS:
        return argument.name
    number = f"_number({argument.name}, {argument.kind!r}, {signature.about(argument)!r})"
    return f"None if {argument.name} is None else {number}" if argument.optional else number


def _prologue(signature: Signature) -> list[str]:
    lines = [f"{DEVICE} = _placement({DEVICE})"] if signature.takes_device else []
    earlier: dict[str | None, list[Tensor]] = {}
    for tensor in (tensor for tensor in signature.inputs if tensor.offsets):
        about = signature.about(tensor)
        lines.append(f"{tensor.name}, {tensor.offsets} = _split({tensor.name}, {about!r}, {tensor.optional})")
        sharing = earlier.setdefault(tensor.dims[0].name, [])
        for other in sharing:
            message = f"{about} must have the same row lengths as '{other.name}'"
            lines.append(f"_same_rows({other.offsets}, {tensor.offsets}, {message!r})")
        if all(other.optional for other in sharing):
            sharing.append(tensor)
    return lines


def _placement(device: torch.device | str | None) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=device)


def _split(value: object, about: str, optional: bool) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    if isinstance(value, Ragged):
        return value.values, value.offsets
    if value is None and optional:
        return None, None
    raise TypeError(
        f"{about} must be an ow.Ragged, got {type(value).__name__}. "
        "Make one with Ragged.from_list, from_padded, from_counts or from_nested"
    )
