"""Turns built libraries into a Python module, whose functions choose a library at each call."""

from __future__ import annotations

import collections
import enum
import functools
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opweld import _native
from opweld.errors import Error
from opweld.frontends.extension import bridge, classes, device_trials, gradients, operators
from opweld.frontends.extension.mirrors import Mirrors
from opweld.kernels import modes
from opweld.kernels.user_warning import warn
from opweld.toolchain import engines, line_table, resources
from opweld.toolchain.resources import Resources

_native.connect_extensions(bridge)


class Flavour(enum.IntEnum):
    """Which build a call wants, as csrc/python/extension/function.cpp numbers them."""

    CPU = 0
    CHECKED = 1
    GPU = 2
    USUAL = 3
    """For a call with no tensor, such as a setter's: the GPU's build if there is a GPU, else the CPU's."""
    PROFILED = 4

    @property
    def is_instrumented(self) -> bool:
        return self in (Flavour.CHECKED, Flavour.PROFILED)


_ANY_DEVICE = ("Meta", "Auto", "CatchAll", "Composite", "ADInplace", "Functionalize")
"""Kernels under these dispatch keys may be given tensors that have no memory."""
_types: dict[tuple[str, Path], classes.Types] = {}
"""A library that is loaded twice has one set of globals, so it must have one set of classes."""


LibraryFor = Callable[[Flavour, str], Path]
"""Returns the library for a flavour and an emulated architecture (see `emulated`)."""
ResourcesFor = Callable[[str], dict[str, Resources]]
"""Builds for a GPU architecture, and returns each kernel's use of registers and memory."""


def emulated(flavour: Flavour, has_cuda: bool) -> str:
    """The GPU architecture that a library of this flavour should emulate now; empty if none."""
    return modes.architecture() if has_cuda and flavour != Flavour.GPU else ""


def fill(
    module: ModuleType,
    library_for: LibraryFor,
    first: Flavour,
    has_cuda: bool,
    cpu: str | None = None,
    resources_for: ResourcesFor | None = None,
) -> None:
    """Loads the library of the flavour `first`, adds its definitions to `module`, and registers its ops.

    Other flavours are loaded at their first call. An extension with no CUDA source has no GPU flavour: its CPU
    library takes GPU tensors too, and sees their real devices.
    """
    libraries = _Libraries(module, library_for, has_cuda, device_trials.setting(cpu))
    libraries.resources_for = resources_for
    definitions = libraries.load(first)
    if not (definitions.has_module or definitions.ops):  # libraries in old wheels do not publish their own names
        for name in definitions.overloads:
            definitions.publish(module, name, "function")
        vars(module).update(definitions.attributes)
    operators.register(module.__name__, definitions.ops, libraries.kernel)


def warn_of_turns(kernel: str) -> None:
    """Warns that a kernel with shared memory runs one thread at a time. The runtime calls it once for a library."""
    warn(
        f"{kernel} has shared memory, and on the CPU its threads take turns: if it leaves out a barrier that a GPU "
        f"forgives, its results are wrong. To run each warp in lockstep, and faster, {engines.INSTALL} where the "
        "extension is built. ow.checked() finds such races"
    )


class _Definitions:
    """What one library defines. The light headers call the methods, and those of `types`."""

    def __init__(self, libraries: _Libraries, module: ModuleType, types: classes.Types) -> None:
        self.types = types
        self.library: object = None
        self.asks_device = False
        self.overloads: dict[str, list[object]] = {}
        self.ops: list[operators.Registration] = []
        self.attributes: dict[str, Any] = {}
        """Set by a library that was built before `open_module` existed."""
        self.has_module = False
        self._libraries = libraries
        self._module = module
        self._docs: dict[str, list[str]] = {}
        self._backwards: dict[str, Callable[..., Any]] = {}

    def define(self, name: str, doc: str, function: object) -> None:
        self.overloads.setdefault(name, []).append(function)
        self._docs.setdefault(name, []).append(doc)

    def open_module(self) -> ModuleType:
        self.has_module = True
        return self._module

    def name_in(self, scope: Any, name: str, role: str) -> str:
        path = scope.__name__ if isinstance(scope, ModuleType) else f"{scope.__module__}.{scope.__qualname__}"
        return f"{path}.{name}".removeprefix(f"{self._module.__name__}.") + (
            " (setting it)" if role == "setter" else ""
        )

    def publish(self, scope: Any, name: str, role: str, keeps_arguments: bool = False) -> None:
        if role != "function" and not self._libraries.is_filling(self._module):
            return  # all builds share the first build's class, which has the member already
        full = self.name_in(scope, name, role)
        function = self._libraries.function(full, "\n".join(self._docs[full]))
        if role == "function":
            setattr(scope, name, function)
        else:
            classes.add_function(scope, name, role, function, keeps_arguments)

    def submodule(self, parent: ModuleType, name: str, doc: str | None) -> ModuleType:
        made = vars(parent).setdefault(name, ModuleType(f"{parent.__name__}.{name}", doc))
        if self._libraries.is_filling(self._module):
            sys.modules[made.__name__] = made
        return made

    def note_op(self, *fields: Any) -> None:
        self.ops.append(operators.Registration(*fields))

    def attach_backward(self, name: str, inputs: gradients.Tensors, *done: Any) -> Any:
        if name not in self._backwards:
            self._backwards[name] = self._libraries.function(name)
        return gradients.attach(self._backwards[name], inputs, gradients.Forward(*done))


