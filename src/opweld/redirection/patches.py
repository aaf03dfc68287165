"""Changes to torch that can be undone, and that torch and opweld need not see."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from opweld.redirection.imports import Watch

_INSIDERS = frozenset({"torch", "opweld", "functorch", "triton"})
_ABSENT = object()


def is_insider(frame: FrameType) -> bool:
    """Whether the code is told the truth about the machine."""
    while (name := frame.f_globals.get("__name__")) is None and frame.f_back:  # an `eval` counts as its caller
        frame = frame.f_back
    return str(name).partition(".")[0] in _INSIDERS


def caller_beyond(*modules: str) -> FrameType:
    """The nearest frame that is neither of this package nor of those modules."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith((__package__, *modules)):
        frame = frame.f_back
    return frame


class Imported(NamedTuple):
    """For `Patches.show`: a value whose module is imported only if it is wanted."""

    module: str
    name: str


class Patches(contextlib.ExitStack):
    """`close` undoes them all. A name that this torch lacks is passed over."""

    def set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """For every caller. `wrapper` gets the original, and then the arguments."""
        if (original := getattr(owner, name, None)) is None:
            return

        @functools.wraps(original)
        def wrapped(*args: Any, **keywords: Any) -> Any:
            return wrapper(original, *args, **keywords)

        self.set(owner, name, wrapped)

    def show(self, module: ModuleType, values: Mapping[str, object]) -> None:
        """Code outside torch and opweld finds these in the module, which itself keeps what it has."""
        held = vars(module)
        shown = {name: _shown(name, held.get(name, _ABSENT), value) for name, value in values.items()}
        before = type(module)
        module.__class__ = type(before.__name__, (before,), shown)
        self.callback(setattr, module, "__class__", before)

    def set_variable(self, name: str, value: str) -> None:
        before = os.environ.get(name)
        os.environ[name] = value
        if before is None:
            self.callback(os.environ.pop, name, None)
        else:
            self.callback(os.environ.__setitem__, name, before)

    def after_import(self, name: str, action: Callable[[Patches, Any], None]) -> None:
        """`action` gets the module, now or when something imports it."""
        self.callback(Watch([name], lambda: action(self, sys.modules[name])).end)


def _shown(name: str, truth: object, value: object) -> property:
    def get(module: ModuleType) -> object:
        nonlocal value
        held = vars(module).get(name, _ABSENT)
        # What a program has put there itself stays.
        if (held is truth or truth is _ABSENT) and not is_insider(sys._getframe(1)):
            if isinstance(value, Imported):
                value = getattr(importlib.import_module(value.module), value.name)
            return value
        if held is _ABSENT:
            raise AttributeError(name)
        return held

    def put(module: ModuleType, given: object) -> None:
        nonlocal value
        if truth is _ABSENT:  # the module makes its own on demand
            value = given
        elif given is not value:
            vars(module)[name] = given
        else:  # a program puts back what it had found
            vars(module)[name] = truth

    return property(get, put, lambda module: vars(module).__delitem__(name))
