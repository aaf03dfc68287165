"""How the candidates of a declared op and of a Python host side are built and run."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opweld.kernels import modes
from opweld.kernels.targets import CPU
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.forward.python import HostSide
from opweld.pytorch.tuning import definitions
from opweld.pytorch.tuning.ops import Placement
from opweld.pytorch.tuning.runner import POISON
from opweld.signature.binding import Binding
from opweld.signature.tune import for_trials
from opweld.tuner.space import Space, Values
from opweld.tuner.tuner import Tuner


def _index(device: torch.device) -> int:
    return device.index if device.type == "cuda" else CPU


class DeclaredCandidates:
    def __init__(self, forward: Declared) -> None:
        assert forward.sizing
        self._forward = forward
        self.signature, self.sizing = forward.signature, forward.sizing
        source = forward.program.cuda or forward.program.cpu
        assert source
        definition = functools.partial(definitions.of_declared, forward)
        name, space = self.signature.qualified_name, Space(self.signature.tune)
        self.tuner = Tuner(name, space, source.file, definition, forward.autotune)
        self._trials: dict[bool, Callable[..., Any]] = {}

    def on(self, device: torch.device) -> Placement:
        forward = self._forward
        is_cuda = forward.program.uses_cuda(self.tuner.name, _index(device), modes.key())
        launch = forward.launch if is_cuda and forward.builds.kernel else None
        unused = set(self.signature.tuned) - forward.names_used(is_cuda)
        return Placement(launch, unused, bool(forward.program.cpu and forward.program.cuda))

    def build_candidate(self, binding: Binding, arguments: Sequence[Any], candidate: Values) -> None:
        choice = binding.dtypes | {name: int(binding.values[name]) for name in self._forward.builds.values}
        self._forward.load(_index(torch.device(binding.device)), modes.key(), choice)

    def trial(self, is_compared: bool) -> Callable[..., Any]:
        if is_compared not in self._trials:
            signature = for_trials(self.signature, POISON if is_compared else None)
            self._trials[is_compared] = self._forward.with_signature(signature).unregistered()
        return self._trials[is_compared]


class HostSideCandidates:
    def __init__(self, forward: HostSide) -> None:
        assert forward.sizing
        self._forward = forward
        self.signature, self.sizing = forward.signature, forward.sizing
        code = getattr(inspect.unwrap(forward.function), "__code__", None)
        definition = functools.partial(definitions.of_host_side, forward)
        name, space = self.signature.qualified_name, Space(self.signature.tune)
        self.tuner = Tuner(name, space, code.co_filename if code else "", definition, forward.autotune)

    @functools.cached_property
    def _trial(self) -> HostSide:
        return HostSide(for_trials(self.signature), self._forward.function, self._forward.replay)

    def on(self, device: torch.device) -> Placement:
        return Placement(None, (), has_other_code=True)

    def build_candidate(self, binding: Binding, arguments: Sequence[Any], candidate: Values) -> None:
        """Recording a replayed host side builds its kernels without running them. Others build as they run."""
        if self._forward.replay:
            given = [*arguments, *(int(candidate[name]) for name in self.signature.tuned)]
            self._trial.rehearse(given, binding)

    def trial(self, is_compared: bool) -> Callable[..., Any]:
        return self._trial.call
