"""Which code runs on which tensors: `emulate()`, `checked()` and OPWELD_CHECK."""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Iterator

from opweld import _native
from opweld.errors import KernelError
from opweld.toolchain import switches


class Mode(enum.IntEnum):
    """As in csrc/core/kernel.h."""

    NORMAL = 0
    EMULATE = 1
    CHECKED = 2


_lock = threading.Lock()
_entered = [Mode.NORMAL]
if switches.is_on("OPWELD_CHECK"):
    _entered.append(Mode.CHECKED)
_native.set_mode(max(_entered))


def current() -> Mode:
    return max(_entered) if len(_entered) > 1 else Mode.NORMAL


@contextlib.contextmanager
def _in_mode(mode: Mode) -> Iterator[None]:
    with _lock:
        _entered.append(mode)
        _native.set_mode(current())
    try:
        yield
    finally:
        with _lock:
            _entered.remove(mode)
            _native.set_mode(current())


def emulate() -> contextlib.AbstractContextManager[None]:
    """On CPU tensors, run the CUDA source even where there is a `cpu=`. It holds for every thread."""
    return _in_mode(Mode.EMULATE)


class _Findings(list[str]):
    def __init__(self, is_collecting: bool) -> None:
        super().__init__()
        self.is_collecting = is_collecting
        self.keys: set[frozenset[str]] = set()


_checks: dict[int, _Findings] = {}
"""Those of each `checked()` that is open, by id. The last one rules."""


@contextlib.contextmanager
def checked(*, collect: bool = False) -> Iterator[list[str]]:
    """Run the CUDA source on the CPU with bounds, race and barrier checks; a finding raises `KernelError`.

    With `collect`, a kernel goes on wherever it can, as after a race, and `with ... as findings` gives a list that
    gains the message of each distinct finding. CUDA tensors are copied over and back. It holds for every thread,
    autograd's included.
    """
    findings = _Findings(bool(collect))
    with _lock:
        _checks[id(findings)] = findings
        _native.keep_findings(report if _collecting() is not None else None)
    try:
        with _in_mode(Mode.CHECKED):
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
