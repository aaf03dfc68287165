"""The candidates of a `tune=`: every combination of its values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opweld.signature.reader import suggestion
from opweld.signature.tune import Tune

Values = dict[str, int]
"""One candidate."""


class Space(NamedTuple):
    axes: Tune

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.axes]

    @property
    def default(self) -> Values:
        return {name: values[0] for name, values in self.axes}

    @property
    def size(self) -> int:
        return math.prod(len(values) for _, values in self.axes)

    def candidates(self) -> Iterator[Values]:
        """The default is the first."""
        names = self.names
        return (dict(zip(names, each, strict=True)) for each in itertools.product(*(v for _, v in self.axes)))

    def holds(self, candidate: object) -> bool:
        """Whether something read from a file is one of the candidates."""
        if not isinstance(candidate, dict) or len(candidate) != len(self.axes):
            return False
        return all(isinstance(candidate.get(name), int) and candidate[name] in values for name, values in self.axes)

    def fixing(self, given: Mapping[str, int]) -> Space:
        """The subspace in which the given names have only the given values."""
        return Space(tuple((name, (given[name],) if name in given else values) for name, values in self.axes))

    def check(self, label: str, given: Mapping[str, object]) -> None:
        for name, value in given.items():
            if name not in self.names:
                listed = ", ".join(self.names)
                raise ValueError(f"{label} has no '{name}' in tune=, only {listed}{suggestion(name, self.names)}")
            if not isinstance(value, int) or value not in dict(self.axes)[name]:
                raise ValueError(f"{label} has {name} in {dict(self.axes)[name]}, got {value!r}")


def written(candidate: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in candidate.items())
