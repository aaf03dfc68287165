"""A stand-in for some of an extension's functions, which leaves the others to the original."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class PartialLoader(Loader):
    """Fills a module with the public functions of `ours`. The original is loaded when another name is asked for."""

    def __init__(self, ours: str, original: ModuleSpec | None) -> None:
        self._ours = ours
        self._spec = original

    def exec_module(self, module: ModuleType) -> None:
        ours = importlib.import_module(self._ours)
        self._module, self._imported_as = module, module.__name__
        module.__dict__.update({name: getattr(ours, name) for name in ("__name__", "__doc__", *ours.__all__)})
        module.__dict__["__getattr__"] = self._other

    @functools.cached_property
    def _original(self) -> ModuleType:
        if self._spec is None or self._spec.loader is None:
            raise ImportError("it is not built")
        try:
            original = importlib.util.module_from_spec(self._spec)
            self._spec.loader.exec_module(original)
            loaded = sys.modules.get(self._imported_as, self._module)  # a loader may replace the module
            return original if loaded is self._module else loaded
        finally:
            sys.modules[self._imported_as] = self._module

    def _other(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module {self._imported_as!r} has no attribute {name!r}")
        try:
            original = self._original
        except ImportError as error:
            raise AttributeError(
                f"opweld has no stand-in for {self._imported_as}.{name}, and cannot load the original: {error}"
            ) from error
        return getattr(original, name)
