"""`ow.aclnn`: an Ascend operator called on torch's tensors, with its allocator and its stream."""

from __future__ import annotations

import contextlib
import ctypes
import numbers
import sys
from typing import Any

import torch

from opweld.backends.ascend import call
from opweld.backends.ascend.descriptors import DATA_TYPES, PLAIN_FORMATS, AclScalar, Array, View
from opweld.signature.dtypes import dtype_name

NPU = "npu"


class aclnn:
    """An aclnn operator, for a Python host side: `ow.aclnn("aclnnAddCustom")(x, y, out)`.

    Pass what its `GetWorkspaceSize` function takes, without the last two parameters. A C function does not
    say what it expects, so nothing can check that list: take it from the operator's header.
    """

    def __init__(self, name: str) -> None:
        call.check_name(name)
        self.name = name

    @staticmethod
    def scalar(value: complex) -> AclScalar:
        """Marks a number as an `aclScalar*`; a bare one is passed by value."""
        return AclScalar(_plain(value))

    def __call__(self, *arguments: Any) -> None:
        tensors: list[torch.Tensor] = []
        described = [
            _describe(argument, f"{self.name}: argument {position}", tensors)
            for position, argument in enumerate(arguments, 1)
        ]
        if not tensors:
            raise ValueError(f"{self.name}: no argument is a tensor, so nothing says which NPU to run on")
        device = tensors[0].device
        npu = torch.get_device_module(NPU)
        with contextlib.nullcontext() if device.index == npu.current_device() else npu.device(device):
            call.call(self.name, described, _TorchQueue(device, npu.current_stream()))

    def __repr__(self) -> str:
        return f"opweld.aclnn({self.name!r})"


class _TorchQueue:
    def __init__(self, device: torch.device, stream: Any) -> None:
        self._device = device
        self._stream = stream

    def workspace(self, size: int) -> int:
        # Held until the launch is queued; after that the allocator reuses it only in stream order.
        self._workspace = torch.empty(size, dtype=torch.uint8, device=self._device)
        return self._workspace.data_ptr()

    def stream(self) -> int:
        return self._stream.npu_stream


def _describe(value: Any, about: str, tensors: list[torch.Tensor]) -> Any:
    """Converts `value` to the back end's types, and appends the tensors in it to `tensors`."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return _view(value, about, tensors[0].device)
    if isinstance(value, torch.dtype):
        return ctypes.c_int(_data_type(value, about))
    if isinstance(value, list | tuple):
        value = Array(_kind(value, about), value)
    if isinstance(value, Array):
        return Array(value.kind, [_describe(item, about, tensors) for item in value.items])
    return _plain(value)


def _plain(value: Any) -> Any:
    """NumPy's numbers as Python's."""
    return value.item() if isinstance(value, numbers.Number) and hasattr(value, "item") else value


def _kind(items: list[Any] | tuple[Any, ...], about: str) -> str:
    types = {torch.Tensor if isinstance(item, torch.Tensor) else type(_plain(item)) for item in items}
    kinds: dict[str, set[type]] = {
        "int": {int},
        "bool": {bool},
        "float": {int, float},
        "Tensor": {torch.Tensor, type(None)},
        "Scalar": {AclScalar},
    }
    for kind, allowed in kinds.items():
        if types <= allowed:
            return kind
    got = " and ".join(sorted(kind.__name__ for kind in types))
    raise TypeError(f"{about} must be a list of ints, floats, bools, tensors or scalars, got one of {got}")


def _data_type(dtype: torch.dtype, about: str) -> int:
    if dtype_name(dtype) not in DATA_TYPES:
        raise TypeError(f"{about} must be one of {', '.join(DATA_TYPES)}, got {dtype_name(dtype)}")
    return DATA_TYPES[dtype_name(dtype)]


def _view(tensor: torch.Tensor, about: str, device: torch.device) -> View:
    if tensor.device.type != NPU or tensor.device != device:
        raise ValueError(f"{about} must be on {device if device.type == NPU else 'an NPU'}, got {tensor.device}")
    if tensor.layout is not torch.strided:
        raise ValueError(f"{about} must be dense, got {tensor.layout}")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"{about} is a lazy view; call .resolve_conj().resolve_neg() on it first")
    get_format = getattr(sys.modules.get("torch_npu"), "get_npu_format", None)
    if get_format and (found := int(get_format(tensor))) not in PLAIN_FORMATS:
        raise ValueError(
            f"{about} is stored in the NPU's private format {found}; "
            "convert it with torch_npu.npu_format_cast(tensor, 2)"
        )
    storage = tensor.untyped_storage()
    return View(
        sizes=tensor.shape,
        strides=tensor.stride(),
        offset=int(tensor.storage_offset()),
        data_type=_data_type(tensor.dtype, about),
        base=storage.data_ptr(),
        storage_length=storage.nbytes() // tensor.element_size(),
    )
