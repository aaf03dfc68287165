"""Checked mode for tensors that code allocates itself: which of their bytes nobody has written yet.

Each storage from `torch.empty` or the like has a mark for every byte. Checked launches clear the marks of what they
store, and an operation of torch's passes them on to the elements of its result that depend on them.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from opweld import _native
from opweld.kernels import modes
from opweld.pytorch import memory, private

_BYTE = 0xFB
"""What unwritten memory holds, as in csrc/cpu/check/region.h. Any other value shows an untracked write."""
_TRIED_BYTES = (0, 0x40, 0x7B, _BYTE)
"""In every dtype they make zero, a moderate number, and large ones of either sign."""
_EMPTY = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_RESIZING = ("resize_", "resize_as_")
_ASSIGNING = {f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "idiv", "itruediv", "iand", "ior", "ixor")}

_threads = threading.local()


class _Marks(NamedTuple):
    address: int
    """Of the storage's memory, which moves when it is resized."""
    flags: torch.Tensor


class Tracker:
    def __init__(self) -> None:
        self._marks: dict[torch.UntypedStorage, _Marks] = {}
        self._outgrown: list[_Marks] = []  # an extension's copy of the storage may still point at them
        self._is_busy = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For checked mode's own operations on tensors, which `call` must not follow."""
        before, self._is_busy = self._is_busy, True
        try:
            with torch.inference_mode(False), torch.no_grad():
                yield
        finally:
            self._is_busy = before

    def add(self, tensor: torch.Tensor, start: int = 0) -> None:
        """Marks its storage as unwritten, from byte `start` on."""
        with self.paused():
            if memory.has_memory(tensor):
                self._flags(tensor)[start:] = True
                storage_bytes(tensor.untyped_storage())[start:] = _BYTE

    def marks_address(self, storage: torch.UntypedStorage) -> int:
        """For the runtime; zero if all of the storage counts as written."""
        marks = self._marks.get(storage)
        return marks.flags.data_ptr() if marks and _describes(marks, storage) else 0

    def places(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Which elements are unwritten, on the CPU; None if none is."""
        with self.paused():
            if not (memory.has_memory(tensor) and self.marks_address(storage := tensor.untyped_storage())):
                return None
            if not (places := _by_element(self._marks[storage].flags, tensor).all(-1)).any():
                return None
            places &= (_bytes(tensor) == _BYTE).all(-1).cpu()
            return places if places.any() else None

    def refuse(self, op: str, name: str, tensor: torch.Tensor, advice: str) -> None:
        """Reports a finding if any element of this result is unwritten."""
        if (places := self.places(tensor)) is not None:
            found = places.nonzero()
            modes.report(
                f"{op}: nobody wrote {len(found)} of the {places.numel()} elements of {name}; "
                f"the first is at {found[0].tolist()}. Launch more threads, or {advice}",
                key=f"{op}\nunwritten {name}",
            )

    def call(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Calls a function of torch's, and follows what it does to unwritten memory."""
        name = "" if self._is_busy else getattr(function, "__name__", "")
        if name in _EMPTY or name in _RESIZING:
            start = arguments[0].untyped_storage().nbytes() if name in _RESIZING else 0
            self.add(result := function(*arguments, **keywords), start)
            return result
        operands = list(tensors([arguments, list(keywords.values())])) if name else []
        with self.paused():
            storages = {operand.untyped_storage() for operand in operands if memory.has_memory(operand)}
        if self._marks.keys().isdisjoint(storages) or isinstance(function, private.OP_TYPES):
            return function(*arguments, **keywords)

        def outputs(given: Sequence[Any], result: Any) -> list[torch.Tensor]:
            return list(tensors([given[0] if name == "__setitem__" else result]))

        def depending() -> list[torch.Tensor] | None:
            is_read = not (name.endswith("_like") or name.startswith("new_") or "generator" in keywords)
            return self._depending(function, arguments, keywords, operands, outputs) if is_read else None

        writes = name in _ASSIGNING or (name.endswith("_") and not name.endswith("__")) or "out" in keywords
        found = depending() if writes else None
        result = function(*arguments, **keywords)
        with self.paused():
            made = outputs(arguments, result)
            changed = [memory.has_memory(t) and (writes or t.untyped_storage() not in storages) for t in made]
            found = depending() if any(changed) and not writes else found
            for i, output in enumerate(made):
                if changed[i]:
                    self._set(output, found[i] if found and found[i].shape == output.shape else None)
        return result

    def _depending(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        operands: list[torch.Tensor],
        outputs: Callable[[Sequence[Any], Any], list[torch.Tensor]],
    ) -> list[torch.Tensor] | None:
        """For each output, the elements that depend on unwritten memory.

        They are found by running the function on copies, with different values in the unwritten bytes.
        """
        places = {id(operand): self.places(operand) for operand in operands}
        if all(found is None for found in places.values()):
            return None

        def copied(value: Any, byte: int) -> Any:
            if type(value) in (list, tuple):
                return type(value)(copied(item, byte) for item in value)
            if not isinstance(value, torch.Tensor):
                return value
            copy = value.detach().to("cpu", copy=True)
            if (found := places[id(value)]) is not None:
                _bytes(copy).masked_fill_(found[..., None], byte)
            return copy

        def trial(byte: int) -> list[torch.Tensor]:
            given = copied(list(arguments), byte)
            with torch.random.fork_rng(devices=()):
                result = function(*given, **{key: copied(value, byte) for key, value in keywords.items()})
            return [_bytes(output).cpu() for output in outputs(given, result)]

        with self.paused():
            try:
                tried = (torch.stack(versions) for versions in zip(*map(trial, _TRIED_BYTES), strict=True))
                return [(versions != versions[0]).any(0).any(-1) for versions in tried]
            except (RuntimeError, IndexError, ValueError, TypeError):  # the bytes were an index or a size
                return None

    def _set(self, tensor: torch.Tensor, places: torch.Tensor | None) -> None:
        if self.marks_address(tensor.untyped_storage()):
            _by_element(self._flags(tensor), tensor).fill_(False)
        if places is not None and places.any():
            _by_element(self._flags(tensor), tensor).masked_fill_(places[..., None], True)
            _bytes(tensor).masked_fill_(places[..., None].to(tensor.device), _BYTE)

    def _flags(self, tensor: torch.Tensor) -> torch.Tensor:
        """The marks of its storage. If it has none yet or has grown, the new bytes count as written."""
        storage = tensor.untyped_storage()
        if not self.marks_address(storage):
            flags = torch.zeros(storage.nbytes(), dtype=torch.bool, device="cpu")
            if old := self._marks.get(storage):
                flags[: len(old.flags)] = old.flags[: len(flags)]
                _native.mark_unwritten(old.address, 0, 0)
                self._outgrown.append(old)
            self._marks[storage] = _Marks(storage.data_ptr(), flags)
            _native.mark_unwritten(storage.data_ptr(), len(flags), flags.data_ptr())
        return self._marks[storage].flags

    def _close(self) -> None:
        while self._marks:
            _native.mark_unwritten(self._marks.popitem()[1].address, 0, 0)


@contextlib.contextmanager
def tracking() -> Iterator[Tracker]:
    """One tracker serves a thread's outermost checked call, and those that it makes."""
    if outer := getattr(_threads, "tracker", None):
        yield outer
        return
    _threads.tracker = tracker = Tracker()
    try:
        yield tracker
    finally:
        _threads.tracker = None
        tracker._close()


def tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors among the values, including those in nested lists and tuples."""
    for value in values:
        if isinstance(value, tuple | list):
            yield from tensors(value)
        elif isinstance(value, torch.Tensor):
            yield value


def storage_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _describes(marks: _Marks, storage: torch.UntypedStorage) -> bool:
    return (marks.address, len(marks.flags)) == (storage.data_ptr(), storage.nbytes())


def _by_element(of_storage: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """`of_storage` has one item for each byte. Views it in the tensor's shape, plus a dimension for the bytes."""
    size = tensor.element_size()
    strides = [stride * size for stride in tensor.stride()]
    return of_storage.as_strided((*tensor.shape, size), (*strides, 1), tensor.storage_offset() * size)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return _by_element(storage_bytes(tensor.untyped_storage()), tensor)
