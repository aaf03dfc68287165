"""The candidates of a tuned op that `check` runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from opweld.errors import CompileError, KernelError
from opweld.kernels.user_warning import warn
from opweld.pytorch.handles import Op
from opweld.pytorch.tuning import ops
from opweld.toolchain import process
from opweld.tuner.space import Values, written

_FEW = 32


def each_pinned(
    op: Op, args: Sequence[Any], kwargs: dict[str, Any], every: bool
) -> Iterator[contextlib.AbstractContextManager[str]]:
    """For each a context that pins it, gives its values in words, and names them in a finding. Call it in checked
    mode: it builds them first, side by side.
    """
    forward = op._candidates()
    case = ops.case_of(forward, args, kwargs)
    default = forward.tuner.first_fitting(case, forward.tuner.space)
    space = forward.tuner.space.fixing({name: default[name] for name in case.unused})
    fitting = [candidate for candidate in space.candidates() if not case.obstacle(candidate)]
    chosen = fitting if every or len(fitting) <= _FEW else _covering(fitting)
    with process.build_pool(process.jobs()) as pool:
        builds = [pool.submit(forward.build_candidate, case.bound(each), case.arguments, each) for each in chosen]
        errors = [build.exception() for build in builds]
    for candidate, error in zip(chosen, errors, strict=True):
        if isinstance(error, CompileError):
            warn(f"{op.name} does not build with {written(candidate)}: {str(error).splitlines()[0]}")
        else:
            yield _pinned(op, candidate)


def _covering(candidates: list[Values]) -> list[Values]:
    """A few, among which every value appears."""
    chosen, missing = [], {item for candidate in candidates for item in candidate.items()}
    while missing:
        chosen.append(max(candidates, key=lambda candidate: len(missing & candidate.items())))
        missing -= chosen[-1].items()
    return chosen


@contextlib.contextmanager
def _pinned(op: Op, candidate: Values) -> Iterator[str]:
    try:
        with op.pinned(**candidate):
            yield written(candidate)
    except KernelError as finding:
        raise type(finding)(f"{finding}\nThe candidate was {written(candidate)}.") from None
