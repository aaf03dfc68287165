"""The loop of one search: builds candidates in parallel, compares their results with the default's, and times them."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from opweld.errors import CompileError, Error
from opweld.toolchain import process
from opweld.tuner.case import Case, Runs
from opweld.tuner.report import Trial
from opweld.tuner.search import Search
from opweld.tuner.settings import Budget
from opweld.tuner.space import Space, Values, written

_FIRST_TIMING_SECONDS = 0.003
_LONGEST_PAUSE_SECONDS = 0.05
"""A shorter run is timed at least twice: a busy machine may have paused it, and a slow candidate is never retimed."""
# For each pass: the most candidates, how many times slower than the best they may be, the most rounds and seconds.
_RETIMINGS = ((64, 3.0, 3, 1.0), (12, 1.5, 10, 0.5), (4, 1.1, 40, 0.5))
_DEFAULT_MARGIN = 1.01
"""Another candidate has to beat the default by more than noise."""


class TrialLoop:
    def __init__(self, case: Case, runs: Runs, space: Space, default: Values) -> None:
        self._case = case
        self._runs = runs
        self._default = default
        self._search = Search(space, self._fits)
        self._skipped = [
            Trial(candidate, "skipped", reason=reason)
            for candidate in (space.candidates() if self._search.is_listed else ())
            if (reason := case.why_skipped(candidate))
        ]
        self._trials: list[Trial] = []

    def _fits(self, candidate: Values) -> bool:
        return candidate != self._default and not self._case.why_skipped(candidate)

    def run(self, budget: Budget, progress: Callable[[int, int], None]) -> list[Trial]:
        """Returns the trials, the fastest first. An error of the default candidate is raised."""
        deadline, jobs, search = time.monotonic() + budget.seconds, process.jobs(), self._search
        total = min(budget.trials, 1 + search.remaining)
        tries_all = total > search.remaining
        step = 2 * jobs if tries_all else min(jobs, max(2, total // 8))
        batch = [self._default, *(search.rest(min(step, total - 1)) if tries_all else ())]
        with process.build_pool(jobs) as pool:
            while batch:
                progress(len(self._trials), total)
                builds = [pool.submit(self._runs.build, candidate) for candidate in batch]
                for build in builds:  # a compiler at work would disturb the timing
                    build.exception()
                for candidate, build in zip(batch, builds, strict=True):
                    if self._trials and time.monotonic() > deadline:
                        break
                    self._trials.append(trial := self._try(candidate, build))
                    search.note(candidate, trial.seconds)
                    progress(len(self._trials), total)
                count = min(step, total - len(self._trials)) if time.monotonic() < deadline else 0
                batch = search.rest(count) if tries_all or not count else search.propose(count)
        return [*self._ranked(deadline), *(trial for trial in self._trials if not trial.seconds), *self._skipped]

    def _try(self, candidate: Values, build: Future[None]) -> Trial:
        try:
            build.result()
            if difference := self._runs.difference(candidate):
                return Trial(candidate, "differs", reason=difference)
            (seconds,) = self._runs.times([candidate], 1)
            if seconds[0] < _LONGEST_PAUSE_SECONDS:
                rounds = min(max(int(_FIRST_TIMING_SECONDS / seconds[0]), 1), 6)
                seconds += self._runs.times([candidate], rounds)[0]
            return Trial(candidate, "ok", _typical(seconds))
        except Exception as error:
            if candidate == self._default:
                raise
            self._check_device(candidate, error)
            lines = str(error).splitlines() or [type(error).__name__]
            exceeds_a_limit = isinstance(error, ValueError) or (
                isinstance(error, CompileError) and "too much" in str(error)
            )
            return Trial(candidate, "skipped" if exceeds_a_limit else "failed", reason=lines[0])

    def _check_device(self, candidate: Values, error: Exception) -> None:
        """A fault on a GPU leaves it unusable, and the next candidate must not get the blame."""
        try:
            self._runs.times([], 0)
        except RuntimeError:
            raise Error(f"the candidate {written(candidate)} left the device unusable: {error}") from error

    def _ranked(self, deadline: float) -> list[Trial]:
        """Times the fastest candidates again, in alternation, so that one noisy measurement does not decide."""
        ranked = sorted((trial for trial in self._trials if trial.seconds), key=self._score)
        for most, slack, rounds, seconds in _RETIMINGS:
            limit = slack * self._score(ranked[0])
            finalists = [
                t for i, t in enumerate(ranked) if (i < most and self._score(t) <= limit) or t.values == self._default
            ]
            cost = sum(map(self._score, finalists))
            fewest = 2 if time.monotonic() + 2 * cost < deadline else 0
            if len(finalists) > 1 and (rounds := max(fewest, min(rounds, int(seconds / cost)))):
                times = self._runs.times([trial.values for trial in finalists], rounds)
                again = [replace(trial, seconds=_typical(each)) for trial, each in zip(finalists, times, strict=True)]
                first, *others = sorted(again, key=self._score)
                ranked = [first, *sorted([*others, *(t for t in ranked if t not in finalists)], key=self._score)]
        return ranked

    def _score(self, trial: Trial) -> float:
        assert trial.seconds
        return trial.seconds / _DEFAULT_MARGIN if trial.values == self._default else trial.seconds


def _typical(seconds: list[float]) -> float:
    """The lower quartile: other work on the machine only ever adds time."""
    return sorted(seconds)[len(seconds) // 4]
