"""Whether a call on CPU tensors runs an extension's own CPU code or its kernels.

Most extensions decide with `if (x.is_cuda())`, so it is a matter of what a CPU tensor answers: its guise. The first
call of each kind is tried in one guise after another, with its arguments put back in between.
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

SETTINGS = ("auto", "own", "kernels")

_REFUSAL = (
    r"(?i)\b(must|should|only|expected|requires?|needs?|not (on|in|an?))\b.*(cuda|gpu)|(cuda|gpu).*\b(only|required)\b"
    r"|(not|un) ?(yet )?(implement|support|available|compiled)|\bno cpu|is_cuda|is_cpu|\b(must|should)\b.*\bcpu"
)
_IN_A_KERNEL = r", kernel \w|nobody wrote"
_FACTORY = r"\.?(new_)?(empty|zeros|ones|full)(_like|_strided)?"
_WRITING = r"\w[^_]_( |$)|__setitem__|^call|\bout\b"


class Guise(enum.IntEnum):
    """As opweld/light/host.h numbers them."""

    BOTH = 0
    """`is_cuda()` and `is_cpu()` are both true, for code that wants some of its tensors on each side."""
    CPU = 1
    CUDA = 2
    BOTH_NAMED_CPU = 3
    """As `BOTH`, but `device().type()` is the CPU's."""


def setting(given: str | None) -> str:
    name, chosen = ("cpu", given) if given is not None else ("OPWELD_EXTENSION_CPU", None)
    chosen = os.environ.get(name) or "auto" if chosen is None else chosen
    if chosen not in SETTINGS:
        raise ValueError(f"{name} is 'auto', 'own' or 'kernels', got {chosen!r}")
    return chosen


class _Copy:
    """What a storage held."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._storage = storage
        self._bytes = self._view().copy()

    def has_changed(self) -> bool:
        return not np.array_equal(self._view(), self._bytes)

    def put_back(self) -> None:
        if self.has_changed():  # an input may lie in memory that cannot be written
            size = min(self._storage.nbytes(), len(self._bytes))
            self._view()[:size] = self._bytes[:size]

    def _view(self) -> np.ndarray:
        place: Any = (ctypes.c_char * self._storage.nbytes()).from_address(self._storage.data_ptr())
        return np.frombuffer(place, np.uint8)


class _Attempt:
    """One run of a call. csrc/python/extension/guise.cpp sets the attributes that are declared here."""

    has_asked: bool
    has_gone_on: bool
    """It used a tensor after it last asked which device one is on."""
    has_launched: bool
    printed: bytes

    def __init__(self, guise: Guise, arguments: tuple[Any, ...], run: Callable[[int, _Attempt], Any]) -> None:
        self.guise = guise
        self.result: Any = None
        self.error: Exception | None = None
        self.operations: collections.Counter[str] = collections.Counter()
        self.addressed: dict[torch.UntypedStorage, _Copy] = {}
        self._has_written = False
        self._arguments = arguments
        self._originals: dict[torch.UntypedStorage, _Copy] = {}
        try:
            self.result = run(guise, self)
        except Exception as error:
            # Without this frame, which would keep the tensors alive in a cycle.
            self.error = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
        self.has_written = self._has_written or any(copy.has_changed() for copy in self.addressed.values())
        """Through a pointer."""

    def address(self, tensor: torch.Tensor) -> None:
        for storage in _storages([tensor]) - self.addressed.keys():
            self.addressed[storage] = _Copy(storage)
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
            self._originals[storage] = _Copy(storage)
        watched = written & self.addressed.keys()
        self._has_written |= any(self.addressed[storage].has_changed() for storage in watched)
        result = mirrors.call(function, arguments, keywords) if mirrors else function(*arguments, **keywords or {})
        self.addressed |= {storage: _Copy(storage) for storage in watched}
        return result

    def undo(self) -> None:
        for copy in self._originals.values():
            copy.put_back()

    def is_refusal(self, by_words_alone: bool) -> bool:
        """Whether it failed for the device's sake: as soon as it knew the device, or saying so."""
        if self.error is None or not self.has_asked or re.search(_IN_A_KERNEL, str(self.error)):
            return False
        return not (self.has_gone_on or by_words_alone) or bool(re.search(_REFUSAL, str(self.error)))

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
    """`opweld run` replaces this, as it tells Python that the tensors are on a GPU."""
    return False


class Trials:
    """Of one function."""

    def __init__(self) -> None:
        self._has_own_code = False

    def run(self, wanted: str, arguments: tuple[Any, ...], run: Callable[[int, Any], Any]) -> tuple[Any, Guise | None]:
        """The result, and the guise for later calls of this kind if that is settled. `wanted` is one of SETTINGS."""
        wanted = "kernels" if wanted == SETTINGS[0] and caller_expects_kernels() else wanted
        order = (Guise.CUDA, Guise.BOTH, Guise.CPU) if wanted == "kernels" else (Guise.CPU, Guise.CUDA, Guise.BOTH)
        refused: dict[Guise, _Attempt] = {}
        for guise in (*order, Guise.BOTH_NAMED_CPU):
            first = _Attempt(guise, arguments, run)
            if not first.is_refusal(self._has_own_code and guise == Guise.CPU):
                break
            first.undo()
            refused[guise] = first
        else:
            return refused[Guise.BOTH].outcome(), None
        if not first.has_asked:
            return first.outcome(), Guise.BOTH
        if first.error or refused or wanted == "own" or first.has_written or first.has_launched:
            return self._settled(first)
        # It may have skipped its work, as `if (x.is_cuda()) launch(x);` does.
        first.undo()
        rival = _Attempt(Guise.CPU if wanted == "kernels" else Guise.CUDA, arguments, run)
        if not rival.is_refusal(False) and first.operations <= rival.operations:
            if rival.error or rival.has_written or rival.operations > first.operations:
                return self._settled(rival)
            if len(rival.addressed) > len(first.addressed):
                return self._settled(rival)
            if rival.has_launched:  # neither changed anything, so nothing is known yet
                return rival.outcome(), None
            if isinstance(rival.result, bool) and rival.guise == Guise.CUDA:  # it only reports the device
                return self._settled(rival)
        rival.undo()
        return self._settled(_Attempt(guise, arguments, run))

    def _settled(self, attempt: _Attempt) -> tuple[Any, Guise]:
        result = attempt.outcome()
        self._has_own_code |= attempt.guise == Guise.CPU and attempt.has_written
        return result, attempt.guise


def _storages(values: Iterable[Any]) -> set[torch.UntypedStorage]:
    """Not those of blobs, whose owner may free them before the call ends."""
    if tracing.tracer():  # its tensors have none
        return set()
    held = (tensor.untyped_storage() for tensor in unwritten.tensors(values) if memory.has_memory(tensor))
    return {storage for storage in held if storage.device.type == "cpu" and not blobs.is_blob(storage)}
