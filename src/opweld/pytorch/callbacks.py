"""A user's function, such as a backward, picks the values that it gets by the names of its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from opweld.errors import SignatureError
from opweld.signature.model import Scalar, Signature, Tensor
from opweld.signature.reader import suggestion


def picked(function: Callable[..., Any], offered: Collection[str], about: str) -> tuple[str, ...]:
    """The offered names that it takes. Any other parameter must have a default. `**names` takes them all."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise SignatureError(f"{about} must be a Python function, got {function!r}") from None
    for parameter in parameters:
        if parameter.kind == parameter.VAR_KEYWORD:
            return tuple(offered)
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise SignatureError(f"{about} gets its arguments by name, so it cannot have '{parameter}'")
        if parameter.name not in offered and parameter.default is parameter.empty:
            raise SignatureError(
                f"{about} has the parameter '{parameter.name}'; it can take: {', '.join(offered)}"
                + suggestion(parameter.name, offered)
            )
    return tuple(parameter.name for parameter in parameters if parameter.name in offered)


def visible(signature: Signature) -> tuple[list[Tensor | Scalar], list[Tensor]]:
    """The arguments and results as the user wrote them, without the tensors of offsets."""
    arguments = [argument for argument in signature.arguments if argument.kind != "offsets"]
    return arguments, [result for result in signature.results if result.kind != "offsets"]


def outputs(signature: Signature) -> list[Tensor]:
    """The op's results, then the arguments that it writes in place."""
    return [*visible(signature)[1], *(tensor for tensor in signature.inputs if tensor.in_place)]


def picked_from_signature(
    signature: Signature, function: Callable[..., Any], extras: Sequence[str], about: str
) -> tuple[str, ...]:
    """As `picked`, offering the arguments, the results, the dimensions and `extras`."""
    arguments, results = visible(signature)
    offered = [item.name for item in (*arguments, *results)] + [*signature.dimensions, *signature.found]
    for name in (name for name in extras if name in offered):
        raise SignatureError(f"{about} is given '{name}', so the signature cannot use that name too")
    return picked(function, [*offered, *extras], about)
