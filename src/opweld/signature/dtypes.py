"""The dtypes that kernels take, by torch's names."""

from __future__ import annotations

import math
from typing import NamedTuple


class DType(NamedTuple):
    code: int
    """torch's ScalarType, which the native runtime knows it by."""
    cxx: str
    size: int


DTYPES = {
    "float32": DType(6, "float", 4),
    "float64": DType(7, "double", 8),
    "float16": DType(5, "__half", 2),
    "bfloat16": DType(15, "__nv_bfloat16", 2),
    "int8": DType(1, "int8_t", 1),
    "int16": DType(2, "int16_t", 2),
    "int32": DType(3, "int32_t", 4),
    "int64": DType(4, "int64_t", 8),
    "uint8": DType(0, "uint8_t", 1),
    "uint16": DType(27, "uint16_t", 2),
    "uint32": DType(28, "uint32_t", 4),
    "uint64": DType(29, "uint64_t", 8),
    "bool": DType(11, "bool", 1),
    "complex64": DType(9, "float2", 8),
    "complex128": DType(10, "double2", 16),
}
FLOATING = ("float32", "float64", "float16", "bfloat16")
# torch's other names for them.
ALIASES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32", "long": "int64"}
ALIASES |= {"short": "int16", "cfloat": "complex64", "cdouble": "complex128"}
_LARGEST = {"float16": 65504.0, "bfloat16": (2 - 2**-7) * 2.0**127}
_LARGEST |= dict.fromkeys(("float32", "complex64"), (2 - 2**-23) * 2.0**127)
_PRINTED_MARGIN = 1 + 2**-25


def dtype_name(dtype: object) -> str:
    """`float32` for `torch.float32`, `"float32"` and `"float"` alike."""
    name = str(dtype).removeprefix("torch.")
    return ALIASES.get(name, name)


def accumulator(dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def can_hold(dtype: str, value: float) -> bool:
    """Whether a tensor can be filled with `value` without it overflowing or losing its fraction."""
    if dtype == "bool":
        return value in (0, 1)
    if "int" in dtype:
        bits = 8 * DTYPES[dtype].size
        low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
        return low <= value < low + 2**bits and value == int(value)
    return not _LARGEST.get(dtype, float("inf")) * _PRINTED_MARGIN < abs(value) < float("inf")


def clamped(dtype: str, value: float) -> float:
    """A value that `can_hold` took, as torch takes it. float32's largest prints as 3.4028235e38, which is more."""
    largest = _LARGEST.get(dtype, float("inf"))
    return math.copysign(largest, value) if largest < abs(value) < float("inf") else value
