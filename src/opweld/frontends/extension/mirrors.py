"""Checked mode for an extension: `data_ptr()` points into a mirror, a checked copy of the tensor's storage."""

from __future__ import annotations

import contextlib
import ctypes
import enum
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from opweld import _native
from opweld.frontends.extension import blobs
from opweld.pytorch import memory, unwritten
from opweld.signature.dtypes import dtype_name


class _Side(enum.IntEnum):
    """Where a tensor would be if there were a GPU, as csrc/cpu/check/region.h numbers them."""

    UNKNOWN = 0
    DEVICE = 1
    CPU = 2
    EITHER = 3


class _Mirror:
    def __init__(self, storage: torch.UntypedStorage, name: str, element_bytes: int, marks: int) -> None:
        self._storage = storage
        self._place = storage.data_ptr(), storage.nbytes()
        self.address = _native.watch(name, storage.nbytes(), element_bytes, marks)
        memory = (ctypes.c_char * storage.nbytes()).from_address(self.address)
        self._copy = torch.frombuffer(memory, dtype=torch.uint8)
        self._original = unwritten.storage_bytes(storage)
        self.read()

    @property
    def is_current(self) -> bool:
        """False once the storage has been resized."""
        return self._place == (self._storage.data_ptr(), self._storage.nbytes())

    def in_original(self, blob: torch.Tensor) -> torch.Tensor | None:
        """If `blob` points into the copy, a tensor over the same elements of the original storage."""
        offset, rest = divmod(blob.data_ptr() - self.address, blob.element_size())
        if rest or not 0 <= blob.data_ptr() - self.address < self._place[1] or not self.is_current:
            return None
        made = torch.empty(0, dtype=blob.dtype, device=self._storage.device)
        return made.set_(self._storage, offset, blob.shape, blob.stride()).requires_grad_(blob.requires_grad)

    def read(self) -> None:
        if self.is_current:
            self._copy.copy_(self._original)

    def write(self) -> None:
        # An input may lie in memory that cannot be written.
        if self.is_current and not torch.equal(self._original.cpu(), self._copy):
            self._original.copy_(self._copy)


class Mirrors:
    """The mirrors of one call. Each is synchronised with its storage around every torch operation that uses it."""

    def __init__(self, name: str, arguments: tuple[Any, ...], on_gpu: bool) -> None:
        self._function = name
        self._arguments = arguments
        self._on_gpu = on_gpu
        self._all: list[_Mirror] = []
        self._by_storage: dict[tuple[int, int], _Mirror] = {}
        self._on_either_side: set[tuple[int, int]] = set()
        self._only_allocated: set[tuple[int, int]] = set()
        self._stack = contextlib.ExitStack()
        self._tracker = self._stack.enter_context(unwritten.tracking())

    def address(self, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage()
        if blobs.is_blob(storage):  # its owner reads it directly, and may free it before the call ends
            return tensor.data_ptr()
        mirror = self._by_storage.get(_key(tensor))
        if mirror is None or not mirror.is_current:
            with self._tracker.paused():
                mirror = _Mirror(
                    storage, self._name(tensor), tensor.element_size(), self._tracker.marks_address(storage)
                )
            self._by_storage[_key(tensor)] = mirror
            self._all.append(mirror)
            _native.place(mirror.address, self._side(tensor))
        return mirror.address + tensor.data_ptr() - storage.data_ptr()

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
        keywords = keywords or {}
        if function is blobs.from_blob:
            with self._tracker.paused():
                blob = function(*arguments, **keywords | {"device": torch.device("cpu")})
                return next((found for each in self._all if (found := each.in_original(blob)) is not None), blob)
        is_pinned = not self._on_gpu and keywords.pop("pin_memory", False)
        touched = {
            mirror
            for tensor in _tensors([arguments, list(keywords.values())])
            if (mirror := self._by_storage.get(_key(tensor)))
        }
        self._update(touched, _Mirror.write)
        result = self._tracker.call(function, arguments, keywords)
        self._update(touched, _Mirror.read)
        for tensor in _tensors([result]):
            # With no GPU, moving a tensor returns the same tensor, which then counts as on both devices.
            if is_pinned or function is torch.Tensor.type_as or ("device" in keywords and _is_among(tensor, arguments)):
                self._on_either_side.add(_key(tensor))
                if mirror := self._by_storage.get(_key(tensor)):
                    _native.place(mirror.address, self._side(tensor))
            if function in (torch.empty, torch.empty_like, torch.empty_strided):
                self._only_allocated.add(_key(tensor))
        return result

    def write(self) -> None:
        self._update(self._all, _Mirror.write)

    def finish(self, returned: Any) -> None:
        """Reports unwritten results, except `empty` buffers whose address was never taken: the caller fills those."""
        self.write()
        results = list(_tensors([returned]))
        for i, tensor in enumerate(results, 1):
            if _key(tensor) in self._by_storage or _key(tensor) not in self._only_allocated:
                name = "the result" if len(results) == 1 else f"result {i}"
                self._tracker.refuse(self._function, name, tensor, "allocate it with torch::zeros")

    def close(self) -> None:
        while self._all:
            _native.unwatch(self._all.pop().address)
        self._stack.close()

    def _update(self, mirrors: Iterable[_Mirror], step: Callable[[_Mirror], None]) -> None:
        with self._tracker.paused():
            for mirror in mirrors:
                step(mirror)

    def _side(self, tensor: torch.Tensor) -> _Side:
        if self._on_gpu:
            return _Side.DEVICE if tensor.is_cuda else _Side.EITHER if tensor.is_pinned() else _Side.CPU
        return _Side.EITHER if _key(tensor) in self._on_either_side else _Side.UNKNOWN

    def _name(self, tensor: torch.Tensor) -> str:
        described = f"{dtype_name(tensor.dtype)}{list(tensor.shape)}"
        whole = tensor.untyped_storage().nbytes() == tensor.numel() * tensor.element_size()
        given = (f"argument {i}" for i, argument in enumerate(self._arguments, 1) if _is_among(tensor, [argument]))
        name = f"{next(given, 'a new tensor')} ({described})"
        return name if whole else f"the storage behind {name}"


def _key(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.get_device(), tensor.untyped_storage().data_ptr()


def _is_among(tensor: torch.Tensor, values: Iterable[Any]) -> bool:
    return any(_key(other) == _key(tensor) for other in _tensors(values))


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors among the values whose storage can be mirrored."""
    return (tensor for tensor in unwritten.tensors(values) if memory.has_memory(tensor))
