"""Which candidates to try, where there are more than the budget allows.

A Gaussian process is fitted to the logarithms of the times so far. The next candidates are those whose time could
be the lowest. A value's place is its rank among its name's, so 64 lies between 32 and 128.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator

import numpy as np

from opweld.tuner.space import Space, Values

Point = tuple[int, ...]

_MOST_LISTED = 4096
_FEWEST_FITTED = 6
_BOLDNESS = 1.5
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
        """Whether it has looked at every candidate. If not, it draws some, and adds the neighbours of good ones."""
        every = map(self._point, space.candidates())
        drawn = (tuple(self._random.randrange(len(axis)) for axis in self._axes) for _ in range(8 * _MOST_LISTED))
        self._admit(every if self.is_listed else drawn, _MOST_LISTED)

    @property
    def remaining(self) -> int:
        return len(self._open)

    def note(self, candidate: Values, seconds: float | None) -> None:
        """None if it failed."""
        self._seen.add(point := self._point(candidate))
        self._open = [other for other in self._open if other != point]
        self._seconds[point] = math.inf if seconds is None else max(seconds, 1e-9)
        if self._seconds[point] <= min(self._seconds.values()):
            self._admit(self._neighbours(point), _MOST_LISTED)

    def propose(self, count: int) -> list[Values]:
        """As many as are left, up to `count`."""
        known = list(self._seconds)
        points = self._scaled([*known, *self._open])
        logs = np.log([self._seconds[point] for point in known])
        good = logs[np.isfinite(logs)]
        # Very slow candidates tell little about the fast ones, and must not set the scale.
        logs = np.minimum(logs, np.quantile(good, 0.8) + 0.1) if len(good) else np.zeros(len(logs))
        heights = (logs - logs.mean()) / (logs.std() + 1e-9) if len(known) >= _FEWEST_FITTED else np.zeros(len(logs))

        mean, variance = np.zeros(len(points)), np.ones(len(points))
        factors: list[np.ndarray] = []
        picked: list[int] = []
        for step in range(len(known) + min(count, len(self._open))):
            if (index := step) >= len(known):
                bound = mean - _BOLDNESS * np.sqrt(np.maximum(variance, 0))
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
        """The next in the order of `tune=`."""
        return [self._candidate(point) for point in self._open[:count]]

    def _admit(self, points: Iterator[Point], most: int) -> None:
        fresh = (point for point in points if point not in self._seen and not self._seen.add(point))  # type: ignore[func-returns-value]
        self._open += itertools.islice((point for point in fresh if self._fits(self._candidate(point))), most)

    def _neighbours(self, point: Point) -> Iterator[Point]:
        for i, axis in enumerate(self._axes):
            nearby = range(max(point[i] - 8, 0), min(point[i] + 9, len(axis)))
            yield from ((*point[:i], rank, *point[i + 1 :]) for rank in nearby)

    def _point(self, candidate: Values) -> Point:
        return tuple(axis.index(candidate[name]) for name, axis in zip(self._names, self._axes, strict=True))

    def _candidate(self, point: Point) -> Values:
        return {name: axis[rank] for name, axis, rank in zip(self._names, self._axes, point, strict=True)}

    def _scaled(self, points: list[Point]) -> np.ndarray:
        """Between 0 and 1, and without the names that have one value."""
        spans = np.array([len(axis) - 1 for axis in self._axes])
        return np.array(points)[:, spans > 0] / spans[spans > 0]


def _covariance(points: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Half for what each name does alone, and half for what they do together."""
    apart = np.abs(points - point) * 2.5
    alike = (1 + apart) * np.exp(-apart)
    return (alike.mean(1) + alike.prod(1)) / 2
