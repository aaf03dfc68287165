"""Tunes the kernels of a module that has `tune=`."""

from __future__ import annotations

import contextlib
import ctypes
import math
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from opweld import _native
from opweld.errors import Error
from opweld.kernels import modes
from opweld.kernels.builds import Instance, ModuleBuilds
from opweld.kernels.loaded import PLAIN_LAUNCH
from opweld.kernels.targets import CPU
from opweld.pytorch import arrays, devices, private, spreading, tracing
from opweld.pytorch.forward.interface import skip_replay
from opweld.pytorch.ragged.array import Ragged
from opweld.pytorch.tensor_map import TensorMap
from opweld.pytorch.tuning import definitions, runner
from opweld.pytorch.tuning.runner import Runner, Tensors
from opweld.signature.dtypes import DTYPES, dtype_name
from opweld.signature.expression import Expression, read_expression
from opweld.signature.names import check_names
from opweld.signature.reader import Reader
from opweld.signature.sizing import rounded
from opweld.tuner import settings
from opweld.tuner.case import Geometry
from opweld.tuner.report import TuningReport
from opweld.tuner.space import Space, Values
from opweld.tuner.tuner import Tuner

if TYPE_CHECKING:
    from opweld.pytorch.module import Entry, Module

_MOST_KEPT = 1024
_SIZES = {f"sizeof({name})": dtype.size for name, dtype in DTYPES.items()}


class TunedEntry:
    """A module's function whose tuned template arguments and launch sizes have not been chosen yet."""

    __iter__ = None  # or Python would iterate for ever through __getitem__

    def __init__(self, module: Module, instance: Instance, options: tuple[bool, int] = PLAIN_LAUNCH) -> None:
        self._module = module
        self._instance = instance
        self._options = options
        self._launches: dict[Any, TunedLaunch] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TunedEntry, (self._module, self._instance, self._options)

    def configure(self, *, cooperative: bool = False, cluster: int = 1) -> TunedEntry:
        return TunedEntry(self._module, self._instance, (bool(cooperative), cluster))

    def __getitem__(self, geometry: Any) -> TunedLaunch:
        if not isinstance(geometry, tuple) or not 2 <= len(geometry) <= 3:
            name = self._instance.name
            raise TypeError(f"a launch is {name}[grid, block](...) or [grid, block, shared](...); got {geometry!r}")
        return self._launch(tuple(tuple(size) if isinstance(size, list) else size for size in geometry))

    def __call__(self, *arguments: Any) -> None:
        self._launch(None)(*arguments)

    def tune(self, *arguments: Any, trials: int | None = None, seconds: float | None = None) -> TuningReport:
        """Tunes a host function. To tune a kernel, use `kernel[grid, block].tune(...)`."""
        return self._launch(None).tune(*arguments, trials=trials, seconds=seconds)

    def __repr__(self) -> str:
        return f"<opweld kernel {', '.join([self._instance.name, *self._instance.template])}, tuned>"

    def _launch(self, geometry: tuple[Any, ...] | None) -> TunedLaunch:
        if (launch := self._launches.get(geometry)) is None:
            if len(self._launches) == _MOST_KEPT:
                self._launches.clear()
            launch = self._launches[geometry] = TunedLaunch(self, geometry)
        return launch


def tuner_of(builds: ModuleBuilds, instance: Instance, names: Sequence[str]) -> Tuner:
    """The tuner for the launches of an instance that use exactly these tuned names."""
    key = instance, tuple(names)
    if key not in builds.tuners:
        source = builds.program.cuda or builds.program.cpu
        assert source
        space = Space(tuple((name, values) for name, values in builds.tune if name in names))
        label = instance.name + (f"<{', '.join(instance.template)}>" if instance.template else "")
        definition = lambda: [builds.requires, definitions.of_program(builds.program)]  # noqa: E731
        builds.tuners.setdefault(key, Tuner(label, space, source.file, definition, builds.autotune))
    return builds.tuners[key]


