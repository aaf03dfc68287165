"""The tuner of one op or module kernel: finds the stored choice for a call, or searches for one."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from opweld.kernels.user_warning import warn
from opweld.toolchain import build_log
from opweld.toolchain.file_states import digest
from opweld.tuner import settings, store
from opweld.tuner.case import Case
from opweld.tuner.report import TuningReport
from opweld.tuner.space import Space, Values, written
from opweld.tuner.store import Kept, Subject

_RUNNERS_UP = 3
_MOST_SCANNED = 100_000
_DETERMINISTIC = "torch.use_deterministic_algorithms is on"


class Tuner:
    def __init__(self, name: str, space: Space, file: str, definition: Callable[[], object], autotune: bool) -> None:
        """`file` holds the source. `definition` returns JSON data whose change invalidates stored choices. With
        `autotune`, a call that has no choice starts a search.
        """
        self.name = name
        self.space = space
        self._file = file
        self._definition = definition
        self._autotune = autotune
        self._made: dict[Subject, Kept] = {}
        """The choices that this process has made."""
        self._found: dict[Subject, Kept | None] = {}
        self._pins: dict[object, Mapping[str, int]] = {}
        self._searching: set[int] = set()

    @functools.cached_property
    def source(self) -> str:
        return digest(json.dumps([self._definition(), self.space.axes]).encode())

    @property
    def file(self) -> Path | None:
        """The file beside the source in which choices are saved."""
        return store.file_beside(self._file)

    @property
    def pin(self) -> Mapping[str, int] | None:
        """The values that are pinned now."""
        return list(self._pins.values())[-1] if self._pins else None

    def choose(self, case: Case) -> tuple[Values, bool]:
        """The values for a call, and whether they may be cached. They may not if tuning has only been put off."""
        if (pin := self.pin) is not None:
            return self.first_fitting(case, self.space.fixing(pin)), True
        if case.is_deterministic:
            return self.first_fitting(case, self.space), True
        subject = Subject(self.name, case.device, case.size_class)
        kept = self._made.get(subject) or self._stored(subject)
        # A wheel must run with no compiler, so its ops are tuned only on request.
        if not kept and settings.tunes_on_first_call(self._autotune and not os.path.isdir(f"{self._file}.opweld")):
            if case.why_not_timed or threading.get_ident() in self._searching:
                return self.first_fitting(case, self.space), False
            with store.alone(subject, (budget := settings.budget()).seconds):
                self._found.pop(subject, None)
                kept = self._made.get(subject) or self._stored(subject) or self._search(case, budget)._kept
        return self.first_fitting(case, self.space, kept), True

    def tune(self, case: Case, budget: settings.Budget) -> TuningReport:
        """Searches now, even if a choice is stored. Shows a progress bar, and prints the report."""
        if why := _DETERMINISTIC if case.is_deterministic else case.why_not_timed:
            default, note = self.first_fitting(case, self.space), f"Nothing was timed, as {why}."
            report = TuningReport(self.name, case.device, case.size_class, default, [], default, note=note)
        else:
            subject = Subject(self.name, case.device, case.size_class)
            with store.alone(subject, budget.seconds), _progress_bar(f"Tuning {self.name}") as progress:
                report = self._search(case, budget, progress)
            settings.forget_choices()
        print(report)
        return report

    @contextlib.contextmanager
    def pinned(self, given: Mapping[str, int]) -> Iterator[None]:
        self.space.check(self.name, given)
        self._pins[token := object()] = given
        settings.forget_choices()
        try:
            yield
        finally:
            del self._pins[token]
            settings.forget_choices()

    def stored(self) -> list[Kept]:
        """The stored choices for every device and size class. Those in files override the cache's."""
        found = [*store.cached(), *(kept for path in reversed(self._files()) for kept in store.read(path))]
        return list({kept.subject: kept for kept in found if self._is_ours(kept)}.values())

    def first_fitting(self, case: Case, space: Space, kept: Kept | None = None) -> Values:
        """The first candidate that fits the call, trying those in `kept` first. If none fits, it returns the default,
        and the call fails as it would with no tuning.
        """
        listed = itertools.chain(kept.fastest if kept else (), itertools.islice(space.candidates(), _MOST_SCANNED))
        right = (candidate for candidate in listed if not (kept and candidate in kept.wrong))
        if (fitting := next((candidate for candidate in right if not case.why_skipped(candidate)), None)) is not None:
            return fitting
        if kept and (wrong := next((candidate for candidate in kept.wrong if not case.why_skipped(candidate)), None)):
            raise ValueError(f"{self.name}: only {written(wrong)} fits this call, and it has given wrong results")
        return space.default

    def _files(self) -> list[Path]:
        return [path for path in (store.chosen_file(), self.file) if path]

    def _is_ours(self, kept: Kept) -> bool:
        return kept.subject.op == self.name and kept.source == self.source and all(map(self.space.holds, kept.fastest))

    def _stored(self, subject: Subject) -> Kept | None:
        if not settings.uses_stored_choices():
            return None
        if subject not in self._found:
            found = itertools.chain(*map(store.read, self._files()), store.cached(subject))
            self._found[subject] = next((k for k in found if k.subject == subject and self._is_ours(k)), None)
        return self._found[subject]

    def _search(
        self, case: Case, budget: settings.Budget, progress: Callable[[int, int], None] = lambda *_: None
    ) -> TuningReport:
        from opweld.tuner.trials import TrialLoop  # lazily, as a stored choice does not need it

        started, default = time.monotonic(), self.first_fitting(case, self.space)
        space = self.space.fixing({name: default[name] for name in case.unused})
        self._searching.add(thread := threading.get_ident())
        try:
            with case.runs() as runs:
                trials = TrialLoop(case, runs, space, default).run(budget, progress)
        finally:
            self._searching.remove(thread)
        fastest = [trial.values for trial in trials if trial.seconds][: 1 + _RUNNERS_UP]
        wrong = [trial for trial in trials if trial.status == "differs"]
        kept = Kept(Subject(self.name, case.device, case.size_class), self.source, fastest, [t.values for t in wrong])
        self._made[kept.subject] = kept
        store.add_to_cache(kept)
        if path := store.chosen_file():
            store.save(path, [kept])
        seconds = time.monotonic() - started
        report = TuningReport(*kept.subject, fastest[0], trials, default, seconds, "", kept, self.file)
        settings.collect(report)
        build_log.say(f"tuned {report}")
        if wrong:
            others = f", and with {len(wrong) - 1} more" if len(wrong) > 1 else ""
            warn(
                f"{self.name} gives other results with {written(wrong[0].values)} than with {written(default)}"
                f"{others}: {wrong[0].reason}. A candidate that differs from the default is never chosen, though "
                "it may be the default that is wrong: ow.testing.check compares each with a reference. Fix the "
                "kernel, or rule the wrong values out in requires="
            )
        return report


@contextlib.contextmanager
def _progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """It is redrawn only between timings, so as not to disturb them."""
    from rich import console, progress

    columns = "{task.description}", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    screen = console.Console(stderr=True)
    is_seen = screen.is_terminal or screen.is_jupyter
    with progress.Progress(*columns, console=screen, auto_refresh=False, transient=True, disable=not is_seen) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
