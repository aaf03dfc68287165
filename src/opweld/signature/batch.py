"""`batch=`: the dimensions along which an op's work is independent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from opweld.errors import SignatureError
from opweld.signature.model import Signature, Tensor
from opweld.signature.reader import suggestion

ELLIPSIS = "..."


def with_batch(signature: Signature, batch: str | Sequence[str] | None) -> Signature:
    """Checks `batch`, such as `"B"`, `"B, H"`, `("B", "H")` or `"..."`, and adds it to the signature."""
    if batch is None:
        return signature
    listed = batch.split(",") if isinstance(batch, str) else batch
    if not isinstance(listed, list | tuple) or not listed or not all(isinstance(name, str) for name in listed):
        _fail(signature, f'must name dimensions, as in "B" or "B, H"; got {batch!r}')
    names = tuple(dict.fromkeys(name.strip() for name in listed))
    if signature.found or any(tensor.kind == "ragged" for tensor in signature.tensors):
        _fail(signature, "is not for ragged tensors, nor for sizes that only the data decides")
    for name in names:
        _check(signature, name)
    if ELLIPSIS in names and any(tensor.ellipsis is not None for tensor in signature.lists):
        others = (t for t in (*signature.inputs, *signature.results) if t.kind != "list" and t.ellipsis is not None)
        if len(names) > 1 or any(others):
            _fail(signature, "can name the '...' of lists only alone, and where no other tensor has a '...'")
    return replace(signature, batch=names)


def axis_of(tensor: Tensor, name: str) -> int:
    """The tensor's axis for that dimension, negative if it follows `...`. For `...` itself, its first axis."""
    if name == ELLIPSIS:
        return tensor.ellipsis or 0
    return next(tensor.axis(d) for d, dim in enumerate(tensor.dims) if dim.name == name)


def has_dimension(tensor: Tensor, name: str) -> bool:
    return tensor.ellipsis is not None if name == ELLIPSIS else any(dim.name == name for dim in tensor.dims)


def _check(signature: Signature, name: str) -> None:
    having = [tensor for tensor in signature.inputs if has_dimension(tensor, name)]
    if any(scalar.name == name for scalar in signature.scalars):
        _fail(signature, f"names '{name}', which is an argument; it takes dimensions that only tensors decide")
    if not having or name not in (*signature.dimensions, ELLIPSIS):
        _fail(
            signature, f"names '{name}', which no argument has as a dimension{suggestion(name, signature.dimensions)}"
        )
    sizes = {name, *(f"{tensor.name}{size}" for tensor in having for size in ("_numel", "_max_numel"))}
    for tensor in (*signature.inputs, *signature.results):
        uses = [dim for dim in tensor.dims if sizes.intersection(dim.names)]
        if len(uses) > 1 or any(dim.name != name for dim in uses):
            _fail(
                signature,
                f"names '{name}', which '{tensor.name}' must have once and alone, or not at all",
            )
        if (tensor.in_place or tensor in signature.results) and not has_dimension(tensor, name):
            _fail(
                signature,
                f"names '{name}', but the op writes '{tensor.name}', which does not have it",
            )


def _fail(signature: Signature, message: str) -> NoReturn:
    raise SignatureError(f"batch= of {signature.qualified_name} {message}")
