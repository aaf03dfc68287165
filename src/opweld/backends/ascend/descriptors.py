"""Converts Python values to the C arguments of an aclnn operator, and owns the handles that they need."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_bool, c_double, c_float, c_int, c_int64, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

from opweld.backends.ascend import search
from opweld.errors import KernelError

DATA_TYPES = {
    "float32": 0,
    "float16": 1,
    "int8": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 6,
    "uint16": 7,
    "uint32": 8,
    "int64": 9,
    "uint64": 10,
    "float64": 11,
    "bool": 12,
    "complex64": 16,
    "complex128": 17,
    "bfloat16": 27,
}
"""aclDataType, by torch's names."""

_ND = 2
_FORMATS = {3: 47, 4: 0, 5: 30}  # by rank: NCL, NCHW, NCDHW
PLAIN_FORMATS = frozenset((1, _ND, *_FORMATS.values()))
"""The formats that sizes and strides describe in full; 1 is NHWC."""

_ARRAYS: dict[str, tuple[str, Any]] = {
    "int": ("IntArray", c_int64),
    "float": ("FloatArray", c_float),
    "bool": ("BoolArray", c_bool),
    "Tensor": ("TensorList", c_void_p),
    "Scalar": ("ScalarList", c_void_p),
}
_C_VALUE = c_int.__base__ or object


@dataclass(frozen=True)
class View:
    """An `aclTensor`. Strides, offset and length count elements; `base` is where the storage starts."""

    sizes: Sequence[int]
    strides: Sequence[int]
    offset: int
    data_type: int
    base: int
    storage_length: int


@dataclass(frozen=True)
class AclScalar:
    """An `aclScalar`."""

    value: bool | int | float | complex


@dataclass(frozen=True)
class Array:
    """An `acl...Array` or `acl...List`."""

    kind: str
    """`int`, `float`, `bool`, `Tensor` or `Scalar`."""
    items: Sequence[Any]


@functools.cache
def function(name: str, result: Any) -> Any:
    """One of aclnn's own functions. Its arguments are passed as ctypes values."""
    found = search.find(name)[name]
    found.restype = result
    return found


class Descriptors:
    """Owns the handles of one call, and destroys them on leaving its `with`."""

    def __init__(self) -> None:
        self._owned: list[tuple[Any, c_void_p]] = []

    def __enter__(self) -> Descriptors:
        return self

    def __exit__(self, *_: object) -> None:
        while self._owned:
            destroy, handle = self._owned.pop()
            destroy(handle)

    def convert(self, value: Any) -> Any:
        if isinstance(value, View):
            return self._tensor(value)
        if isinstance(value, AclScalar):
            return self._scalar(value.value)
        if isinstance(value, Array):
            return self._array(value)
        if value is None:
            return c_void_p()
        if isinstance(value, bool):
            return c_bool(value)
        if isinstance(value, int):
            return c_int64(_fitting(value))
        if isinstance(value, float):
            return c_double(value)
        if isinstance(value, str):
            if "\0" in value:
                raise ValueError("cannot hold a NUL character")
            return ctypes.create_string_buffer(value.encode())
        if isinstance(value, _C_VALUE):
            return value
        raise TypeError(
            "must be a tensor, a number, a string, a dtype, a list, ow.aclnn.scalar(...), a ctypes number "
            f"or None, got {type(value).__name__}"
        )

    def _create(self, kind: str, *arguments: Any, members: int = 0) -> c_void_p:
        """Creates a handle. It takes ownership of the last `members` handles, which CANN destroys with it."""
        destroy = function(f"aclDestroy{kind}", c_int)
        handle = c_void_p(function(f"aclCreate{kind}", c_void_p)(*arguments))
        if not handle:
            raise KernelError(f"aclCreate{kind} failed")
        self._owned[len(self._owned) - members :] = [(destroy, handle)]
        return handle

    def _tensor(self, view: View) -> c_void_p:
        rank = len(view.sizes)
        return self._create(
            "Tensor",
            (c_int64 * rank)(*view.sizes),
            c_uint64(rank),
            c_int(view.data_type),
            (c_int64 * rank)(*view.strides),
            c_int64(view.offset),
            c_int(_FORMATS.get(rank, _ND)),
            (c_int64 * 1)(view.storage_length),
            c_uint64(1),
            c_void_p(view.base),
        )

    def _scalar(self, value: object) -> c_void_p:
        held: Any
        if isinstance(value, bool):
            held, dtype = c_bool(value), "bool"
        elif isinstance(value, int):
            held, dtype = c_int64(_fitting(value)), "int64"
        elif isinstance(value, float):
            held, dtype = c_double(value), "float64"
        elif isinstance(value, complex):
            held, dtype = (c_double * 2)(value.real, value.imag), "complex128"
        else:
            raise TypeError(f"must be a number, to pass as an aclScalar; got {type(value).__name__}")
        return self._create("Scalar", ctypes.byref(held), c_int(DATA_TYPES[dtype]))

    def _array(self, array: Array) -> c_void_p:
        kind, element = _ARRAYS[array.kind]
        if array.kind == "Tensor" and not array.items:
            return c_void_p()
        before = len(self._owned)
        items = array.items
        if element is c_void_p:
            items = [self.convert(item) for item in items]
        elif element is c_int64:
            items = [_fitting(item) for item in items]
        packed = (element * len(items))(*items)
        return self._create(kind, packed, c_uint64(len(items)), members=len(self._owned) - before)


def _fitting(value: int) -> int:
    """Raises if the value does not fit in 64 bits. ctypes would silently truncate it."""
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"must fit in 64 bits, got {value}")
    return value
