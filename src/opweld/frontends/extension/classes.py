"""The Python side of an extension's classes and enums. Each is identified by its C++ type's mangled name."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from opweld import _native
from opweld.frontends.extension.objects import Owner

_NO_DEVICE = -3
_Upcast = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)

_of_any_extension: dict[str, Any] = {}


class _Held(NamedTuple):
    address: int
    holder: int
    """The address of a std::shared_ptr."""
    kept: list[object]


class Instance:
    """The base of every bound class."""

    _opweld_upcasts: ClassVar[dict[type, tuple[Callable[[int], int], ...]]]
    """For the class and each base, the chain of casts from the object's address to the base's."""
    _opweld_held: _Held | None = None
    _opweld_device = _NO_DEVICE
    """The device of its constructor's tensors. A call with no tensor arguments runs there."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError(f"{type(self).__qualname__} has no constructor")

    def __getstate__(self) -> object:
        raise TypeError(f"cannot pickle or copy a {type(self).__qualname__}: its class has no py::pickle")


class Member(int):
    """The base of every bound enum."""

    __members__: ClassVar[dict[str, Member]]

    @property
    def name(self) -> str:
        return next((name for name, member in self.__members__.items() if member == self), "???")

    @property
    def value(self) -> int:
        return int(self)

    def __repr__(self) -> str:
        return f"<{self}: {self.value}>"

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class Types:
    """The classes and enums of one extension. All its builds share them."""

    def __init__(self) -> None:
        self._own: dict[str, Any] = {}

    def make_class(self, scope: Any, name: str, doc: str | None, key: str, bases: dict[str, int]) -> type:
        upcasts = {self._find(base): _Upcast(function) for base, function in bases.items()}
        made = self._make(scope, name, key, tuple(upcasts) or (Instance,), {"__doc__": doc})
        made._opweld_upcasts = {made: ()} | {
            far: (upcast, *steps) for base, upcast in upcasts.items() for far, steps in base._opweld_upcasts.items()
        }
        return made

    def make_enum(self, scope: Any, name: str, key: str) -> type:
        return self._make(scope, name, key, (Member,), {"__members__": {}})

    def hold(self, key: str, address: int, holder: int, release: int, target: Any, owner: object) -> object:
        kept, kind = [Owner(release, holder), owner], self._find(key)
        if target is None:
            target = object.__new__(kind)
        elif not isinstance(target, kind):
            raise TypeError(f"expected a {kind.__qualname__} to initialise, got {type(target).__name__}")
        target._opweld_held = _Held(address, holder, kept)
        return target

    def held(self, given: object, key: str) -> tuple[int, int]:
        """The object's address as the type `key`, and its holder; zeros if it has another type."""
        kind = self._own.get(key) or _of_any_extension.get(key)
        if not isinstance(given, Instance) or kind not in given._opweld_upcasts:
            return 0, 0
        if (held := given._opweld_held) is None:
            raise TypeError(f"{type(given).__qualname__}.__init__ must call that of {kind.__qualname__}")
        return functools.reduce(lambda at, step: step(at), given._opweld_upcasts[kind], held.address), held.holder

    def enum_number(self, given: Any, key: str) -> int | None:
        return int(given) if isinstance(given, self._find(key)) else None

    def enum_member(self, key: str, number: int) -> Member:
        kind = self._find(key)
        return next((member for member in kind.__members__.values() if member == number), kind(number))

    def _make(self, scope: Any, name: str, key: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        if key not in self._own:
            is_nested = not isinstance(scope, ModuleType)
            members["__module__"] = scope.__module__ if is_nested else scope.__name__
            members["__qualname__"] = f"{scope.__qualname__}.{name}" if is_nested else name
            self._own[key] = _of_any_extension[key] = type(name, bases, members)
        setattr(scope, name, self._own[key])
        return self._own[key]

    def _find(self, key: str) -> Any:
        if (kind := self._own.get(key) or _of_any_extension.get(key)) is None:
            raise TypeError(f"no py::class_ or py::enum_ binds the C++ type whose mangled name is {key[1:]}")
        return kind


def add_member(kind: type[Member], name: str, number: int) -> None:
    setattr(kind, name, kind.__members__.setdefault(name, kind(number)))


def add_function(kind: type, name: str, role: str, function: Callable[..., Any], keeps_arguments: bool) -> None:
    @functools.wraps(function)
    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result = function(self, *arguments, **keywords)
        if name == "__init__":
            self._opweld_device = _native.device_among(*arguments, *keywords.values())
        if keeps_arguments:
            for keeper in (self, result):
                if isinstance(keeper, Instance) and keeper._opweld_held:
                    keeper._opweld_held.kept.append((arguments, keywords, self if keeper is result else None))
        return result

    if role == "setter":
        setattr(kind, name, vars(kind)[name].setter(function))
    else:
        setattr(kind, name, {"getter": property(function), "static": staticmethod(function), "method": method}[role])
