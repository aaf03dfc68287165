"""Describes a built function's parameters, and checks their types against a signature without a call or a device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opweld import _native
from opweld.backends.interface import Backend
from opweld.errors import SignatureError
from opweld.kernels.plan import OPERANDS, role_of
from opweld.signature.dtypes import DTYPES
from opweld.signature.model import Scalar, Signature, Tensor
from opweld.source.structs import Fields
from opweld.toolchain.cache import CacheEntry
from opweld.toolchain.request import Request

# `Kind` and `Number` of include/opweld/abi.h.
_KINDS = "unsupported scalar pointer tensor ragged list optional random tensor_map structure field_offset".split()  # noqa: SIM905
_NUMBERS = ("other", "any", "bool", "int", "uint", "float", "bfloat", "float8_e4m3fn", "float8_e5m2")


class Parameter(NamedTuple):
    name: str
    """Empty if it was not found in the source. A field's is its path in the struct."""
    code: int
    offset: int = 0
    fields: tuple[Parameter, ...] = ()

    @property
    def kind(self) -> str:
        return _KINDS[self.code & 15]

    @property
    def dtype(self) -> str | None:
        """The dtype of a scalar, or of the elements of a vector or an array."""
        number, size = _NUMBERS[self.code >> 4 & 15], self.code >> 8 & 15
        return next((name for name in (number, f"{number}{8 * size}") if name in DTYPES), None)

    @property
    def size(self) -> int:
        """A struct's size in bytes."""
        return self.code >> 16

    @property
    def can_write(self) -> bool:
        return self.kind in ("pointer", "tensor", "ragged", "list") and not self.code >> 12 & 1


def described(codes: Sequence[int], names: Sequence[str], fields: Fields) -> list[Parameter]:
    """Joins the compiler's type codes with the names that were scanned from the source."""
    parameters: list[Parameter] = []
    remaining = (Parameter("", code) for code in codes)
    for each in remaining:
        if each.kind != "field_offset":
            parameters.append(each)
            continue
        struct = parameters[-1]
        field = Parameter(fields[len(parameters) - 1][len(struct.fields)], next(remaining).code, each.size)
        parameters[-1] = struct._replace(fields=(*struct.fields, field))
    is_named = len(names) == len(parameters)
    return [each._replace(name=names[i]) if is_named else each for i, each in enumerate(parameters)]


def flat_names(parameters: Sequence[Parameter]) -> list[str]:
    """The names in the runtime's order, in which a struct's fields follow it."""
    return [name for each in parameters for name in (each.name, *(f"{each.name}.{f.name}" for f in each.fields))]


def bound(label: str, parameters: Sequence[Parameter], fields: Fields) -> list[tuple[str | None, Parameter]]:
    """The parameters in that order, each with the signature's name that it binds to; None for a struct of `fields`."""
    flat: list[tuple[str | None, Parameter]] = []
    for i, each in enumerate(parameters):
        if i in fields and (each.kind != "structure" or not each.fields):
            raise SignatureError(
                f"{label}: parameter '{each.name}' cannot be bound by its fields ({', '.join(fields[i])}). It must be "
                "trivially copyable, and each must be public, not a bit-field, and there in every #if branch"
            )
        flat += [(None if i in fields else each.name, each), *((f.name.rpartition(".")[2], f) for f in each.fields)]
    return flat


def of_build(backend: Backend, request: Request, entry: CacheEntry) -> tuple[Sequence[int], int]:
    """The type codes of a build's parameters, and the number of the head that was compiled."""
    codes = entry.facts.get("parameters")
    return _native.parameter_codes(backend.load(request, entry)) if codes is None else codes, entry.facts.get("head", 0)


def check_passable(label: str, parameters: Sequence[Parameter]) -> None:
    for i, each in enumerate(parameters):
        _native.check_parameter(label, f"'{each.name}'" if each.name else f"number {i + 1}", each.code)


def check_bound(signature: Signature, dtypes: Mapping[str, Any], flat: Sequence[tuple[str | None, Parameter]]) -> None:
    for name, each in flat:
        if name:
            _native.check_parameter(
                signature.qualified_name, f"'{name}'", each.code, *_argument(signature, dtypes, name)
            )


def _argument(signature: Signature, dtypes: Mapping[str, Any], name: str) -> tuple[int, int, int, int, bool]:
    """What a call passes for this name: its kind, role, dtype and rank, and whether it is ragged."""
    items: list[Scalar | Tensor] = [*signature.scalars, *signature.tensors]
    item = next((item for item in items if item.name == name), Scalar(name, "int"))
    role = role_of(signature, item)
    if isinstance(item, Scalar) or item.optional:
        return OPERANDS.index("absent" if item.optional and item.kind != "generator" else item.kind), role, 0, 0, False
    rank = len(item.dims) if item.ellipsis is None else -1 - len(item.dims)
    return (
        OPERANDS.index("list" if item.kind == "list" else "tensor"),
        role,
        DTYPES[item.resolve(dtypes)].code,
        rank,
        item.kind == "ragged",
    )
