"""The dtypes that kernels take, by torch's names. The table is include/opweld/dtypes.h."""

from __future__ import annotations

import math
from typing import NamedTuple

from opweld import _native


class DType(NamedTuple):
    code: int
    """The number of torch's ScalarType, which the native runtime uses too."""
    cxx: str
    size: int


DTYPES = {name: DType(code, cxx, size) for name, _, code, cxx, size in _native.dtypes() if cxx}
ATEN_NAMES = {in_aten: name for name, in_aten, *_ in _native.dtypes() if name in DTYPES}
NAMES_BY_CODE = {code: name for name, _, code, *_ in _native.dtypes()}
"""Includes some dtypes that kernels cannot take."""
FLOATING = ("float32", "float64", "float16", "bfloat16")
FP8 = ("float8_e4m3fn", "float8_e5m2")
# torch's other names for them.
_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32", "long": "int64"}
_ALIASES |= {"short": "int16", "cfloat": "complex64", "cdouble": "complex128"}
_LARGEST = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0, "float16": 65504.0, "bfloat16": (2 - 2**-7) * 2.0**127}
_LARGEST |= dict.fromkeys(("float32", "complex64"), (2 - 2**-23) * 2.0**127)
_PRINTED_MARGIN = 1 + 2**-25


def dtype_name(dtype: object) -> str:
    """`float32` for `torch.float32`, `"float32"` and `"float"` alike."""
    name = str(dtype).removeprefix("torch.")
    return _ALIASES.get(name, name)


def accumulator(dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16", *FP8) else dtype


def can_hold(dtype: str, value: float) -> bool:
    """Whether a tensor can be filled with `value` without it overflowing or losing its fraction."""
    if dtype == "bool":
        return value in (0, 1)
    if "int" in dtype:
        bits = 8 * DTYPES[dtype].size
        low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
        return low <= value < low + 2**bits and value == int(value)
    if dtype == "float8_e4m3fn" and math.isinf(value):
        return False
    return not _LARGEST.get(dtype, float("inf")) * _PRINTED_MARGIN < abs(value) < float("inf")


def clamped(dtype: str, value: float) -> float:
    """Brings a value that `can_hold` accepted into range: float32's maximum prints as 3.4028235e38, a little more."""
    largest = _LARGEST.get(dtype, float("inf"))
    return math.copysign(largest, value) if largest < abs(value) < float("inf") else value
