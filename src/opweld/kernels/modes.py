"""Which code runs on which tensors: `emulate()`, `checked()`, OPWELD_EMULATE and OPWELD_CHECK."""

from __future__ import annotations

import contextlib
import enum
import os
import threading
from collections.abc import Iterator

from opweld import _native
from opweld.errors import KernelError
from opweld.toolchain import switches
from opweld.toolchain.request import is_real_architecture


class Mode(enum.IntEnum):
    """As in csrc/core/kernel.h."""

    NORMAL = 0
    EMULATE = 1
    CHECKED = 2
    PROFILED = 3


_lock = threading.Lock()
_entered: list[tuple[Mode, str]] = [(Mode.NORMAL, "")]
"""The modes that are open now, each with the architecture that it names, if any."""
_architectures = [""]


def named_architecture(arch: str | None, setting: str = "arch") -> str:
    if arch is not None and not is_real_architecture(arch):
        raise ValueError(f"{setting} is a GPU architecture such as 'sm_80', got {arch!r}")
    return arch or ""


if _emulated := named_architecture(os.environ.get("OPWELD_EMULATE") or None, "OPWELD_EMULATE"):
    _entered.append((Mode.EMULATE, _emulated))
    _architectures.append(_emulated)
if switches.is_on("OPWELD_CHECK"):
    _entered.append((Mode.CHECKED, ""))


def current() -> Mode:
    if len(_entered) == 1:
        return Mode.NORMAL
    modes = {mode for mode, _ in _entered}
    return Mode.CHECKED if Mode.CHECKED in modes else max(modes)


def architecture() -> str:
    """The architecture that sets `__CUDA_ARCH__` on the CPU: the last one named. Empty if there is none."""
    return next((arch for _, arch in reversed(_entered) if arch), "")


def key() -> int:
    """The mode and the architecture as one number, under which the runtime keeps kernels."""
    return current() + 4 * _architectures.index(architecture())


def of_key(key: int) -> tuple[Mode, str]:
    return Mode(key % 4), _architectures[key // 4]


_native.set_mode(key())


@contextlib.contextmanager
def in_mode(mode: Mode, arch: str) -> Iterator[None]:
    with _lock:
        _architectures.extend({arch} - set(_architectures))
        _entered.append((mode, arch))
        _native.set_mode(key())
    try:
        yield
    finally:
        with _lock:
            del _entered[max(i for i, each in enumerate(_entered) if each == (mode, arch))]
            _native.set_mode(key())


def emulate(*, arch: str | None = None) -> contextlib.AbstractContextManager[None]:
    """On CPU tensors, run the CUDA source even where there is a `cpu=`. It holds for every thread.

    With an `arch` such as "sm_80", `__CUDA_ARCH__` is defined as for that GPU.
    """
    return in_mode(Mode.EMULATE, named_architecture(arch))


class _Findings(list[str]):
    def __init__(self, is_collecting: bool) -> None:
        super().__init__()
        self.is_collecting = is_collecting
        self.keys: set[frozenset[str]] = set()


_checks: dict[int, _Findings] = {}
"""The findings of each open `checked()`, by id. The innermost one applies."""


@contextlib.contextmanager
def checked(*, collect: bool = False, arch: str | None = None) -> Iterator[list[str]]:
    """Run the CUDA source on the CPU with bounds, race and barrier checks; a finding raises `KernelError`.

    With `collect`, a kernel goes on wherever it can, as after a race, and `with ... as findings` gives a list that
    gains the message of each distinct finding. CUDA tensors are copied over and back. It holds for every thread,
    autograd's included. `arch` is as for `emulate`.
    """
    findings, arch = _Findings(bool(collect)), named_architecture(arch)
    with _lock:
        _checks[id(findings)] = findings
        _native.keep_findings(report if _collecting() is not None else None)
    try:
        with in_mode(Mode.CHECKED, arch):
            yield findings
    finally:
        with _lock:
            del _checks[id(findings)]
            _native.keep_findings(report if _collecting() is not None else None)


def _collecting() -> _Findings | None:
    return next((findings for findings in list(_checks.values())[-1:] if findings.is_collecting), None)


def report(message: str, key: str) -> None:
    """Raises a finding, or lists it unless an earlier one had the same lines in its `key`, in any order."""
    if (findings := _collecting()) is None:
        raise KernelError(message)
    if (lines := frozenset(key.split("\n"))) not in findings.keys:
        findings.keys.add(lines)
        findings.append(message)
