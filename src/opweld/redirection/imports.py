"""A post-import hook. `startup/sitecustomize.py` loads this file before opweld, so it must not import opweld."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportHook:
    """Calls `action` once, when one of the modules has been imported and none of them is still being imported."""

    def __init__(self, names: Collection[str], action: Callable[[], object]) -> None:
        self._names, self._action = names, action
        self._finding: set[str] = set()
        self._depth = 0
        if any(name in sys.modules for name in names):
            action()
        else:
            sys.meta_path.insert(0, self)

    def end(self) -> None:
        # Make a new list: an import may be iterating over the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._names or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self)
        return spec

    def execute(self, loader: Any, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = loader
        self._depth += 1
        try:
            loader.exec_module(module)
        finally:
            self._depth -= 1
        if not self._depth and self in sys.meta_path:
            self.end()
            self._action()


class _Loader:
    def __init__(self, loader: object, hook: ImportHook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._hook.execute(self._loader, module)
