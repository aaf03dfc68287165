"""Decides whether a call on CPU tensors runs an extension's own CPU code or its CUDA kernels.

Most extensions choose with `if (x.is_cuda())`, so the outcome depends on which device the tensors report. The first
call with each kind of arguments is tried with one reported device after another. The arguments are restored between
the attempts.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import enum
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from opweld.frontends.extension import blobs
from opweld.frontends.extension.mirrors import Mirrors
from opweld.pytorch import memory, tracing, unwritten

_SETTINGS = ("auto", "own", "kernels")

_REFUSAL = (
    r"(?i)\b(must|should|only|expected|requires?|needs?|not (on|in|an?))\b.*(cuda|gpu)|(cuda|gpu).*\b(only|required)\b"
    r"|(not|un) ?(yet )?(implement|support|available|compiled)|\bno cpu|is_cuda|is_cpu|\b(must|should)\b.*\bcpu"
)
_IN_A_KERNEL = r", kernel \w|nobody wrote"
_FACTORY = r"\.?(new_)?(empty|zeros|ones|full)(_like|_strided)?"
_WRITING = r"\w[^_]_( |$)|__setitem__|^call|\bout\b"


class ReportedDevice(enum.IntEnum):
    """The device that a CPU tensor reports to C++. The numbers match opweld/light/host.h."""

    BOTH = 0
    """`is_cuda()` and `is_cpu()` are both true, for code that wants some of its tensors on each side."""
    CPU = 1
    CUDA = 2
    BOTH_NAMED_CPU = 3
    """As `BOTH`, but `device().type()` is the CPU's."""


def setting(given: str | None) -> str:
    name, chosen = ("cpu", given) if given is not None else ("OPWELD_EXTENSION_CPU", None)
    chosen = os.environ.get(name) or "auto" if chosen is None else chosen
    if chosen not in _SETTINGS:
        raise ValueError(f"{name} is 'auto', 'own' or 'kernels', got {chosen!r}")
    return chosen


class _Snapshot:
    """A snapshot of a storage's bytes."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._storage = storage
        self._bytes = self._view().copy()

    def has_changed(self) -> bool:
        return not np.array_equal(self._view(), self._bytes)

    def restore(self) -> None:
        if self.has_changed():  # an input may lie in memory that cannot be written
            size = min(self._storage.nbytes(), len(self._bytes))
            self._view()[:size] = self._bytes[:size]

    def _view(self) -> np.ndarray:
        place: Any = (ctypes.c_char * self._storage.nbytes()).from_address(self._storage.data_ptr())
        return np.frombuffer(place, np.uint8)


class _Attempt:
    """One run of a call. csrc/python/extension/device_trials.cpp sets the attributes declared here."""

    has_asked: bool
    """It queried a tensor's device."""
    has_gone_on: bool
    """It used a tensor after its last query of a device."""
    has_launched: bool
    printed: bytes

    def __init__(
        self, reported: ReportedDevice, arguments: tuple[Any, ...], run: Callable[[int, _Attempt], Any]
    ) -> None:
        self.reported = reported
        self.result: Any = None
        self.error: Exception | None = None
        self.operations: collections.Counter[str] = collections.Counter()
        self.addressed: dict[torch.UntypedStorage, _Snapshot] = {}
        self._has_written = False
        self._arguments = arguments
        self._originals: dict[torch.UntypedStorage, _Snapshot] = {}
        try:
            self.result = run(reported, self)
        except Exception as error:
            # Drop this frame from the traceback: it would keep the tensors alive in a reference cycle.
            self.error = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
        self.has_written = self._has_written or any(copy.has_changed() for copy in self.addressed.values())
        """It wrote to a tensor through a data pointer."""

    def address(self, tensor: torch.Tensor) -> None:
        for storage in _storages([tensor]) - self.addressed.keys():
            self.addressed[storage] = _Snapshot(storage)
            if storage in _storages(self._arguments):
                self._originals.setdefault(storage, self.addressed[storage])

    def call(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any] | None,
        mirrors: Mirrors | None,
    ) -> Any:
        if not re.fullmatch(_FACTORY, name):
            self.operations[name] += 1
        writes = re.search(_WRITING, name) or "out" in (keywords or {})
        written = _storages([arguments, list((keywords or {}).values())]) if writes else set()
        if written and mirrors:
            mirrors.write()
        for storage in written & _storages(self._arguments) - self._originals.keys():
            self._originals[storage] = _Snapshot(storage)
        watched = written & self.addressed.keys()
        self._has_written |= any(self.addressed[storage].has_changed() for storage in watched)
        result = mirrors.call(function, arguments, keywords) if mirrors else function(*arguments, **keywords or {})
        self.addressed |= {storage: _Snapshot(storage) for storage in watched}
        return result

    def undo(self) -> None:
        for copy in self._originals.values():
            copy.restore()

    def is_refusal(self, needs_message: bool) -> bool:
        """Whether it rejected the device: it failed right after querying it, or the error message says so."""
        if self.error is None or not self.has_asked or re.search(_IN_A_KERNEL, str(self.error)):
            return False
        return not (self.has_gone_on or needs_message) or bool(re.search(_REFUSAL, str(self.error)))

    def outcome(self) -> Any:
        with contextlib.suppress(OSError), open(2, "wb", closefd=False) as errors:
            errors.write(self.printed)
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None


