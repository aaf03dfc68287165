"""Which candidates to try, where there are more than the budget allows.

A Gaussian process is fitted to the logarithms of the times so far. The next candidates are those whose time could
be the lowest. A value's coordinate is its rank among its name's values, so 64 lies midway between 32 and 128.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator

import numpy as np

from opweld.tuner.space import Space, Values

Point = tuple[int, ...]

_MOST_LISTED = 4096
_FEWEST_FITTED = 6
_EXPLORATION = 1.5
_NOISE = 0.02


class Search:
    def __init__(self, space: Space, fits: Callable[[Values], bool], seed: int = 0) -> None:
        self._names = space.names
        self._axes = [sorted(values) for _, values in space.axes]
        self._fits = fits
        self._random = random.Random(seed)
        self._seconds: dict[Point, float] = {}
        self._seen: set[Point] = set()
        self._open: list[Point] = []
        self.is_listed = space.size <= _MOST_LISTED
        """Whether the space is small enough to list. If not, it is sampled, and good points' neighbours are added."""
        every = map(self._point, space.candidates())
        drawn = (tuple(self._random.randrange(len(axis)) for axis in self._axes) for _ in range(8 * _MOST_LISTED))
        self._admit(every if self.is_listed else drawn)

    @property
    def remaining(self) -> int:
        return len(self._open)

    def note(self, candidate: Values, seconds: float | None) -> None:
        """Records a candidate's time, or None if it failed."""
        self._seen.add(point := self._point(candidate))
        self._open = [other for other in self._open if other != point]
        self._seconds[point] = math.inf if seconds is None else max(seconds, 1e-9)
        if self._seconds[point] <= min(self._seconds.values()):
            self._admit(self._neighbours(point))

    def propose(self, count: int) -> list[Values]:
        """Up to `count` untried candidates, those with the lowest confidence bound on their time first."""
        known = list(self._seconds)
        points = self._scaled([*known, *self._open])
        logs = np.log([self._seconds[point] for point in known])
        good = logs[np.isfinite(logs)]
        # Very slow candidates tell little about the fast ones, and must not set the scale.
        logs = np.minimum(logs, np.quantile(good, 0.8) + 0.1) if len(good) else np.zeros(len(logs))
        heights = (logs - logs.mean()) / (logs.std() + 1e-9) if len(known) >= _FEWEST_FITTED else np.zeros(len(logs))

        # An incremental Cholesky factorisation. A picked point lowers the variance near it, which spreads the batch.
        mean, variance = np.zeros(len(points)), np.ones(len(points))
        factors: list[np.ndarray] = []
        picked: list[int] = []
        for step in range(len(known) + min(count, len(self._open))):
            if (index := step) >= len(known):
                bound = mean - _EXPLORATION * np.sqrt(np.maximum(variance, 0))
                bound[[*range(len(known)), *picked]] = np.inf
                picked.append(index := int(bound.argmin()))
            covariance = _covariance(points, points[index]) - sum(factor * factor[index] for factor in factors)
            deviation = math.sqrt(max(variance[index], 0) + _NOISE)
            factors.append(factor := covariance / deviation)
            if step < len(known):
                mean = mean + factor * (heights[index] - mean[index]) / deviation
            variance = variance - factor**2
        return [self._candidate(self._open[index - len(known)]) for index in picked]

    def rest(self, count: int) -> list[Values]:
        """The next `count` untried candidates, in the order of `tune=`."""
        return [self._candidate(point) for point in self._open[:count]]

    def _admit(self, points: Iterator[Point]) -> None:
        """Adds the points that are new and fit the call to the untried ones."""
        limit = len(self._open) + _MOST_LISTED
        for point in points:
            if point not in self._seen and self._fits(self._candidate(point)):
                self._open.append(point)
            self._seen.add(point)
            if len(self._open) == limit:
                break

    def _neighbours(self, point: Point) -> Iterator[Point]:
        for i, axis in enumerate(self._axes):
            nearby = range(max(point[i] - 8, 0), min(point[i] + 9, len(axis)))
            yield from ((*point[:i], rank, *point[i + 1 :]) for rank in nearby)

    def _point(self, candidate: Values) -> Point:
        return tuple(axis.index(candidate[name]) for name, axis in zip(self._names, self._axes, strict=True))

    def _candidate(self, point: Point) -> Values:
        return {name: axis[rank] for name, axis, rank in zip(self._names, self._axes, point, strict=True)}

    def _scaled(self, points: list[Point]) -> np.ndarray:
        """The points scaled to between 0 and 1, without the names that have only one value."""
        spans = np.array([len(axis) - 1 for axis in self._axes])
        return np.array(points)[:, spans > 0] / spans[spans > 0]


def _covariance(points: np.ndarray, point: np.ndarray) -> np.ndarray:
    """A Matérn 3/2 kernel: half additive, for each name's own effect, and half a product, for their interaction."""
    apart = np.abs(points - point) * 2.5
    alike = (1 + apart) * np.exp(-apart)
    return (alike.mean(1) + alike.prod(1)) / 2
