"""Derives the triangles of marching cubes for each of the 256 sets of inside corners.

Corner c of a cell lies at (x, y, z) = its bits 0, 1 and 2, and a case has a bit for each corner that is inside.

1. On each side of the cell, a segment cuts off each run of inside corners. That depends on the side alone, so the two
   cells that share it agree, and the surface is closed.
2. The segments join into loops.
3. Each loop is cut into triangles by diagonals that pass through the cell's interior. One in a side could be the next
   cell's too, and four triangles would then meet at it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

ROW = 8  # numbers in a row of the table


class Edge(NamedTuple):
    low: int
    high: int

    @property
    def axis(self) -> int:
        return (self.low ^ self.high) // 2


Triangle = tuple[Edge, Edge, Edge]


def table() -> list[list[int]]:
    """For each case, up to five triangles and, last, their number. See `Case` in cubes.h."""
    rows = []
    for case in range(256):
        codes = [sum((e.low | e.axis << 3) << 5 * i for i, e in enumerate(edges)) for edges in triangles(case)]
        rows.append([*codes, *[0] * (ROW - 1 - len(codes)), len(codes)])
    return rows


def triangles(case: int) -> list[Triangle]:
    """Each runs anticlockwise, seen from the outside."""
    return [triangle for loop in _loops(case) for triangle in _filled(loop, case)[1]]


@functools.cache
def _sides() -> list[list[int]]:
    """The corners of each, anticlockwise as seen from outside the cell."""
    sides = []
    for axis in range(3):
        u, v = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        sides += [[0, v, u + v, u], [(1 << axis) + corner for corner in (0, u, u + v, v)]]
    return sides


def _loops(case: int) -> Iterator[list[Edge]]:
    following = {}
    for side in _sides():
        steps = zip(side, side[1:] + side[:1], strict=True)
        crossed = [(Edge(min(a, b), max(a, b)), case >> b & 1) for a, b in steps if (case >> a ^ case >> b) & 1]
        for i, (edge, leads_in) in enumerate(crossed):
            if leads_in:
                following[edge] = crossed[(i + 1) % len(crossed)][0]
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        yield loop


def _filled(chain: list[Edge], case: int) -> tuple[float, list[Triangle]]:
    """The triangles between a chain and the line that joins its ends, and the sum of their diagonals' errors."""
    if len(chain) == 2:
        return 0, []
    ways = []
    for apex in range(1, len(chain) - 1):
        error, found = 0.0, [(chain[0], chain[apex], chain[-1])]
        for part in (chain[: apex + 1], chain[apex:]):
            if len(part) > 2:
                within, more = _filled(part, case)
                error, found = error + within + _error(part[0], part[-1], case), found + more
        ways.append((error, found))
    return min(ways)


def _error(a: Edge, b: Edge, case: int) -> float:
    """How far a diagonal's middle is from the surface: the size there of a trilinear field with corners of ±1."""
    weights = _weights(a, b)
    if 0 in weights:  # it lies in a side
        return math.inf
    return abs(sum(weight if case >> corner & 1 else -weight for corner, weight in enumerate(weights)))


@functools.cache
def _weights(a: Edge, b: Edge) -> list[float]:
    middle = [sum(corner >> axis & 1 for corner in (*a, *b)) / 4 for axis in range(3)]
    return [math.prod(t if corner >> axis & 1 else 1 - t for axis, t in enumerate(middle)) for corner in range(8)]
