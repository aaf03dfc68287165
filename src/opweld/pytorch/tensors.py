"""Walks over a call's tensors, and describes them to `Binding`, which does not know torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from opweld.pytorch import private
from opweld.signature.binding import Arithmetic, Binding, Described
from opweld.signature.dtypes import dtype_name
from opweld.signature.expression import BINARY
from opweld.signature.model import Scalar, Signature, Tensor

_SYMBOLIC = Arithmetic(private.holds, BINARY | {"min": torch.sym_min, "max": torch.sym_max})


def describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return Described(dtype_name(value.dtype), tuple(value.shape), str(value.device))
    return [describe(item) for item in value] if isinstance(value, list | tuple) else value


def with_torch_dtypes(signature: Signature) -> Signature:
    """The defaults of `dtype` arguments become torch's objects, as a call gives them."""
    arguments = (
        item._replace(default=getattr(torch, item.default))
        if isinstance(item, Scalar) and item.kind == "dtype" and item.default
        else item
        for item in signature.arguments
    )
    return replace(signature, arguments=tuple(arguments))


def given_tensors(signature: Signature, arguments: Sequence[Any]) -> Iterator[tuple[Tensor, str, torch.Tensor]]:
    """Yields `(argument, name for an error, tensor)` for each tensor, including those in lists."""
    for item, value in zip(signature.arguments, arguments, strict=False):
        if not isinstance(item, Tensor):
            continue
        if isinstance(value, torch.Tensor):
            yield item, item.name, value
        elif isinstance(value, list | tuple):
            yield from (
                (item, f"{item.name}[{k}]", each) for k, each in enumerate(value) if isinstance(each, torch.Tensor)
            )


def map_tensors(
    signature: Signature, arguments: Sequence[Any], change: Callable[[Tensor, Any], Any]
) -> tuple[Any, ...]:
    """The arguments, with `change(argument, tensor)` for each tensor, in the order of `given_tensors`."""

    def changed(item: Tensor | Scalar, value: Any) -> Any:
        if isinstance(item, Tensor) and isinstance(value, list | tuple):
            return [changed(item, each) for each in value]
        return change(item, value) if isinstance(item, Tensor) and isinstance(value, torch.Tensor) else value

    return tuple(map(changed, signature.arguments, arguments))


def bind(signature: Signature, arguments: Sequence[Any]) -> Binding:
    return Binding(signature, [describe(argument) for argument in arguments], _SYMBOLIC)


def refuse_unusable_memory(signature: Signature, arguments: Sequence[Any]) -> None:
    for _, name, value in given_tensors(signature, arguments):
        about = f"{signature.qualified_name}: argument '{name}'"
        if value.layout is not torch.strided:
            raise ValueError(f"{about} must be dense, got {value.layout}")
        if value.numel() and not value.untyped_storage().nbytes():
            raise ValueError(f"{about} has no memory: its storage was freed")


def empty_tensor(binding: Binding, tensor: Tensor) -> torch.Tensor:
    return torch.empty(
        binding.shape(tensor), dtype=getattr(torch, tensor.resolve(binding.dtypes)), device=binding.device
    )


def empty_results(binding: Binding) -> list[torch.Tensor]:
    return [empty_tensor(binding, result) for result in binding.signature.results]


def pack(results: Sequence[Any]) -> Any:
    """Results as the dispatcher takes and gives them: None, one alone, or a tuple."""
    return tuple(results) if len(results) > 1 else next(iter(results), None)


def unpack(packed: Any) -> tuple[Any, ...]:
    return () if packed is None else tuple(packed) if isinstance(packed, tuple | list) else (packed,)
