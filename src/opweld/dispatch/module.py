"""`ow.Module`: kernels launched by hand, with positional arguments."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import torch

from opweld import _native
from opweld.dispatch import arrays, devices, modes, tracing, untracked
from opweld.dispatch.launchable import PLAIN_LAUNCH, Launchable
from opweld.dispatch.program import Program, Text
from opweld.errors import CompileError
from opweld.signature.dtypes import DTYPES, dtype_name
from opweld.signature.reader import suggestion
from opweld.source.scan import Function, scan
from opweld.toolchain.request import Request

_native.prepare_launches(arrays.convert, tracing.refuse_if_traced)


class Module:
    """The functions of a CUDA `source` and of plain C++ in `cpu`, each built at its first use.

    `module.name[grid, block](...)` or `[grid, block, shared]` launches a kernel, on the device of its tensors
    and torch's current stream. `module.name(...)` calls a function of `cpu`, or a host function of `source`,
    which may use `<<<>>>`. `module["name", x.dtype, 64]` is an instance of a template. Nothing is copied, and
    autograd sees nothing. `variants` lists the instances that a wheel holds, by the names of template parameters:
    `{"T": (torch.float32, torch.float16), "BLOCK": (64, 128)}`.
    """

    __module__ = "opweld"

    def __init__(
        self,
        source: Text | None = None,
        *,
        cpu: Text | None = None,
        variants: Mapping[str, Sequence[object]] | None = None,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[Text] = (),
        flags: Iterable[str] = (),
        cpu_flags: Iterable[str] = (),
    ) -> None:
        if source is None and cpu is None:
            raise TypeError("a Module needs CUDA source, cpu=, or both")
        self.__setstate__(Program.of(source, cpu, defines, include_dirs, flags, cpu_flags))
        if not isinstance(variants, Mapping | None):
            raise TypeError(f"variants is a dict such as {{'BLOCK': (64, 128)}}, not {type(variants).__name__}")
        for name, values in (variants or {}).items():
            if isinstance(values, str) or not isinstance(values, Sequence) or not values:
                raise TypeError(f"variants= gives '{name}' a tuple of dtypes or ints, got {values!r}")
            for value in values:
                _template_argument(f"variants= for {name}", value)
            self._variants[name] = tuple(values)

    def __getstate__(self) -> Program:
        return self._program

    def __setstate__(self, program: Program) -> None:
        self._program = program
        self._entries: dict[Any, Entry] = {}
        self._variants: dict[str, tuple[object, ...]] = {}

    def __getattr__(self, name: str) -> Entry:
        if name.startswith("_"):
            raise AttributeError(name)
        sources = [source for source in (self._program.cuda, self._program.cpu) if source]
        # A header or a macro may hold it.
        if not any(re.search(rf'\b{re.escape(name)}\b|#include "|##', source.text) for source in sources):
            known = [function.name for functions in self._functions.values() for function in functions]
            raise AttributeError(f"the module has no function '{name}'{suggestion(name, known)}")
        entry = self.__dict__[name] = self[name]
        return entry

    def __getitem__(self, key: Any) -> Entry:
        if (entry := self._entries.get(key)) is None:
            name, *template = key if isinstance(key, tuple) and key else (key,)
            if not isinstance(name, str) or "<" in name:
                raise TypeError(
                    f'a module is indexed by name, as in module["name", x.dtype], got {key!r}; '
                    "a launch is module.name[grid, block](...)"
                )
            entry = self._entries[key] = Entry(self, name, tuple(_template_argument(name, t) for t in template))
        return entry

    def __repr__(self) -> str:
        names = dict.fromkeys(function.name for functions in self._functions.values() for function in functions)
        return f"<opweld module with {', '.join(names) or 'no function in its own text'}>"

    def compile(self, name: str, *template: object, arch: str = "cpu") -> None:
        """Builds into the cache without running, for `cpu` or a GPU architecture such as `sm_90`."""
        entry = self[(name, *template)]
        is_host = any(not function.is_kernel for function in entry._defined(is_cuda=True))
        is_called = is_host or (arch == "cpu" and bool(entry._defined(is_cuda=False)))
        request, _ = entry._request(is_kernel=not is_called, prefers_cuda=arch != "cpu")
        devices.backend_named(arch).build(request)

    @cached_property
    def _functions(self) -> dict[bool, list[Function]]:
        """Of the CUDA source (True) and of the plain C++ (False)."""
        sources = {True: self._program.cuda, False: self._program.cpu}
        return {is_cuda: scan(source.text) if source else [] for is_cuda, source in sources.items()}


class Entry:
    """One function of a module, or one instance of a template."""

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
        return partial(untracked.launch, launch) if untracked.recording else launch

    def __call__(self, *arguments: Any, **refused: Any) -> None:
        if untracked.recording:
            untracked.refuse(arguments)
        _native.launch(self._name, self._host_functions, self._options, None, *arguments, **refused)

    def __repr__(self) -> str:
        return f"<opweld kernel {', '.join([self._name, *self._template])}>"

    def _request(self, is_kernel: bool, prefers_cuda: bool) -> tuple[Request, tuple[str, ...]]:
        """Also gives the parameters' names. A function from a header or a macro is left for the compiler to find."""
        program = self._module._program
        in_cuda, in_cpu = (self._defined(is_cuda) for is_cuda in (True, False))
        global_ = bool(in_cuda) and in_cuda[0].is_kernel
        if is_kernel and (program.cuda is None or (not global_ and (in_cuda or in_cpu))):
            raise TypeError(
                f"{self._name} is not a __global__ function of the module's CUDA source, so it has no launch"
            )
        if global_ and not (is_kernel or in_cpu):
            raise TypeError(
                f"{self._name} is not a function of cpu= nor a host function; "
                f"launch a kernel as {self._name}[grid, block](...)"
            )
        is_host = bool(in_cuda) and not global_
        is_cuda = is_kernel or program.cpu is None or (is_host and (prefers_cuda or not in_cpu))
        source, found = (program.cuda, in_cuda) if is_cuda else (program.cpu, in_cpu)
        assert source is not None
        if found and not self._template and any(not parameter.default for parameter in found[0].template):
            names = ", ".join(parameter.name for parameter in found[0].template)
            raise CompileError(
                f'{source.place(found[0].line)}: {self._name} is a template: write module["{self._name}", {names}]'
            )
        if found and self._template and not any(function.template for function in found):
            raise CompileError(
                f"{source.place(found[0].line)}: {self._name} is not a template, but was given "
                f"<{', '.join(self._template)}>; a launch is {self._name}[grid, block](...)"
            )
        name = found[0].name if found else self._name
        request = Request(self._name, source, program.options, name, self._template, is_kernel, is_cuda)
        return request, found[0].parameters if found else ()

    def _defined(self, is_cuda: bool) -> list[Function]:
        return [function for function in self._module._functions[is_cuda] if function.answers_to(self._name)]


