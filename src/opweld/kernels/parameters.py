"""Whether a built function's parameters can be given values, with no call and no device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opweld import _native
from opweld.backends.interface import Backend
from opweld.kernels.plan import OPERANDS, role_of
from opweld.signature.dtypes import DTYPES
from opweld.signature.model import Scalar, Signature, Tensor
from opweld.toolchain.request import Request


def of_build(backend: Backend, request: Request) -> tuple[Sequence[int], int]:
    """Builds it. Returns the codes of its parameters' types, and which of its heads was compiled."""
    entry = backend.build(request)
    codes = entry.facts.get("parameters")
    return _native.parameter_codes(backend.load(request, entry)) if codes is None else codes, entry.facts.get("head", 0)


def check_passable(label: str, names: Sequence[str], codes: Sequence[int]) -> None:
    for i, code in enumerate(codes):
        is_named = len(names) == len(codes) and names[i]
        _native.check_parameter(label, f"'{names[i]}'" if is_named else f"number {i + 1}", code)


def check_bound(signature: Signature, dtypes: Mapping[str, Any], names: Sequence[str], codes: Sequence[int]) -> None:
    for name, code in zip(names, codes, strict=False):
        _native.check_parameter(signature.qualified_name, f"'{name}'", code, *_argument(signature, dtypes, name))


def _argument(signature: Signature, dtypes: Mapping[str, Any], name: str) -> tuple[int, int, int, int, bool]:
    """What a call passes for this name: its kind, role, dtype and rank, and whether it is ragged."""
    items: list[Scalar | Tensor] = [*signature.scalars, *signature.tensors]
    item = next((item for item in items if item.name == name), Scalar(name, "int"))
    role = role_of(signature, item)
    if isinstance(item, Scalar) or item.optional:
        return OPERANDS.index(item.kind if isinstance(item, Scalar) else "absent"), role, 0, 0, False
    rank = len(item.dims) if item.ellipsis is None else -1 - len(item.dims)
    return OPERANDS.index("tensor"), role, DTYPES[item.resolve(dtypes)].code, rank, item.kind == "ragged"
