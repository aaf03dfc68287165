"""Built libraries to a Python module, whose functions choose a library at each call. Nothing here builds."""

from __future__ import annotations

import enum
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opweld import _native
from opweld.errors import Error
from opweld.frontends.extension import bridge
from opweld.frontends.extension.mirrors import Mirrors
from opweld.kernels.user_warning import warn
from opweld.toolchain import engines, line_table

_native.connect_extensions(bridge)


class Flavour(enum.IntEnum):
    """Which build a call wants, as csrc/extension/function.cpp numbers them."""

    CPU = 0
    CHECKED = 1
    GPU = 2
    USUAL = 3
    """For a call with no tensor, such as a setter's: the GPU's build if there is a GPU, else the CPU's."""


def fill(module: ModuleType, library_for: Callable[[Flavour], Path], first: Flavour, has_cuda: bool) -> None:
    """Gives `module` what the library of the flavour `first` defines. Any other is asked for at its first call.

    An extension with no CUDA source has no GPU flavour: its CPU library takes every tensor for what it is.
    """
    libraries = _Libraries(module.__name__, library_for, has_cuda)
    definitions = libraries.load(first)
    for name, docs in definitions.docs.items():
        setattr(module, name, _native.extension_function(name, "\n".join(docs), libraries, module.__name__))
    vars(module).update(definitions.attributes)


def warn_of_turns(kernel: str) -> None:
    """The runtime calls this once for a library."""
    warn(
        f"{kernel} has shared memory, and on the CPU its threads take turns: if it leaves out a barrier that a GPU "
        f"forgives, its results are wrong. To run each warp in lockstep, and faster, {engines.INSTALL} where the "
        "extension is built. ow.checked() finds such races"
    )


@dataclass
class _Definitions:
    """What one library's PYBIND11_MODULE made."""

    library: object = None
    overloads: dict[str, list[object]] = field(default_factory=dict)
    docs: dict[str, list[str]] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)

    def define(self, name: str, doc: str, function: object) -> None:
        self.overloads.setdefault(name, []).append(function)
        self.docs.setdefault(name, []).append(doc)


class _Libraries:
    mirrors = Mirrors

    def __init__(self, name: str, library_for: Callable[[Flavour], Path], has_cuda: bool) -> None:
        self._name = name
        self._library_for = library_for
        self._has_cuda = has_cuda
        self._loaded: dict[Flavour, _Definitions] = {}
        self._lock = threading.RLock()

    def find(self, name: str, number: int) -> tuple[object, ...]:
        flavour = Flavour(number)
        if flavour == Flavour.USUAL:
            flavour = Flavour.GPU if torch.cuda.is_available() else Flavour.CPU
        definitions = self.load(flavour)
        if name not in definitions.overloads:
            raise Error(f"{self._name} does not define {name} in its {flavour.name} build")
        return definitions.library, *definitions.overloads[name]

    def load(self, flavour: Flavour) -> _Definitions:
        if flavour == Flavour.GPU and not self._has_cuda:
            flavour = Flavour.CPU
        with self._lock:
            if flavour not in self._loaded:
                path, made = self._library_for(flavour), _Definitions()
                emulates = self._has_cuda and flavour != Flavour.GPU
                locate = functools.partial(line_table.name_lines, library=path)
                made.library = _native.load_extension(self._name, str(path), flavour, emulates, locate, made)
                self._loaded[flavour] = made
            return self._loaded[flavour]