class _Builds(Launchable):
    def __init__(self, entry: Entry, is_kernel: bool) -> None:
        self._entry = entry
        self._is_kernel = is_kernel

    def __reduce__(self) -> tuple[Any, ...]:
        return _Builds, (self._entry, self._is_kernel)

    def load(self, device: int, mode: int) -> _native.Kernel:
        prefers_cuda = device != devices.HOST or mode != modes.Mode.NORMAL
        request, names = self._entry._request(self._is_kernel, prefers_cuda)
        if not request.is_cuda and device != devices.HOST:
            raise ValueError(f"{request.label} is a function of cpu=: expected CPU tensors, got cuda:{device}")
        return devices.load_kernel(devices.backend_for(device, mode), request, names)

    def default_device(self) -> int:
        """The current GPU if there is one."""
        is_cuda = self._is_kernel or any(not f.is_kernel for f in self._entry._defined(is_cuda=True))
        on_gpu = is_cuda and modes.current() == modes.Mode.NORMAL and torch.cuda.is_available()
        return torch.cuda.current_device() if on_gpu else devices.HOST


def _template_argument(name: str, value: Any) -> str:
    if isinstance(value, numbers.Integral):
        return str(int(value))
    dtype = dtype_name(getattr(value, "__name__", value))  # NumPy's scalar types have names
    if dtype not in DTYPES:
        raise TypeError(f"{name}: a template argument is a dtype, an int or a bool, got {value!r}")
    return DTYPES[dtype].cxx
