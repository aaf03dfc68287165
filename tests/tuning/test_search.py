"""The search, on made-up times."""

import math
import random
import statistics

import pytest

from opweld.tuner.search import Search
from opweld.tuner.space import Space


def landscape(names, seed):
    """A bowl with names that interact, a cliff such as spills make, and a little roughness."""
    draw = random.Random(seed)
    centre, weight = ({name: draw.uniform(*span) for name in names} for span in ((0, 5), (0.03, 0.3)))
    first, second, *_ = draw.sample(names, 3)

    def seconds(values):
        rank = {name: math.log2(value) for name, value in values.items()}
        bowl = sum(weight[name] * abs(rank[name] - centre[name]) ** 1.5 for name in names)
        ridge = 0.1 * abs(rank[first] - rank[second] - centre[first] + centre[second])
        rough = random.Random(str((seed, values))).uniform(0, 0.03)
        return math.exp(bowl + ridge + rough) * (4 if rank[first] + rank[second] > 8 else 1)

    return seconds


def searched(space, seconds, trials, batch, fits=lambda values: True):
    search, times, tried = Search(space, fits), [], [space.default]
    while tried:
        for candidate in tried:
            times.append(seconds(candidate))
            search.note(candidate, times[-1])
        tried = search.propose(min(batch, trials - len(times)))
    return times


@pytest.mark.parametrize(("names", "trials", "batch"), [("ABCD", 32, 2), ("ABCDEFG", 64, 8)])
def test_it_beats_random_sampling(names, trials, batch):
    space = Space(tuple((name, (1, 2, 4, 8, 16, 32)) for name in names))
    gains = []
    for seed in range(5):
        seconds, draw = landscape(list(names), seed), random.Random(seed)
        sampled = [
            min(seconds({name: draw.choice(values) for name, values in space.axes}) for _ in range(trials))
            for _ in range(5)
        ]
        gains.append(statistics.median(sampled) / min(searched(space, seconds, trials, batch)))
    assert min(gains) > 1 and statistics.median(gains) > 1.1


def test_it_tries_each_candidate_that_fits_once_though_most_fail():
    space, tried = Space((("A", (3, 1, 2, 4)), ("B", (0,)), ("C", tuple(range(5))))), []
    searched(space, lambda v: tried.append(v) or (1.0 if v["A"] == 3 else None), 99, 3, lambda v: v["C"] != 2)
    assert sorted(tried, key=str) == sorted((v for v in space.candidates() if v["C"] != 2), key=str)
