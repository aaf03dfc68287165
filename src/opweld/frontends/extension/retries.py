"""Compiles one source on the stubs, and tries again with more headers while the errors show what is missing."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from opweld.frontends.extension import gaps
from opweld.frontends.extension.stubs import Stubs
from opweld.toolchain import host, nvcc
from opweld.toolchain.flags import OLDEST_STANDARD

_UNKNOWN_NAME = (
    r"['\"]std['\"]|std::|not (?:been )?declared|undeclared|is undefined|not name a|(?:incomplete|unknown) type"
)

Steps = host.Steps | nvcc.NvccSteps
_Result = TypeVar("_Result")


def compile_on(stubs: Stubs, steps: Steps, attempt: Callable[[list[str], Steps], _Result]) -> _Result:
    """`attempt` runs the compiler. It is given the headers to include before the source."""
    steps = _changed(steps, include_dirs=(*steps.include_dirs, stubs.folder))
    try:
        return _with_more_headers(stubs, steps, attempt)
    except host.Rejected as error:
        # Most sources were written for C++17, and may define their own `lerp`, or name a variable `concept`.
        if steps.standard > OLDEST_STANDARD and not any(re.match("--?std", flag) for flag in steps.flags):
            with contextlib.suppress(host.Rejected):
                return _with_more_headers(stubs, _changed(steps, standard=OLDEST_STANDARD), attempt)
        raise error


def _with_more_headers(stubs: Stubs, steps: Steps, attempt: Callable[[list[str], Steps], _Result]) -> _Result:
    before_helpers: host.Rejected | None = None
    while True:
        try:
            with stubs.written() as headers:
                return attempt(headers, steps)
        except host.Rejected as error:
            if not stubs.helpers:
                before_helpers = error
            if stubs.add_missing(error.log) or stubs.add_helpers(error.log):
                continue
            if re.search(_UNKNOWN_NAME, error.log) and "std::lerp" not in error.log and stubs.add_everything():
                continue
            # An error inside a helper header says less than the error that caused the header to be added.
            raise before_helpers if before_helpers and gaps.begins_in_torch(error.log) else error from None


def _changed(steps: Steps, **changes: Any) -> Steps:
    return steps._replace(**changes) if isinstance(steps, host.Steps) else replace(steps, **changes)
