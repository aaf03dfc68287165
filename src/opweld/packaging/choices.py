"""Puts tuned choices into a wheel, and says which candidates it needs code for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

from opweld.kernels.builds import Instance, ModuleBuilds, may_hold
from opweld.pytorch.tuning.launches import tuner_of
from opweld.signature.expression import Expression
from opweld.tuner import store
from opweld.tuner.space import Values
from opweld.tuner.tuner import Tuner


def shipped(tuner: Tuner, requires: Expression | None, root: Path) -> list[Values]:
    """Saves the cached choices in the wheel. Returns the candidates that a call may use: those choices, the
    default, and the fallbacks for calls where the default breaks `requires`.
    """
    stored = tuner.stored()
    if stored and tuner.file and tuner.file.resolve().is_relative_to(root):
        store.save(tuner.file, stored)
    open_names = requires.names if requires else []
    usual = tuner.space.fixing({name: value for name, value in tuner.space.default.items() if name not in open_names})
    fitting = [candidate for candidate in usual.candidates() if may_hold(requires, candidate)]
    return [*fitting, *(candidate for kept in stored for candidate in kept.fastest)]


def shipped_instances(builds: ModuleBuilds, instance: Instance, root: Path) -> Iterator[Instance]:
    """Completes an instance whose tuned template arguments were left out.

    A launch may also use any subset of the other tuned names in its sizes, and each subset has its own choices.
    """
    compiled = builds.tuned_parameters(instance.name)
    if len(instance.template) < builds.untuned_needed(instance.name):
        return
    others = [name for name, _ in builds.tune if name not in compiled]
    for extra in (each for count in range(len(others) + 1) for each in itertools.combinations(others, count)):
        tuner = tuner_of(builds, instance, [name for name, _ in builds.tune if name in (*compiled, *extra)])
        yield from (builds.completed(instance, each) for each in shipped(tuner, builds.requirement, root))
