"""The candidates of a tuned op that `check` runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from opweld.errors import CompileError, KernelError, ToolchainError
from opweld.kernels.user_warning import warn
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.handles import Op
from opweld.pytorch.tuning import ops
from opweld.toolchain import process
from opweld.tuner.space import Values, written

_FEW = 32
_MOST_STATIC_SHARED = 48 << 10


def each_pinned(
    op: Op, args: Sequence[Any], kwargs: dict[str, Any], every: bool
) -> Iterator[contextlib.AbstractContextManager[str]]:
    """Yields a context for each candidate, which pins it, gives its values as text, and adds them to any finding. Call
    it in checked mode, because it first builds them all in parallel.
    """
    forward = op._candidates()
    case = ops.case_of(forward, args, kwargs)
    default = forward.tuner.first_fitting(case, forward.tuner.space)
    space = forward.tuner.space.fixing({name: default[name] for name in case.unused})
    fitting = [candidate for candidate in space.candidates() if not case.why_skipped(candidate)]
    chosen = fitting if every or len(fitting) <= _FEW else _covering(fitting)

    def build(candidate: Values) -> None:
        binding, declared = case.bound(candidate), op._definition.forward
        if isinstance(declared, Declared) and declared.builds.kernel:
            # Tuning would skip what a GPU cannot run, and that shows only when it is built for one.
            values = {name: binding.values[name] for name in declared.builds.values}
            with contextlib.suppress(ToolchainError):
                (built,) = op.compile("sm_90", **binding.dtypes, **values)
                if (built.shared_bytes or 0) > _MOST_STATIC_SHARED:
                    raise CompileError(f"it has {built.shared_bytes} bytes of static shared memory, too much for a GPU")
        forward.build_candidate(binding, case.arguments, candidate)

    with process.build_pool(process.jobs()) as pool:
        errors = [job.exception() for job in [pool.submit(build, candidate) for candidate in chosen]]
    for candidate, error in zip(chosen, errors, strict=True):
        if isinstance(error, CompileError):
            warn(f"{op.name} is not checked with {written(candidate)}: {str(error).splitlines()[0]}")
        else:
            yield _pinned(op, candidate)


def _covering(candidates: list[Values]) -> list[Values]:
    """A small subset in which every value of every name appears."""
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
