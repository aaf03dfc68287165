"""`ow.Module`: kernels launched by hand, with positional arguments."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from opweld import _native
from opweld.kernels import modes
from opweld.kernels.build import Build
from opweld.kernels.builds import Instance, ModuleBuilds
from opweld.kernels.loaded import PLAIN_LAUNCH
from opweld.kernels.parameters import Parameter
from opweld.kernels.program import Program, Text
from opweld.kernels.targets import CPU
from opweld.pytorch import arrays, devices, private, tracing
from opweld.pytorch.autograd import launch_guard
from opweld.pytorch.spreading import Spreader, device_among
from opweld.signature.dtypes import DTYPES, dtype_name
from opweld.signature.reader import suggestion
from opweld.signature.tune import read_tune

_native.prepare_launches(arrays.convert, tracing.refuse_if_traced)


@dataclass(frozen=True)
class cxx:
    """C++ text as a template argument of a module's function: `module["k", ow.cxx("Traits<64>")]`."""

    __module__ = "opweld"
    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"cxx takes C++ text, got {type(self.text).__name__}")
        if not self.text.strip() or re.search(r"[;#\n\r\0\\]|//|/\*", self.text):
            raise ValueError(f"cxx takes one template argument, on one line and with no comment; got {self.text!r}")


class Module:
    """The functions of a CUDA `source` and of plain C++ in `cpu`, each built at its first use.

    `module.name[grid, block](...)` or `[grid, block, shared]` launches a kernel, on the device of its tensors
    and torch's current stream. `module.name(...)` calls a function of `cpu`, or a host function of `source`,
    which may use `<<<>>>`. `module["name", x.dtype, 64]` is an instance of a template. Nothing is copied, and
    autograd sees nothing. `variants` lists the instances that a wheel holds, by the names of template parameters:
    `{"T": (torch.float32, torch.float16), "BLOCK": (64, 128)}`.

    The names in `tune` are chosen by measurement, as an op's are. They fill the template parameters of the same
    names, and a launch's sizes may be expressions over them and the kernel's parameters:
    `module.name["cdiv(n, BLOCK)", "BLOCK"](x, n)`. `requires` rules out candidates.
    """

    __module__ = "opweld"

    def __init__(
        self,
        source: Text | None = None,
        *,
        cpu: Text | None = None,
        variants: Mapping[str, Sequence[object]] | None = None,
        tune: Mapping[str, Sequence[int]] | None = None,
        requires: str | None = None,
        autotune: bool = True,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[Text] = (),
        flags: Iterable[str] = (),
        cpu_flags: Iterable[str] = (),
    ) -> None:
        if source is None and cpu is None:
            raise TypeError("a Module needs CUDA source, cpu=, or both")
        program = Program.of(source, cpu, defines, include_dirs, flags, cpu_flags)
        if requires is not None and not tune:
            raise TypeError("a module's requires= rules out candidates, so it needs tune=")
        tuned = read_tune("a module", tune, dict(program.options.defines))
        self.__setstate__((program, tuned, requires, bool(autotune)))
        if not isinstance(variants, Mapping | None):
            raise TypeError(f"variants is a dict such as {{'BLOCK': (64, 128)}}, not {type(variants).__name__}")
        for name, values in (variants or {}).items():
            if isinstance(values, str) or not isinstance(values, Sequence) or not values:
                raise TypeError(f"variants= gives '{name}' a tuple of dtypes or ints, got {values!r}")
            self._builds.variants[name] = tuple(_template_argument(f"variants= for {name}", value) for value in values)

    def __getstate__(self) -> tuple[Any, ...]:
        builds = self._builds
        return (builds.program, builds.tune, builds.requires, builds.autotune) if builds.tune else builds.program

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._builds = ModuleBuilds(state) if isinstance(state, Program) else ModuleBuilds(*state)
        self._entries: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        sources = [source for source in (self._builds.program.cuda, self._builds.program.cpu) if source]
        # The function may come from a header, or from a macro that pastes its name together.
        if not any(re.search(rf'\b{re.escape(name)}\b|#include "|##', source.text) for source in sources):
            known = [function.name for function in self._builds.functions]
            raise AttributeError(f"the module has no function '{name}'{suggestion(name, known)}")
        entry = self.__dict__[name] = self[name]
        return entry

    def __getitem__(self, key: Any) -> Any:
        if (entry := self._entries.get(key)) is None:
            name, *template = key if isinstance(key, tuple) and key else (key,)
            if not isinstance(name, str) or "<" in name:
                raise TypeError(
                    f'a module is indexed by name, as in module["name", x.dtype], got {key!r}; '
                    "a launch is module.name[grid, block](...)"
                )
            instance = Instance(name, tuple(_template_argument(name, t) for t in template))
            if self._builds.is_open(instance):
                from opweld.pytorch.tuning.launches import TunedEntry  # imported late, as few programs need it

                entry = self._entries[key] = TunedEntry(self, instance)
            else:
                entry = self._entries[key] = Entry(self, *instance)
            self._builds.named[instance] = None
        return entry

    def _plain(self, instance: Instance) -> Entry:
        """The entry for an instance whose template arguments are all given."""
        return self._entries.get((None, instance)) or self._entries.setdefault((None, instance), Entry(self, *instance))

    def __repr__(self) -> str:
        names = dict.fromkeys(function.name for function in self._builds.functions)
        return f"<opweld module with {', '.join(names) or 'no function in its own text'}>"

    def compile(self, name: str, *template: object, arch: str = "cpu") -> list[Build]:
        """Builds into the cache without running, for `cpu` or a GPU architecture such as `sm_90`.

        Each build has `registers`, `spill_bytes`, `shared_bytes` and `ptx`. A tuned template gives one
        for each candidate.
        """
        return self._builds.compile(self[(name, *template)]._instance, arch)


