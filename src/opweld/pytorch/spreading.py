"""Expands a module's struct arguments into one value for each field, and draws a key for each `ow::Random`."""

from __future__ import annotations

import ctypes
import numbers
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from opweld import _native
from opweld.kernels.parameters import Parameter
from opweld.kernels.targets import CPU
from opweld.pytorch import arrays, private, random
from opweld.pytorch.ragged.array import Ragged
from opweld.pytorch.tensor_map import TensorMap
from opweld.signature.dtypes import DTYPES, can_hold
from opweld.signature.reader import suggestion

_FORMATS = {"float16": "e", "float32": "f", "float64": "d", "bool": "?"}
_FORMATS |= {f"int{8 << i}": code for i, code in enumerate("bhiq")}
_FORMATS |= {f"uint{8 << i}": code for i, code in enumerate("BHIQ")}
_DLPACK_CUDA = 2


def device_among(values: Sequence[Any]) -> int | None:
    """The device of the first tensor, at any depth of lists and dicts."""
    for value in values:
        value = value.tensor if isinstance(value, TensorMap) else value.values if isinstance(value, Ragged) else value
        if isinstance(value, torch.Tensor):
            return value.get_device() if value.is_cuda else CPU
        if hasattr(value, "__dlpack_device__"):
            kind, index = value.__dlpack_device__()
            return index if kind == _DLPACK_CUDA else CPU
        inner = [*value.values()] if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        if inner and (device := device_among(inner)) is not None:
            return device
    return None


class Spreader:
    """Gives one value for each parameter and field of a kernel.

    A struct is passed either as bytes or field by field. The places that are then unused get `...`.
    """

    def __init__(self, name: str, parameters: Sequence[Parameter], device: int) -> None:
        self._name = name
        self.parameters = parameters
        self._device = device

    def spread(self, arguments: Sequence[Any]) -> Iterator[Any]:
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self._name}: expected {len(self.parameters)} arguments, got {len(arguments)}")
        for i, (parameter, value) in enumerate(zip(self.parameters, arguments, strict=True)):
            about = f"{self._name}: argument {repr(parameter.name) if parameter.name else i + 1}"
            if parameter.fields and isinstance(value, dict):
                given = self._by_path(about, parameter, value)
                yield ...
                yield from (self._value(f"{about}, field '{f.name}'", f, given[f.name]) for f in parameter.fields)
            else:
                yield self._value(about, parameter, value)
                yield from [...] * len(parameter.fields)

    def _by_path(self, about: str, parameter: Parameter, value: Mapping[str, Any]) -> dict[str, Any]:
        paths, given, pending = [field.name for field in parameter.fields], {}, list(value.items())
        for path, item in pending:  # grows as it goes
            if path in paths:
                given[path] = item
            elif isinstance(item, dict) and any(other.startswith(f"{path}.") for other in paths):
                pending += [(f"{path}.{name}", inner) for name, inner in item.items()]
            else:
                raise TypeError(
                    f"{about} has no field {path!r}; it has {', '.join(paths)}{suggestion(str(path), paths)}"
                )
        if missing := [path for path in paths if path not in given]:
            raise TypeError(f"{about} lacks a value for {', '.join(missing)}")
        return given

    def _value(self, about: str, parameter: Parameter, value: Any) -> Any:
        if parameter.kind == "random":
            return self._key(about, value)
        if parameter.kind != "structure":
            if arrays.needs_spreading(value):
                expected = "a list of tensors" if parameter.kind == "list" else "a tensor, an array, a number or None"
                raise TypeError(f"{about} must be {expected}, got {type(value).__name__}")
            return value
        if isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array):
            return _from_ctypes(about, parameter, value)
        if isinstance(value, tuple | list) and parameter.dtype and _is_a_vector(parameter):
            return _from_numbers(about, parameter.dtype, parameter.size, _flattened(value))
        others = "a dict or " if parameter.fields else "a tuple or " if parameter.dtype else ""
        why = "" if others or not isinstance(value, dict) else ". Its fields could not be read from the source"
        raise TypeError(f"{about} must be {others}a ctypes.Structure, got {type(value).__name__}{why}")

    def _key(self, about: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value
        if not isinstance(value, torch.Generator | None):
            raise TypeError(f"{about} must be a torch.Generator, None or a key in a tensor, got {type(value).__name__}")
        if (recording := _native.recording()) is None:
            return random.draw(value, self._device, self._name)
        recording.draw_from(value)
        return 0


def _is_a_vector(parameter: Parameter) -> bool:
    """Whether all its fields have one type, as in `float3`. A user's struct may also have a field named `x`."""
    return all(field.kind == "scalar" and field.dtype == parameter.dtype for field in parameter.fields)


def _flattened(values: Sequence[Any]) -> Sequence[Any]:
    """An array of several dimensions may be given row by row."""
    if values and all(isinstance(row, tuple | list) and len(row) == len(values[0]) for row in values):
        return _flattened([value for row in values for value in row])
    return values


def _from_numbers(about: str, dtype: str, size: int, values: Sequence[Any]) -> bytes:
    count, kind = size // DTYPES[dtype].size, numbers.Real if "float" in dtype else numbers.Integral
    if len(values) != count or not all(isinstance(value, kind) for value in values):
        raise TypeError(f"{about} must be {count} numbers of {dtype}, got {values!r}")
    if not all(can_hold(dtype, value) for value in values):
        raise ValueError(f"{about} is made of {dtype}, which cannot hold {values!r}")
    if dtype in _FORMATS:
        return struct.pack(f"{count}{_FORMATS[dtype]}", *values)
    with private.without_function_modes():
        return bytes(torch.tensor(values, dtype=getattr(torch, dtype), device="cpu").view(torch.uint8).tolist())


def _from_ctypes(about: str, parameter: Parameter, value: Any) -> bytes:
    kind = type(value)
    if ctypes.sizeof(value) != parameter.size:
        raise TypeError(
            f"{about} has {parameter.size} bytes in the source, but {kind.__name__} has {ctypes.sizeof(value)}"
        )
    for field in parameter.fields:
        own = getattr(kind, field.name, None)
        size = DTYPES[field.dtype].size if field.kind == "scalar" and field.dtype else getattr(own, "size", 0)
        if own is not None and hasattr(own, "offset") and (own.offset, own.size) != (field.offset, size):
            raise TypeError(
                f"{about} has '{field.name}' as {size} bytes at byte {field.offset} in the source, "
                f"but {kind.__name__} has it as {own.size} at {own.offset}"
            )
    if (recording := _native.recording()) and (
        has_pointers(kind) or any(f.kind == "pointer" for f in parameter.fields)
    ):
        recording.refuse(f"pass addresses in a {kind.__name__}, and not tensors in a dict")
    return bytes(value)


def has_pointers(kind: Any) -> bool:
    if issubclass(kind, ctypes.Structure | ctypes.Union):
        return any(has_pointers(field[1]) for field in kind._fields_)
    return (
        has_pointers(kind._type_) if issubclass(kind, ctypes.Array) else kind._type_ == "P" or hasattr(kind, "contents")
    )