class TunedLaunch:
    def __init__(self, entry: TunedEntry, geometry: tuple[Any, ...] | None) -> None:
        self.entry = entry
        builds, self.name = entry._module._builds, entry._instance.name
        self.parameters = builds.parameter_names(self.name)
        tuned = [name for name, _ in builds.tune]
        known = [*tuned, *self.parameters, *(f"{name}_numel" for name in self.parameters)]
        self.sizes = None
        if geometry is not None:
            listed = (size if isinstance(size, tuple) else (size,) for size in (*geometry, 0)[:3])
            self.sizes = [[self._read(size, known) for size in sizes] for sizes in listed]
        named = {name for sizes in self.sizes or () for size in sizes for name in size.names}
        names = [name for name in tuned if name in named or name in builds.tuned_parameters(self.name)]
        # A module's requires= applies only to the functions that have every name in it.
        self.requires = builds.requirement
        if self.requires and not set(self.requires.names) <= {*names, *known[len(tuned) :]}:
            self.requires = None
        named.update(self.requires.names if self.requires else ())
        self._counted = {i for i, name in enumerate(self.parameters) if name in named}
        self.tuner = tuner_of(builds, entry._instance, names)
        self._kept: dict[Any, Callable[..., None]] = {}

    def _read(self, size: object, known: Sequence[str]) -> Expression:
        if not isinstance(size, str | numbers.Integral):
            raise TypeError(f"{self.name}: a launch's size is an int or an expression in a string, got {size!r}")
        reader = Reader(str(size), f"the launch of {self.name}")
        expression = read_expression(reader)
        reader.expect("", "an operator or the end (several sizes go in a tuple)")
        check_names(reader, expression, known, ())
        return expression

    @private.never_compiled
    def __call__(self, *arguments: Any) -> None:
        key: list[Any] = [settings.generation, modes.key(), torch.are_deterministic_algorithms_enabled()]
        for i, value in enumerate(arguments):
            if isinstance(value, torch.Tensor):
                key += value.shape, value.dtype, value.device
            elif i in self._counted or not isinstance(value, int | float):
                key.append(value if isinstance(value, numbers.Real) else repr(_shapes(self.name, i, value)))
        if (launch := self._kept.get(alike := tuple(key))) is None:
            case = _LaunchCase(self, arguments)
            values, lasts = self.tuner.choose(case) if self.tuner.space.axes else ({}, True)
            if not lasts and _native.recording() is not None and not runner.why_not_timed(case.where, case.tensors):
                skip_replay()  # so that it is tuned on real values; the next call is recorded
            if self.requires and not self.requires.evaluate(case.values | values):
                raise ValueError(f"{self.name} requires {self.requires.text}, which no candidate meets")
            launch = case.launch(values)
            if lasts:
                self._kept = self._kept if len(self._kept) < _MOST_KEPT else {}
                self._kept[alike] = launch
        launch(*arguments)

    def tune(self, *arguments: Any, trials: int | None = None, seconds: float | None = None) -> TuningReport:
        """Tunes now and prints the report, which it returns. The arguments are left as they were."""
        if not self.tuner.space.axes:
            raise Error(f"neither the template of {self.name} nor this launch has a name of the module's tune=")
        return self.tuner.tune(_LaunchCase(self, arguments), settings.budget(trials, seconds))

    def pinned(self, **values: int) -> contextlib.AbstractContextManager[None]:
        """Within this block the kernel's launches use these values, and the defaults for the other names."""
        return self.tuner.pinned(values)


def _tensors(name: str, index: int, value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Ragged | TensorMap):
        yield value.values if isinstance(value, Ragged) else value.tensor
    elif isinstance(value, list | tuple | dict) and depth < spreading.MAX_NESTING:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(name, index, item, depth + 1)
    elif hasattr(value, "__dlpack__") and (converted := arrays.convert(name, index, value)):
        yield from _tensors(name, index, converted[0])


def _shapes(name: str, index: int, value: Any) -> list[Any]:
    return [(x.shape, x.dtype, x.device) for x in _tensors(name, index, value)]


