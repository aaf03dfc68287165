"""Runs one call many times, restoring its arguments and the random generators before each run and at the end."""

from __future__ import annotations

import contextlib
import functools
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import torch

from opweld import _native
from opweld.kernels import modes
from opweld.kernels.modes import Mode
from opweld.pytorch import devices
from opweld.pytorch.copies import expecting_copies
from opweld.pytorch.stopwatch import Stopwatch
from opweld.tuner.space import Values

Tensors = Mapping[str, torch.Tensor]

POISON = 123
"""Results are filled with this before a candidate runs, as reused memory may hold another's correct values."""

# Relative to a value and to its tensor's typical size: room for sums in another order, not for a missing term.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_TOLERANCES |= {torch.float8_e4m3fn: 0.125, torch.float8_e5m2: 0.25}
_CHUNK = 1 << 24


def device_name(device: torch.device, has_other_code: bool) -> str:
    """The device's name in stored choices. `has_other_code` says that the CPU normally runs other code than the CUDA
    source, so that emulating the CUDA source needs choices of its own.
    """
    if other := devices.elsewhere.get():
        return other.model if other.is_gpu else _processor()
    if device.type not in ("cpu", "cuda"):
        return device.type
    if device.type == "cuda" and modes.current() is not Mode.CHECKED:
        return torch.cuda.get_device_name(device)
    emulated = modes.architecture() or ("CUDA" if has_other_code and modes.current() is not Mode.NORMAL else "")
    return _processor() + (f" as {emulated}" if emulated else "")


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return platform.machine()


def why_not_timed(device: torch.device, tensors: Sequence[torch.Tensor]) -> str | None:
    """Why a call cannot be timed now."""
    if device.type not in ("cpu", "cuda"):
        return f"its tensors are on {device}"
    if modes.current() in (Mode.CHECKED, Mode.PROFILED):
        return "checked mode is on" if modes.current() is Mode.CHECKED else "it is being profiled"
    if device.type == "cuda" and _native.is_capturing(device.index):
        return "a CUDA graph is being captured"
    return "its tensors are empty" if tensors and not any(tensor.numel() for tensor in tensors) else None


class Runner:
    """The tuner's `Runs`. A subclass says how a candidate is built and run."""

    def __init__(self, device: torch.device, written: Tensors, generators: Sequence[torch.Generator]) -> None:
        self._device = device
        self._written = {name: _without_repeats(tensor) for name, tensor in written.items()}
        on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
        self._generators = [*generators, *on_gpu, torch.default_generator]
        self._before: Tensors = {}
        self._start: Tensors = {}
        """The contents of the written tensors at the start of a run whose results are compared."""
        self._expected: Tensors | None = None

    def build(self, candidate: Values) -> None:
        raise NotImplementedError

    def prepared(self, candidate: Values, is_compared: bool) -> Callable[[], Tensors]:
        """A function that runs the candidate, and returns its results by name."""
        raise NotImplementedError

    @contextlib.contextmanager
    def running(self) -> Iterator[Runner]:
        with torch.no_grad(), expecting_copies():
            self._before = {name: tensor.clone() for name, tensor in self._written.items()}
            self._states = [generator.get_state() for generator in self._generators]
            self._stopwatch = Stopwatch(self._device)
            try:
                yield self
            finally:
                self._reset(self._before)
                self._before, self._start, self._expected = {}, {}, None
                del self._stopwatch

    def difference(self, candidate: Values) -> str | None:
        run = self.prepared(candidate, is_compared=True)
        if self._expected is None:
            self._start = self._before
            self._expected = {name: tensor.clone() for name, tensor in self._outcome(run).items()}
            self._scramble_unchanged(run)
            return None
        return _difference(self._outcome(run), self._expected)

    def times(self, candidates: Sequence[Values], rounds: int) -> list[list[float]]:
        runs = [self.prepared(candidate, is_compared=False) for candidate in candidates]
        readings: list[list[Callable[[], float]]] = [[] for _ in runs]
        for _ in range(rounds):
            for run, own in zip(runs, readings, strict=True):
                self._reset(self._before)
                stop = self._stopwatch.start()
                run()
                own.append(stop())
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
        return [[read() for read in own] for own in readings]

    def _outcome(self, run: Callable[[], Tensors]) -> Tensors:
        self._reset(self._start)
        # A host side allocates its own results, and will probably get the memory that was freed last.
        poisoned = [
            torch.full_like(x, POISON) for name, x in (self._expected or {}).items() if name not in self._written
        ]
        del poisoned
        return {**run(), **self._written}

    def _scramble_unchanged(self, run: Callable[[], Tensors]) -> None:
        """An output that already holds the right values would hide a candidate that fails to write it. So compared runs
        start with it filled with its own first element, unless that changes the results, which means that it is an
        input. Its own element is used because it is valid even if the tensor holds indices.
        """
        assert self._expected is not None
        for name, before in self._before.items():
            if before.numel() and not _difference({name: before}, {name: self._expected[name]}):
                trusted = self._start
                self._start = {**trusted, name: before[(0,) * before.dim()].expand_as(before)}
                if self._changes_outcome(run):
                    self._start = trusted

    def _changes_outcome(self, run: Callable[[], Tensors]) -> bool:
        assert self._expected is not None
        try:
            return bool(_difference(self._outcome(run), self._expected))
        except Exception:
            return True

    def _reset(self, values: Tensors) -> None:
        with torch.inference_mode():  # in which any tensor may be written
            for name, tensor in self._written.items():
                tensor.copy_(values[name])
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)


def _without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, with a version counter of its own, and each element of an expanded tensor once."""
    sizes = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.data.as_strided(sizes, tensor.stride())


def _difference(got: Tensors, expected: Tensors) -> str | None:
    for name, wanted in expected.items():
        if got[name].shape != wanted.shape:
            return f"'{name}' has the shape {list(got[name].shape)}, not {list(wanted.shape)}"
        if wanted.itemsize > 1 and torch.equal(got[name], wanted):
            continue
        flat = (torch.view_as_real(x) if x.is_complex() else x for x in (got[name], wanted))
        pairs = list(zip(*(x.reshape(-1).split(_CHUNK) for x in flat), strict=True))
        if wanted.numel() and (count := int(sum(_differing(*pair).sum() for pair in pairs))):
            a, b, where = next((a, b, wrong.nonzero()[0, 0]) for a, b in pairs if (wrong := _differing(a, b)).any())
            example = f"such as {a[where].item()} in place of {b[where].item()}"
            return f"{count} of {wanted.numel()} elements of '{name}' differ, {example}"
    return None


def _differing(got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    if (tolerance := _TOLERANCES.get(got.dtype)) is None:
        return got != expected
    a, b = (x if x.dtype == torch.float64 else x.float() for x in (got, expected))
    sizes = b.abs().nan_to_num(0, posinf=0)
    # The largest value is left out: it may be a mask such as -1e30, which would hide every difference.
    typical = sizes.where((sizes > 0) & (sizes < sizes.max()), torch.nan).nanmean().nan_to_num(0, posinf=0)
    is_near = (a - b).abs() <= tolerance * (sizes + typical)
    return ~((is_near & b.isfinite()) | (a == b) | (a.isnan() & b.isnan()))
