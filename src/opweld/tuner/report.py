"""What tuning found."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from opweld.errors import Error
from opweld.tuner import store
from opweld.tuner.space import Values, written

_MOST_ROWS = 12


@dataclass(frozen=True)
class Trial:
    values: Values
    status: Literal["ok", "differs", "failed", "skipped"]
    seconds: float | None = None
    """The time of one call. None unless the status is `ok`."""
    reason: str = ""


@dataclass(frozen=True, repr=False)
class TuningReport:
    __module__ = "opweld"
    name: str
    device: str
    sizes: str
    """The dtypes and the size class."""
    best: Values
    trials: list[Trial]
    """The chosen one first, then the others by their time."""
    default: Values
    """The first candidate that fits the call."""
    seconds: float = 0.0
    """How long the search took."""
    note: str = ""
    _kept: store.Kept | None = field(default=None, compare=False)
    _file: Path | None = field(default=None, compare=False)

    def save(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Adds the choice to a file that can be committed, and returns its path.

        By default that is `FILE.tuned.json` beside the source, where every process looks. OPWELD_TUNE_FILE names
        another.
        """
        if self._kept is None:
            raise Error(f"there is no choice of {self.name} to save. {self.note}")
        if not (file := Path(path) if path is not None else store.chosen_file() or self._file):
            raise Error(f"the source of {self.name} is in no file; give save() a path, and set OPWELD_TUNE_FILE to it")
        store.save(file, [self._kept])
        return file

    def __repr__(self) -> str:
        return f"<opweld tuning of {self.name}: {written(self.best)}>"

    def __str__(self) -> str:
        timed = [trial for trial in self.trials if trial.seconds]
        usual = next((trial.seconds for trial in timed if trial.values == self.default), None)
        shown = [t for i, t in enumerate(timed) if i < _MOST_ROWS or t.values == self.default or t is timed[-1]]
        shown += [trial for trial in self.trials if trial.status == "differs"]
        shown += [trial for trial in self.trials if trial.status in ("failed", "skipped")][:_MOST_ROWS]
        rows = [[*self.best, "µs", "speed-up", ""], *(self._row(trial, usual) for trial in shown)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in rows] if shown else []
        if hidden := len(self.trials) - len(shown):
            table.append(f"and {hidden} more")
        title = f"{self.name} on {self.device}" + (f", {self.sizes}" if self.sizes else "")
        effort = f", the best of {len(timed)} timed in {self.seconds:.1f} s" if timed else ""
        return "\n".join([title, *table, f"Chose {written(self.best)}{effort}. {self.note}".strip()])

    def _row(self, trial: Trial, usual: float | None) -> list[str]:
        cells = [str(value) for value in trial.values.values()]
        if not trial.seconds:
            return [*cells, "-", "-", f"{trial.status}: {trial.reason}"]
        roles = [role for role, values in (("chosen", self.best), ("default", self.default)) if trial.values == values]
        gain = f"{usual / trial.seconds:.2f}" if usual else "-"
        return [*cells, f"{trial.seconds * 1e6:,.1f}", gain, ", ".join(roles)]
