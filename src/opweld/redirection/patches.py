"""Monkey patches that can be undone, and that can be hidden from torch and opweld."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from opweld.redirection.imports import ImportHook

_INTERNAL_PACKAGES = frozenset({"torch", "opweld", "functorch", "triton"})
_ABSENT = object()


def is_internal(frame: FrameType) -> bool:
    """Whether the frame belongs to torch or opweld, which see the real machine and not the overrides."""
    while (name := frame.f_globals.get("__name__")) is None and frame.f_back:  # an `eval` counts as its caller
        frame = frame.f_back
    return str(name).partition(".")[0] in _INTERNAL_PACKAGES


def caller_outside(*modules: str) -> FrameType:
    """The nearest frame that belongs neither to this package nor to `modules`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith((__package__, *modules)):
        frame = frame.f_back
    return frame


class LazyValue(NamedTuple):
    """For `Patches.override`: an attribute of a module that is imported on first use."""

    module: str
    name: str


class Patches(contextlib.ExitStack):
    """A set of patches. `close` undoes them all."""

    def set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Wraps a function for every caller, if it exists. `wrapper` gets the original, then the arguments."""
        if (original := getattr(owner, name, None)) is None:
            return

        @functools.wraps(original)
        def wrapped(*args: Any, **keywords: Any) -> Any:
            return wrapper(original, *args, **keywords)

        self.set(owner, name, wrapped)

    def override(self, module: ModuleType, values: Mapping[str, object]) -> None:
        """Replaces the module's attributes for code outside torch and opweld only."""
        held = vars(module)
        overrides = {name: _override(name, held.get(name, _ABSENT), value) for name, value in values.items()}
        before = type(module)
        # From Python 3.14, hot code reads a module's dict and skips these properties, unless the class has this method.
        lookup = {"__getattr__": ModuleType.__getattribute__}
        module.__class__ = type(before.__name__, (before,), lookup | overrides)
        self.callback(setattr, module, "__class__", before)

    def set_variable(self, name: str, value: str) -> None:
        before = os.environ.get(name)
        os.environ[name] = value
        if before is None:
            self.callback(os.environ.pop, name, None)
        else:
            self.callback(os.environ.__setitem__, name, before)

    def after_import(self, name: str, action: Callable[[Patches, Any], None]) -> None:
        """Calls `action` with the module: now if it is imported already, else after its import."""
        self.callback(ImportHook([name], lambda: action(self, sys.modules[name])).end)


def _override(name: str, real: object, value: object) -> property:
    def get(module: ModuleType) -> object:
        nonlocal value
        held = vars(module).get(name, _ABSENT)
        # A value that the program has assigned wins over the override.
        if (held is real or real is _ABSENT) and not is_internal(sys._getframe(1)):
            if isinstance(value, LazyValue):
                value = getattr(importlib.import_module(value.module), value.name)
            return value
        if held is _ABSENT:
            raise AttributeError(name)
        return held

    def put(module: ModuleType, given: object) -> None:
        nonlocal value
        if real is _ABSENT:  # the module creates this attribute lazily
            value = given
        elif given is not value:
            vars(module)[name] = given
        else:  # the program restores the value that it read earlier
            vars(module)[name] = real

    return property(get, put, lambda module: vars(module).__delitem__(name))
