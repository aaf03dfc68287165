"""When tuning happens and for how long: `ow.tuning()` and the variables OPWELD_TUNE*."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from opweld import _native
from opweld.errors import Error
from opweld.toolchain import switches

if TYPE_CHECKING:
    from opweld.tuner.report import TuningReport

generation = 0
"""Increases whenever cached choices may be out of date."""


class Budget(NamedTuple):
    trials: int
    seconds: float


class _Scope(NamedTuple):
    budget: Budget | None
    """None pauses tuning."""
    reports: list[TuningReport]


_scopes: dict[object, _Scope] = {}
"""The scopes that are open now. The innermost one applies."""


def forget_choices() -> None:
    """Drops the choices that the runtime and launches have cached, so that every call asks its tuner again."""
    global generation
    generation = _native.forget_choices()


@contextlib.contextmanager
def _within(scope: _Scope) -> Iterator[list[TuningReport]]:
    _scopes[token := object()] = scope
    forget_choices()
    try:
        yield scope.reports
    finally:
        del _scopes[token]
        forget_choices()


def tuning(
    *, trials: int | None = None, seconds: float | None = None
) -> contextlib.AbstractContextManager[list[TuningReport]]:
    """Within this block, every call that has no choice yet is tuned, including those of `opweld.ops`. It applies to all
    threads.

    Each search tries at most `trials` candidates, and starts no more after `seconds`. `with ... as reports` gives a
    list to which each search appends its report.
    """
    return _within(_Scope(budget(trials, seconds), []))


def paused() -> contextlib.AbstractContextManager[object]:
    return _within(_Scope(None, []))


def _innermost() -> _Scope | None:
    return next(reversed(list(_scopes.values())), None)


def budget(trials: int | None = None, seconds: float | None = None) -> Budget:
    """What is not given comes from `tuning()`, or else from the environment."""
    if trials is not None and not (type(trials) is int and trials > 0):
        raise ValueError(f"trials is a number of candidates from 1 up, got {trials!r}")
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise ValueError(f"seconds is a time above zero, got {seconds!r}")
    scope = _innermost()
    usual = scope and scope.budget
    usual = usual or Budget(_variable("OPWELD_TUNE_TRIALS", int, 64), _variable("OPWELD_TUNE_SECONDS", float, 60.0))
    return Budget(trials or usual.trials, seconds or usual.seconds)


def _variable(name: str, kind: type, default: Any) -> Any:
    with contextlib.suppress(ValueError):
        if 0 < (value := kind(os.environ.get(name, "").strip() or default)) <= math.inf:
            return value
    raise Error(f"{name} is {'a whole' if kind is int else 'a'} number above zero, got {os.environ[name]!r}")


def uses_stored_choices() -> bool:
    scope = _innermost()
    return switches.is_on("OPWELD_TUNE", default=True) or bool(scope and scope.budget)


def tunes_on_first_call(autotune: bool) -> bool:
    """`autotune` is the op's own setting, which `tuning()` and OPWELD_TUNE override."""
    if scope := _innermost():
        return scope.budget is not None
    return os.environ.get("OPWELD_TUNE", "").lower() == "all" or (autotune and uses_stored_choices())


def collect(report: TuningReport) -> None:
    for scope in list(_scopes.values()):
        scope.reports.append(report)
