"""Tunes an op, declared or with a host side. A candidate runs as a second op that takes its values as arguments."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from opweld.kernels.user_warning import warn
from opweld.pytorch import call, devices, private
from opweld.pytorch.tensors import bind, given_tensors, map_tensors, unpack
from opweld.pytorch.tuning import runner
from opweld.pytorch.tuning.runner import Runner, Tensors
from opweld.signature.binding import Binding
from opweld.signature.launch import Launch
from opweld.signature.model import MULTIPROCESSORS, Signature
from opweld.signature.sizing import Sizing
from opweld.tuner.case import Geometry
from opweld.tuner.space import Values
from opweld.tuner.tuner import Tuner


class Candidates(Protocol):
    """How one kind of op builds and runs its candidates."""

    signature: Signature
    sizing: Sizing
    tuner: Tuner

    def on(self, device: torch.device) -> Placement: ...

    def build_candidate(self, binding: Binding, arguments: Sequence[Any], candidate: Values) -> None: ...

    def trial(self, is_compared: bool) -> Callable[..., Any]:
        """A function that takes the op's arguments and then the tuned values, and runs that candidate."""


class Placement(NamedTuple):
    """What an op runs on one device."""

    launch: Launch | None
    """None for host code."""
    unused: Collection[str]
    """The tuned names that make no difference there."""
    has_other_code: bool
    """As for `runner.device_name`."""


@private.never_compiled
def choose(forward: Candidates, arguments: Sequence[Any]) -> tuple[tuple[int, ...], bool]:
    """The tuned values for a call, and whether they hold for all calls like it."""
    case = OpCase(forward, arguments)
    try:
        values, lasts = forward.tuner.choose(case)
    except torch.OutOfMemoryError:
        warn(f"there is not enough memory to tune {forward.tuner.name}, so it runs with its defaults")
        values, lasts = forward.tuner.first_fitting(case, forward.tuner.space), True
    case.bound(values).check_requirement()
    return tuple(int(values[name]) for name in forward.signature.tuned), lasts


def case_of(forward: Candidates, args: Sequence[Any], kwargs: dict[str, Any]) -> OpCase:
    """The case for arguments as the user passes them."""
    return OpCase(forward, call.flat_arguments(forward.signature, *args, **kwargs))


class OpCase:
    def __init__(self, forward: Candidates, arguments: Sequence[Any]) -> None:
        self.forward = forward
        self.arguments = arguments
        self.binding = bind(forward.signature, arguments)
        self.where = torch.device(self.binding.device)
        self._info = devices.device_info(torch.empty(0, device=self.where))
        self.binding.values.setdefault(MULTIPROCESSORS, self._info.multiprocessors)
        self._launch, self.unused, has_other_code = forward.on(self.where)
        self.device = runner.device_name(self.where, has_other_code)
        self.size_class = forward.sizing.size_class(self.binding.dtypes, self.binding.values)
        self.is_deterministic = torch.are_deterministic_algorithms_enabled()

    @property
    def why_not_timed(self) -> str | None:
        signature = self.forward.signature
        tensors = [] if signature.takes_device else [x for _, _, x in given_tensors(signature, self.arguments)]
        return runner.why_not_timed(self.where, tensors)

    def bound(self, candidate: Values) -> Binding:
        binding = copy.copy(self.binding)
        binding.values = binding.values | {name: int(value) for name, value in candidate.items()}
        return binding

    def why_skipped(self, candidate: Values) -> str | None:
        signature, binding = self.forward.signature, self.bound(candidate)
        values, launch = binding.values, self._launch
        if signature.requires and not signature.requires.evaluate(values):
            return f"it requires {signature.requires.text}"
        try:
            for tensor in (*signature.results, *signature.scratch) if launch else ():
                values[f"{tensor.name}_numel"] = math.prod(binding.shape(tensor))
        except ValueError as error:
            return str(error)
        if launch is None:
            return None
        grid, block = ([size.evaluate(values) for size in sizes] for sizes in (launch.grid, launch.block))
        geometry = Geometry(grid, block, launch.shared.evaluate(values), launch.cluster.evaluate(values))
        return geometry.why_skipped(self._info.max_shared)

    def runs(self) -> contextlib.AbstractContextManager[Runner]:
        self.bound(self.forward.tuner.first_fitting(self, self.forward.tuner.space)).check_requirement()
        return _OpRunner(self).running()


class _OpRunner(Runner):
    def __init__(self, case: OpCase) -> None:
        self._case = case
        signature = case.forward.signature
        with private.without_function_modes():
            plain = map_tensors(signature, case.arguments, lambda _, x: x.as_subclass(torch.Tensor).data)
        generator = torch.Generator(case.where)
        self._arguments = [
            generator if item.kind == "generator" else _as_dtype(value) if item.kind == "dtype" else value
            for item, value in zip(signature.arguments, plain, strict=True)
        ]
        written = {name: x for item, name, x in given_tensors(signature, plain) if item.in_place}
        super().__init__(case.where, written, [generator])

    def build(self, candidate: Values) -> None:
        self._case.forward.build_candidate(self._case.bound(candidate), self._arguments, candidate)

    def prepared(self, candidate: Values, is_compared: bool) -> Callable[[], Tensors]:
        signature, trial = self._case.forward.signature, self._case.forward.trial(is_compared)
        arguments = [*self._arguments, *(int(candidate[name]) for name in signature.tuned)]
        names = [result.name for result in signature.results]
        return lambda: dict(zip(names, unpack(trial(*arguments)), strict=True))


def _as_dtype(value: torch.dtype | str) -> torch.dtype:
    return getattr(torch, value) if isinstance(value, str) else value