class _Libraries:
    mirrors = Mirrors
    resources_for: ResourcesFor | None = None

    def __init__(self, module: ModuleType, library_for: LibraryFor, has_cuda: bool, cpu: str) -> None:
        self._module = module
        self._name = module.__name__
        self._library_for = library_for
        self._has_cuda = has_cuda
        self._cpu = cpu
        self._loaded: dict[tuple[Flavour, str], _Definitions] = {}
        self._keys: dict[str, str] = {}
        """The dispatch key of each op's kernel."""
        self._trials: dict[str, device_trials.Trials] = collections.defaultdict(device_trials.Trials)
        self._passes: dict[str, tuple[Any, ...]] = {}
        self._lock = threading.RLock()

    def is_filling(self, module: ModuleType) -> bool:
        return module is self._module

    def function(self, name: str, doc: str = "") -> Callable[..., Any]:
        return _native.extension_function(name, doc, self, self._name, self._keys.get(name, "").startswith(_ANY_DEVICE))

    def kernel(self, item: operators.Registration) -> Callable[..., Any]:
        self._keys[str(item.kernel)] = item.key
        return self.function(str(item.kernel))

    def find(self, name: str, number: int) -> tuple[object, ...]:
        flavour = Flavour(number)
        if flavour == Flavour.USUAL:
            flavour = Flavour.GPU if torch.cuda.is_available() else Flavour.CPU
        definitions = self.load(flavour)
        if name not in definitions.overloads:
            raise Error(f"{self._name} does not define {name} in its {flavour.name} build")
        return definitions.library, definitions.asks_device, *definitions.overloads[name]

    def profile(self, name: str, given: tuple[Any, ...], keywords: tuple[str, ...] | None) -> Any:
        """The runtime calls this under `ow.profile()`. `given` ends with the values of `keywords`."""
        from opweld.frontends.extension import profiling

        if name not in self._passes:
            origin = profiling.Origin(f"{self._name}.{name}", None, self._resources, is_kernel=False)
            self._passes[name] = origin, self.function(name), self.function(name)
        origin, counting, real = self._passes[name]

        def prepare() -> Callable[..., Any]:
            self.load(Flavour.PROFILED)
            return counting

        count = len(given) - len(keywords or ())
        args, kwargs = given[:count], dict(zip(keywords or (), given[count:], strict=True))
        return profiling.call(origin, prepare if self._has_cuda else None, real, args, kwargs)

    def _resources(self, arch: str, kernel: str) -> Resources | None:
        """For a template, the resources of its most demanding instance."""
        return max(resources.of_kernel(kernel, self.resources_for(arch)), default=None) if self.resources_for else None

    def try_devices(self, name: str, arguments: tuple[Any, ...], run: Callable[[int, Any], Any]) -> Any:
        if torch.jit.is_tracing():  # it would record every attempt
            return None
        wanted = self._cpu if modes.current() == modes.Mode.NORMAL else "kernels"
        wanted = {"CPU": "own", "CUDA": "kernels"}.get(self._keys.get(name, ""), wanted)
        return self._trials[name].run(wanted, arguments, run)

    def load(self, flavour: Flavour) -> _Definitions:
        if flavour == Flavour.GPU and not self._has_cuda:
            flavour = Flavour.CPU
        key = flavour, emulated(flavour, self._has_cuda)
        with self._lock:
            if key not in self._loaded:
                path, first = self._library_for(*key), next(iter(self._loaded.values()), None)
                types = first.types if first else _types.setdefault((self._name, path), classes.Types())
                made = _Definitions(self, ModuleType(self._name) if first else self._module, types)
                emulates = self._has_cuda and flavour != Flavour.GPU
                locate = functools.partial(line_table.name_lines, library=path)
                made.library, made.asks_device = _native.load_extension(
                    self._name, str(path), flavour, emulates, locate, made
                )
                self._loaded[key] = made
            return self._loaded[key]
