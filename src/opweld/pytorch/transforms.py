"""An op's rules for fake tensors and autocast, all read off its signature."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.pytorch import private
from opweld.pytorch.tensors import bind, empty_results, given_tensors, map_tensors, pack
from opweld.signature.dtypes import FLOATING, dtype_name
from opweld.signature.model import Signature, Tensor

_BY_WIDTH = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def fake(signature: Signature, arguments: Sequence[Any]) -> Any:
    binding = bind(signature, arguments)
    for name in signature.found:
        if binding.device == "meta" and not private.is_faking():
            raise Error(f"{signature.qualified_name}: only the data decides '{name}', and meta tensors have none")
        # A number of rows may show only in its offsets, as one more, and torch must find its symbol there.
        more = int(any(result.excess and result.dims[0].name == name for result in signature.results))
        binding.values[name] = torch.library.get_ctx().new_dynamic_size(min=more) - more
    return pack(empty_results(binding))


@private.never_compiled
def autocast(signature: Signature, op: Any, *given: Any) -> Any:
    """Floating inputs go to their declared dtype, and those that share a variable to the widest among them."""
    given = signature.complete(given)
    floating = [(item, value) for item, _, value in given_tensors(signature, given) if value.dtype in _BY_WIDTH]
    dtypes = {}
    for variable, allowed in signature.types.items():
        sharing = [(item, value.dtype) for item, value in floating if item.dtype == variable]
        written = [dtype for item, dtype in sharing if item.in_place]
        if sharing:
            dtypes[variable] = _at_least(
                functools.reduce(torch.promote_types, written or [d for _, d in sharing]), allowed
            )
    dtypes |= {
        a.name: dtype_name(value) for a, value in zip(signature.arguments, given, strict=True) if a.kind == "dtype"
    }

    def cast(item: Tensor, value: torch.Tensor) -> torch.Tensor:
        is_cast = value.dtype in _BY_WIDTH and not item.in_place and item.resolve(dtypes) in FLOATING
        return value.to(getattr(torch, item.resolve(dtypes))) if is_cast else value

    arguments = map_tensors(signature, given, cast)
    with private.without_autocast():
        return op(*arguments)


def _at_least(dtype: torch.dtype, allowed: Sequence[str]) -> str:
    """The narrowest allowed dtype that holds `dtype`, or failing that the widest."""
    choices = [choice for choice in _BY_WIDTH if dtype_name(choice) in allowed] or [dtype]
    return dtype_name(next((c for c in choices if torch.promote_types(c, dtype) == c), choices[-1]))
