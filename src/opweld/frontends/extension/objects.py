"""The operations on Python objects that the light pybind11 headers call by name."""

from __future__ import annotations

import builtins
import ctypes
import importlib
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

_PROTOCOLS: dict[str, Any] = {"function": Callable, "sequence": Sequence, "iterable": Iterable, "None": type(None)}
_PROTOCOLS |= {"*args": tuple, "**kwargs": dict}


class Owner:
    """Calls a C function with its argument when this object is garbage-collected."""

    def __init__(self, release: int, argument: int) -> None:
        weakref.finalize(self, ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(release), argument).atexit = False


def _as_kind(given: object, kind: str, convert: bool) -> object:
    """Returns the object if it is of that kind, else None. For the kind "None", a mismatch returns `...`."""
    if kind.startswith("array"):
        return _as_array(given, convert, *kind.split()[1:])
    fits = isinstance(given, _PROTOCOLS.get(kind) or getattr(builtins, kind))
    return (None if fits else ...) if kind == "None" else given if fits else None


def _as_array(given: Any, convert: bool, code: str = "", order: Any = "K", casting: str = "=") -> np.ndarray | None:
    if given is None or not (convert or isinstance(given, np.ndarray)):
        return None
    try:
        array = np.asarray(given)
        made = array.astype(code or array.dtype, order, "unsafe" if casting == "!" else "safe", copy=False)
    except (TypeError, ValueError):
        return None
    return made if made.dtype != object and (convert or made is array) else None


def _make_array(
    code: str, shape: list[int], strides: list[int], address: int, base: object, by_columns: bool
) -> np.ndarray:
    if not address:
        return np.empty(shape, code, "F" if by_columns else "C")
    memory: Any = (ctypes.c_char * 1).from_address(address)
    memory.base = base
    steps = strides or np.empty(shape, code, "F" if by_columns else "C").strides
    first = np.frombuffer(memory, np.uint8)[:0].view(code)
    view = np.lib.stride_tricks.as_strided(first, shape, steps)
    return view if base is not None else view.copy("K")


def _describe_array(array: np.ndarray) -> tuple[object, ...]:
    code = {"l": "q", "L": "Q"}.get(array.dtype.char, array.dtype.char)
    return array.ctypes.data, array.itemsize, code, array.shape, array.strides, array.flags.writeable


def _entries_of(given: object, kind: str) -> list[Any] | None:
    if kind == "dict":
        return list(given.items()) if isinstance(given, dict) else None
    return list(given) if isinstance(given, set | frozenset) else None


class _Starred(tuple[Any, ...]):
    """`*items` among the arguments of a call from C++."""


def _call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """The keyword "**" holds a mapping of further keywords."""
    expanded = (item for each in arguments for item in (each if isinstance(each, _Starred) else [each]))
    more = keywords.pop("**", {})
    return function(*expanded, **keywords, **more)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{same.__name__: same for same in (getattr, hasattr, isinstance, len, repr, setattr)},
    "as_kind": _as_kind,
    "bytes_at": ctypes.string_at,
    "call": _call,
    "contains": operator.contains,
    "describe_array": _describe_array,
    "entries_of": _entries_of,
    "equal": lambda a, b: bool(a == b),
    "getitem": operator.getitem,
    "import_module": importlib.import_module,
    "items_of": list,
    "make_array": _make_array,
    "make_kind": lambda kind, /, *arguments, **keywords: getattr(builtins, kind)(*arguments, **keywords),
    "owner": Owner,
    "setitem": operator.setitem,
    "starred": _Starred,
    "type_name": lambda given: type(given).__name__,
}
