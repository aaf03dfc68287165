"""A declared op's builds and tuned candidates, for the CPU or for GPUs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

import torch

from opweld.errors import Error
from opweld.kernels import parameters
from opweld.kernels.builds import Choice, may_hold
from opweld.kernels.plan import Plan
from opweld.packaging.export.calls import Arguments
from opweld.packaging.export.contents import Build, Candidate, Encoded, Side
from opweld.packaging.export.functions import NO_GPUS, Describe, Function, Functions
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.tensors import bind
from opweld.pytorch.tuning import runner
from opweld.signature.dtypes import DTYPES
from opweld.signature.expression import Expression, Step
from opweld.toolchain.request import Request
from opweld.tuner import settings
from opweld.tuner.space import Values

_MAX_FALLBACKS = 256


class DeclaredSide:
    """Creating one starts its builds in the background."""

    def __init__(self, forward: Declared, examples: Sequence[Arguments], functions: Functions, on_gpu: bool) -> None:
        self._forward, self._signature, self._plan = forward, forward.signature, Plan(forward.signature)
        self.on_gpu = on_gpu
        self._is_cuda = on_gpu or forward.program.cpu is None
        self.functions: dict[tuple[int, ...], Function] = {}
        """By the values of `_key`."""
        self.lack = ""
        if on_gpu and (forward.program.cuda is None or not functions.architectures.names):
            self.lack = NO_GPUS if forward.program.cuda else "it has no CUDA source, only cpu="
            return
        self._compiled = forward.builds.template_values(self._is_cuda)
        self._key = [*self._signature.types, *self._compiled]
        self._candidates = list(self._tuned()) if self._signature.tune else []
        gpus = functions.architectures.names if on_gpu else None
        for request, choice in self._requests(examples):
            values = tuple(DTYPES[choice[n]].code if n in self._signature.types else int(choice[n]) for n in self._key)
            self.functions[values] = functions.add(request, self._describe(choice), gpus, owner=values)

    def stored(self) -> Side:
        if self.lack:
            return Side(self.lack)
        whole = [*self._signature.types, *self._forward.builds.values]
        candidates = [
            Candidate(model, sizes, [int(values[name]) for name in self._signature.tuned])
            for model, sizes, values in self._candidates
        ]
        builds = [Build(values, function.number) for values, function in self.functions.items()]
        has_grid = self._is_cuda and self._forward.builds.kernel is not None
        return Side("", has_grid, [whole.index(name) for name in self._key], builds, candidates)

    def _requests(self, examples: Sequence[Arguments]) -> Iterator[tuple[Request, Choice]]:
        """Every dtype, with the template values that are listed and those of each example."""
        builds, tuned = self._forward.builds, self._signature.tuned
        untuned = [name for name in self._compiled if name not in tuned]
        bound = (bind(self._signature, example).values for example in examples)
        cases = dict.fromkeys(tuple((name, int(values[name])) for name in untuned) for values in bound)
        candidates = dict.fromkeys(tuple((n, c[n]) for n in tuned if n in self._compiled) for *_, c in self._candidates)
        for case, candidate in itertools.product(((), *cases), candidates or [()]):
            try:
                yield from builds.choices("gpu" if self.on_gpu else "cpu", dict(case + candidate))
            except ValueError:
                if not cases:
                    unlisted = ", ".join(name for name in untuned if name not in builds.variants)
                    raise Error(
                        f"{self._signature.qualified_name} cannot be exported: {unlisted} is a template parameter with "
                        "no known value. List the values in its variants=, or give examples="
                    ) from None

    def _describe(self, choice: Choice) -> Describe:
        def describe(codes: Sequence[int], head: int) -> tuple[Sequence[str], bytes]:
            names, fields = self._forward.builds.names(self._is_cuda, head)
            described = parameters.described(codes, names, fields)
            flat = parameters.bound(self._signature.qualified_name, described, fields)
            parameters.check_bound(self._signature, choice, flat)
            return parameters.flat_names(described), self._plan.sources([name for name, _ in flat])

        return describe

    def _tuned(self) -> Iterator[tuple[str, list[Encoded], Values]]:
        """The stored choices, each with its GPU model and size conditions; then the default and its fallbacks."""
        tuner = self._forward.candidates.tuner
        stored = tuner.stored() if settings.uses_stored_choices() and tuner.pin is None else []
        here = runner.device_name(torch.device("cpu"), False)
        for kept in stored:
            if kept.subject.device != here if self.on_gpu else kept.subject.device == here:
                sizes = [Encoded(self._plan.expression(each)) for each in self._conditions(kept.subject.sizes)]
                yield from ((kept.subject.device if self.on_gpu else "", sizes, each) for each in kept.fastest)
        space = tuner.space.fixing(tuner.pin or {})
        usual = space.fixing({name: value for name, value in space.default.items() if name not in self._limited()})
        wrong = [candidate for kept in stored for candidate in kept.wrong if candidate != space.default]
        fitting = (
            each for each in usual.candidates() if may_hold(self._signature.requires, each) and each not in wrong
        )
        yield from (("", [], each) for each in list(itertools.islice(fitting, _MAX_FALLBACKS)) or [space.default])

    def _limited(self) -> set[str]:
        """The tuned names whose default may not suit a call."""
        launch, requires = self._forward.launch, self._signature.requires
        sizes = [*launch.grid[1:], *launch.block, launch.shared, launch.cluster] if self._is_cuda else []
        sizes += [launch.grid[0], launch.cluster] if self._is_cuda and launch.cluster.text != "1" else []
        names = {name for size in sizes for name in size.names}
        varies = any(
            step.operation == "sizeof" or (step.operation == "name" and step.operand not in self._signature.tuned)
            for size in sizes
            for step in size.steps
        )
        return (names if varies else set()) | set(requires.names if requires else ())

    def _conditions(self, size_class: str) -> Iterator[Expression]:
        """Parses the text of `Sizing.size_class` into conditions on a call."""
        for name, relation, value in re.findall(r"(\w+)(<?=)(-?\w+)", size_class):
            number = DTYPES[value].code if name in self._signature.types else int(value)
            rounding = (Step("number", 0), Step("next_pow2")) if relation == "<=" else ()
            yield Expression((Step("name", name), *rounding, Step("number", number), Step("==")), "")