class Entry:
    """One function of a module, or one instance of a template."""

    __module__ = "opweld.dispatch.module"  # as pickles name it
    __iter__ = None  # or Python would iterate for ever through __getitem__

    def __init__(self, module: Module, name: str, template: tuple[str, ...]) -> None:
        self._module = module
        self._name = name
        self._template = template
        self._options = PLAIN_LAUNCH
        self._kernels = _Builds(self, is_kernel=True)
        self._host_functions = _Builds(self, is_kernel=False)

    def configure(self, *, cooperative: bool = False, cluster: int = 1) -> Entry:
        """The kernel with all its blocks resident at once, as `ow::grid_sync` needs, or in clusters along x."""
        configured = object.__new__(Entry)
        configured.__dict__ = self.__dict__ | {"_options": (bool(cooperative), cluster)}
        return configured

    def __getitem__(self, geometry: Any) -> Callable[..., None]:
        if not isinstance(geometry, tuple) or not 2 <= len(geometry) <= 3:
            raise TypeError(
                f"a launch is {self._name}[grid, block](...) or [grid, block, shared](...), and an instance of "
                f'a template is module["{self._name}", x.dtype, 64]; got {self._name}[{geometry!r}]'
            )
        launch = partial(_native.launch, self._name, self._kernels, self._options, geometry)
        return partial(launch_guard.launch, launch) if launch_guard.recording else launch

    def __call__(self, *arguments: Any, **refused: Any) -> None:
        if launch_guard.recording:
            launch_guard.refuse(arguments)
        _native.launch(self._name, self._host_functions, self._options, None, *arguments, **refused)

    def __repr__(self) -> str:
        return f"<opweld kernel {', '.join([self._name, *self._template])}>"

    @property
    def _instance(self) -> Instance:
        return Instance(self._name, self._template)


class _Builds(devices.TorchLaunchable):
    __module__ = Entry.__module__

    def __init__(self, entry: Entry, is_kernel: bool) -> None:
        self._entry = entry
        self._is_kernel = is_kernel
        self._spreaders: dict[tuple[int, int], Spreader] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Builds, (self._entry, self._is_kernel)

    def load(self, device: int, mode: int) -> _native.Kernel:
        prefers_cuda = device != CPU or mode != modes.Mode.NORMAL
        builds, instance = self._entry._module._builds, self._entry._instance
        request = builds.request(instance, self._is_kernel, prefers_cuda)
        if not request.is_cuda and device != CPU:
            raise ValueError(f"{request.label} is a function of cpu=: expected CPU tensors, got cuda:{device}")
        kernel, parameters = builds.load(devices.backend_for(device, mode), instance, request)
        self._spreaders[device, mode] = Spreader(request.label, parameters, device)
        return kernel

    def to_record(self, key: int) -> _native.Kernel:
        other = devices.elsewhere.get()
        return self._for(other)[0] if other else self[key]

    def _for(self, other: devices.Elsewhere) -> tuple[_native.Kernel, list[Parameter]]:
        return other.load(self._entry._module._builds, self._entry._instance, self._is_kernel)

    @private.never_compiled
    def spread(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Called by the runtime. Returns the device, then an argument for each parameter and each field."""
        if other := devices.elsewhere.get():
            return CPU, *Spreader(self._entry._name, self._for(other)[1], CPU).spread(arguments)
        device, mode = device_among(arguments), modes.key()
        device = self.default_device() if device is None else device
        self.on(device, mode)
        return device, *self._spreaders[device, mode].spread(arguments)

    def parameters(self, device: int, mode: int) -> Sequence[Parameter]:
        self.on(device, mode)
        return self._spreaders[device, mode].parameters

    def default_device(self) -> int:
        """The current GPU if there is one."""
        if devices.elsewhere.get():
            return CPU
        is_cuda = self._is_kernel or self._entry._module._builds.is_host_function(self._entry._name)
        on_gpu = is_cuda and modes.current() == modes.Mode.NORMAL and torch.cuda.is_available()
        return torch.cuda.current_device() if on_gpu else CPU


def builds_of(value: object) -> ModuleBuilds | None:
    """None unless it is a module."""
    return value._builds if issubclass(type(value), Module) and isinstance(value, Module) else None


def _template_argument(name: str, value: Any) -> str:
    if isinstance(value, cxx):
        return value.text.strip()
    if isinstance(value, numbers.Integral):
        return str(int(value))
    dtype = dtype_name(getattr(value, "__name__", value))  # NumPy's scalar types have names
    if dtype not in DTYPES:
        raise TypeError(
            f"{name}: a template argument is a dtype, an int or a bool, got {value!r}. C++ text goes in ow.cxx()"
        )
    return DTYPES[dtype].cxx