def caller_expects_kernels() -> bool:
    """`opweld run` patches this function, because there the Python caller sees the tensors as on a GPU."""
    return False


class Trials:
    """The trials of one function."""

    def __init__(self) -> None:
        self._has_own_code = False

    def run(
        self, wanted: str, arguments: tuple[Any, ...], run: Callable[[int, Any], Any]
    ) -> tuple[Any, ReportedDevice | None]:
        """Returns the result, and the device to report in later calls of this kind or None if that is undecided."""
        wanted = "kernels" if wanted == "auto" and caller_expects_kernels() else wanted
        order = (
            (ReportedDevice.CUDA, ReportedDevice.BOTH, ReportedDevice.CPU)
            if wanted == "kernels"
            else (ReportedDevice.CPU, ReportedDevice.CUDA, ReportedDevice.BOTH)
        )
        refused: dict[ReportedDevice, _Attempt] = {}
        for reported in (*order, ReportedDevice.BOTH_NAMED_CPU):
            first = _Attempt(reported, arguments, run)
            if not first.is_refusal(self._has_own_code and reported == ReportedDevice.CPU):
                break
            first.undo()
            refused[reported] = first
        else:
            return refused[ReportedDevice.BOTH].outcome(), None
        if not first.has_asked:
            return first.outcome(), ReportedDevice.BOTH
        if first.error or refused or wanted == "own" or first.has_written or first.has_launched:
            return self._settled(first)
        # It may have skipped its work, as `if (x.is_cuda()) launch(x);` does.
        first.undo()
        second = _Attempt(ReportedDevice.CPU if wanted == "kernels" else ReportedDevice.CUDA, arguments, run)
        if not second.is_refusal(False) and first.operations <= second.operations:
            if second.error or second.has_written or second.operations > first.operations:
                return self._settled(second)
            if len(second.addressed) > len(first.addressed):
                return self._settled(second)
            if second.has_launched:  # neither changed anything, so nothing is known yet
                return second.outcome(), None
            if isinstance(second.result, bool) and second.reported == ReportedDevice.CUDA:  # it only reports the device
                return self._settled(second)
        second.undo()
        return self._settled(_Attempt(reported, arguments, run))

    def _settled(self, attempt: _Attempt) -> tuple[Any, ReportedDevice]:
        result = attempt.outcome()
        self._has_own_code |= attempt.reported == ReportedDevice.CPU and attempt.has_written
        return result, attempt.reported


def _storages(values: Iterable[Any]) -> set[torch.UntypedStorage]:
    """The CPU storages among the values, except those of `from_blob`, which may be freed during the call."""
    if tracing.tracer():  # traced tensors have no storage
        return set()
    held = (tensor.untyped_storage() for tensor in unwritten.tensors(values) if memory.has_memory(tensor))
    return {storage for storage in held if storage.device.type == "cpu" and not blobs.is_blob(storage)}