class _LaunchCase:
    unused: Collection[str] = ()

    def __init__(self, launch: TunedLaunch, arguments: Sequence[Any]) -> None:
        tracing.refuse_if_traced(launch.name)
        if len(arguments) != len(launch.parameters):
            raise TypeError(f"{launch.name}: expected {len(launch.parameters)} arguments, got {len(arguments)}")
        self._launch, self.arguments = launch, arguments
        self.held = [list(_tensors(launch.name, i, value)) for i, value in enumerate(arguments)]
        self.tensors = [x for held in self.held for x in held]
        self.values: dict[str, Any] = dict(_SIZES)
        parts = []
        for name, value, held in zip(launch.parameters, arguments, self.held, strict=True):
            self.values[name] = value if isinstance(value, numbers.Real) else None
            self.values.setdefault(f"{name}_numel", sum(x.numel() for x in held))
            shape = held[0].shape if len(held) == 1 else (self.values[f"{name}_numel"],)
            parts += [f"{name}: {dtype_name(held[0].dtype)}<={[rounded(size) for size in shape]}"] if held else []

        index = spreading.device_among(self.tensors)
        index = self.entry(launch.tuner.space.default).default_device() if index is None else index
        self.where = torch.device("cpu" if index == CPU else f"cuda:{index}")
        if launch.sizes and None not in (grid := self._geometry(launch.tuner.space.default).grid):
            parts.append(f"blocks<={rounded(math.prod(int(size or 0) for size in grid))}")
        program = launch.entry._module._builds.program
        self.device = runner.device_name(self.where, not launch.sizes and bool(program.cuda and program.cpu))
        self.size_class = ", ".join(parts)
        self.is_deterministic = torch.are_deterministic_algorithms_enabled()
        with private.without_function_modes():
            self._most_shared = devices.device_info(torch.empty(0, device=self.where)).max_shared

    @property
    def why_not_timed(self) -> str | None:
        if _native.recording() is not None:
            return "a host side is being recorded"
        structs = (
            value for value in self.arguments if isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array)
        )
        if any(spreading.has_pointers(type(value)) for value in structs):
            return "memory behind the pointers of a ctypes struct cannot be restored between runs"
        return runner.why_not_timed(self.where, self.tensors)

    def _geometry(self, candidate: Values) -> Geometry:
        assert self._launch.sizes
        values = self.values | candidate
        grid, block, shared = ([size.evaluate(values) for size in sizes] for sizes in self._launch.sizes)
        return Geometry(grid, block, shared[0], self._launch.entry._options[1])

    def why_skipped(self, candidate: Values) -> str | None:
        if (requires := self._launch.requires) and not requires.evaluate(self.values | candidate):
            return f"it requires {requires.text}"
        return self._geometry(candidate).why_skipped(self._most_shared) if self._launch.sizes else None

    def _instance(self, candidate: Values) -> Entry:
        entry = self._launch.entry
        return entry._module._plain(entry._module._builds.completed(entry._instance, candidate))

    def entry(self, candidate: Values) -> Any:
        """The candidate's `Launchable`."""
        plain = self._instance(candidate)
        return plain._kernels if self._launch.sizes else plain._host_functions

    def launch(self, candidate: Values) -> Callable[..., None]:
        cooperative, cluster = self._launch.entry._options
        plain = self._instance(candidate).configure(cooperative=cooperative, cluster=cluster)
        if not self._launch.sizes:
            return plain
        grid, block, shared, _ = self._geometry(candidate)
        if None in (*grid, *block, shared):
            raise ValueError(
                f"{self._launch.name}: a size of its launch divides by zero, or uses a value that is not an int"
            )
        geometry = tuple(grid), tuple(block), shared
        return lambda *arguments: plain[geometry](*arguments)

    @contextlib.contextmanager
    def runs(self) -> Iterator[Runner]:
        index, tuner = CPU if self.where.index is None else self.where.index, self._launch.tuner
        parameters = self.entry(tuner.first_fitting(self, tuner.space)).parameters(index, modes.key())
        written = {
            name + (f"[{k}]" if len(held) > 1 else ""): tensor
            for name, parameter, held in zip(self._launch.parameters, parameters, self.held, strict=True)
            if parameter.can_write or parameter.kind == "tensor_map" or any(f.can_write for f in parameter.fields)
            for k, tensor in enumerate(held)
        }
        with _LaunchRunner(self, index, written).running() as runs:
            yield runs
        settings.forget_choices()  # a host side that had to run in Python can be recorded now


class _LaunchRunner(Runner):
    def __init__(self, case: _LaunchCase, device: int, written: Mapping[str, torch.Tensor]) -> None:
        values = [item for value in case.arguments for item in (value.values() if isinstance(value, dict) else [value])]
        super().__init__(case.where, written, [value for value in values if isinstance(value, torch.Generator)])
        self._case, self._index = case, device

    def build(self, candidate: Values) -> None:
        self._case.entry(candidate).on(self._index, modes.key())

    def prepared(self, candidate: Values, is_compared: bool) -> Callable[[], Tensors]:
        launch = self._case.launch(candidate)
        return lambda: launch(*self._case.arguments) or {}
