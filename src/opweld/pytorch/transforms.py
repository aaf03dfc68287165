"""An op's rules for fake tensors, vmap and autocast, all read off its signature."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.pytorch import private, writes
from opweld.pytorch.tensors import bind, empty_results, pack, unpack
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
def vmap(signature: Signature, op: Any, info: Any, in_dims: Sequence[int | None], *given: Any) -> tuple[Any, Any]:
    """One call a sample: nothing in a signature says that a kernel treats a leading dimension as a batch."""
    name = signature.qualified_name
    if signature.found:
        raise Error(f"{name} cannot be vmapped: only the data decides '{signature.found[0]}', so samples would differ")
    arguments = signature.complete(given)
    dims = [*in_dims, *[None] * (len(arguments) - len(in_dims))]
    for item, value, dim in zip(signature.arguments, arguments, dims, strict=True):
        if getattr(item, "in_place", False) and value is not None and dim is None:
            raise Error(f"{signature.about(item)} is written in place, so under vmap it must be batched too")
    if signature.writes:
        writes.refuse_overlaps(signature, arguments, with_inputs=False)
        arguments = writes.apart(signature, arguments)
    pairs = list(zip(arguments, dims, strict=True))
    if info.batch_size == 0:
        flat = (item for value in arguments for item in (value if isinstance(value, list) else [value]))
        device = next(item.device for item in flat if isinstance(item, torch.Tensor))
        shaped = unpack(op(*[_sample(value, dim, None) for value, dim in pairs]))
        stacked = [result.new_empty(0, *result.shape, device=device) for result in shaped]
    else:
        calls = [unpack(op(*[_sample(value, dim, i) for value, dim in pairs])) for i in range(info.batch_size)]
        stacked = [torch.stack(results) for results in zip(*calls, strict=True)]
    return pack(stacked), pack([0] * len(stacked))


def _sample(value: Any, dim: Any, index: int | None) -> Any:
    """Without an index, a meta tensor like a sample. A registry's op may take lists, with a `dim` for each item."""
    if isinstance(value, list):
        return [_sample(item, its, index) for item, its in zip(value, dim or [None] * len(value), strict=True)]
    if index is None and isinstance(value, torch.Tensor):
        shape = [size for d, size in enumerate(value.shape) if d != dim]
        return torch.empty(shape, dtype=value.dtype, device="meta")
    return value if dim is None else value.select(dim, index)


@private.never_compiled
def autocast(signature: Signature, op: Any, *given: Any) -> Any:
    """Floating inputs go to their declared dtype, and those that share a variable to the widest among them."""
    floating = [
        (i, item, value)
        for i, (item, value) in enumerate(zip(signature.arguments, given, strict=False))
        if isinstance(value, torch.Tensor) and value.dtype in _BY_WIDTH
    ]
    dtypes = {}
    for variable, allowed in signature.types.items():
        sharing = [(item, value.dtype) for _, item, value in floating if getattr(item, "dtype", "") == variable]
        written = [dtype for item, dtype in sharing if getattr(item, "in_place", False)]
        if sharing:
            dtypes[variable] = _at_least(
                functools.reduce(torch.promote_types, written or [d for _, d in sharing]), allowed
            )
    arguments = list(given)
    for i, item, value in floating:
        if isinstance(item, Tensor) and not item.in_place and (dtype := item.resolve(dtypes)) in FLOATING:
            arguments[i] = value.to(getattr(torch, dtype))
    with private.without_autocast():
        return op(*arguments)


def _at_least(dtype: torch.dtype, allowed: Sequence[str]) -> str:
    """The narrowest allowed dtype that holds `dtype`, or failing that the widest."""
    choices = [choice for choice in _BY_WIDTH if dtype_name(choice) in allowed] or [dtype]
    return dtype_name(next((c for c in choices if torch.promote_types(c, dtype) == c), choices[-1]))
