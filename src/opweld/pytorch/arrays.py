"""Converts the arguments of a module's launch that are not tensors or plain numbers."""

from __future__ import annotations

import ctypes
import numbers
import warnings
from typing import Any

import torch

from opweld.pytorch.ragged.array import Ragged
from opweld.pytorch.tensor_map import TensorMap

_READ_ONLY = 1


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (("head", ctypes.c_void_p * 3), ("flags", ctypes.c_uint64), ("tensor", _DLTensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Export:
    """Wraps an array's DLPack export, to see what torch ignores: the read-only flag and negative strides."""

    def __init__(self, array: Any, about: str) -> None:
        self._array = array
        self._about = about
        self.__dlpack_device__ = array.__dlpack_device__
        self.read_only = not getattr(getattr(array, "flags", None), "writeable", True)

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name)
        if name == b"dltensor_versioned":
            managed = _DLManagedTensorVersioned.from_address(address)
            self.read_only |= bool(managed.flags & _READ_ONLY)
            tensor = managed.tensor
        else:
            tensor = _DLTensor.from_address(address)
        if tensor.strides and any(stride < 0 for stride in tensor.strides[: tensor.ndim]):
            raise ValueError(f"{self._about} has a negative stride, which a kernel cannot take; pass a copy")
        return capsule


def needs_spreading(value: Any) -> bool:
    """Whether the value can only be meant for a struct or an `ow::Random`. spreading.py handles those."""
    if isinstance(value, list | tuple):
        return not all(isinstance(item, torch.Tensor) for item in value)
    return isinstance(value, dict | torch.Generator | ctypes.Structure | ctypes.Union | ctypes.Array)


def convert(kernel: str, index: int, value: Any) -> tuple[Any, torch.Tensor | bytes | None, bool] | None:
    """Returns `(value, extra, is_read_only)`, or None if the argument needs spreading.

    `value` is a tensor over the same memory, a tuple of tensors or a plain number. `extra` is a ragged tensor's
    offsets, or a tensor map's settings.
    """
    if needs_spreading(value):
        return None
    if isinstance(value, list | tuple):
        return tuple(value), None, False
    if isinstance(value, TensorMap):
        return value.tensor, value.settings, False
    about = f"{kernel}: argument {index + 1}"
    if isinstance(value, Ragged) and torch.is_tensor(value.values) and torch.is_tensor(value.offsets):
        return value.values, value.offsets, False
    if isinstance(value, numbers.Integral):
        return int(value), None, False
    if isinstance(value, numbers.Real):
        return float(value), None, False
    if type(value).__module__ == "numpy" and type(value).__name__.startswith("bool"):
        return bool(value), None, False
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{about} must be a tensor, an array, a number or None, got {type(value).__name__}")
    try:
        export = _Export(value, about)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about read-only memory, which the launch itself guards
            return torch.from_dlpack(export), None, export.read_only
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise TypeError(f"{about} cannot be shared through DLPack: {error}") from None
