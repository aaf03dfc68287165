"""Keeps torch.compile's disk cache from serving a graph traced from an earlier definition.

That cache keys a graph by the names of its ops, but what it stores holds their shapes and their
backwards, traced. So whenever an op is traced, a digest of both goes into the key's tag.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import os
import re
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any

import torch

from opweld.pytorch import private

_PLAIN = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    enum.Enum,
    PurePath,
    torch.dtype,
    torch.device,
)
_BUILT_IN = (type(...), types.BuiltinFunctionType, types.MethodDescriptorType)
_MAX_VALUES = 20_000

_traced: dict[str, str] = {}


def note_traced(name: str, signatures: Iterable[str], derivatives: list[Callable[..., Any]]) -> None:
    """`signatures` are those of every op, since a backward may call any of them."""
    if "torch._dynamo" not in sys.modules:
        return
    _traced[name] = _digest(_parts(derivatives))
    tag = _digest([*sorted(signatures), *map(str, sorted(_traced.items()))])
    config: Any = torch.compiler.config
    config.cache_key_tag = re.sub(r"(\+opweld:\w+)?$", f"+opweld:{tag}", config.cache_key_tag, count=1)


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:24]


@functools.cache
def _this_process() -> str:
    return os.urandom(16).hex()


def _is_fixed(module: str | None) -> bool:
    """Whether its code changes only with torch's or Python's version, which the cache knows."""
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    top = (module or "").split(".")[0]
    return top == "torch" or (
        top in sys.stdlib_module_names and (not file or file.startswith(sysconfig.get_path("stdlib")))
    )


def _parts(root: object) -> Iterator[str]:
    """The code and values that `root` can reach. An opaque value makes the digest unique to this process."""
    pending: list[tuple[Any, tuple[str, ...]]] = [(root, ())]
    seen: dict[tuple[int, tuple[str, ...]], object] = {}
    while pending:
        value, names = pending.pop()  # `names` are the attributes that the code at hand could ask it for
        if isinstance(value, _PLAIN + _BUILT_IN):
            yield getattr(value, "__qualname__", None) or repr(value)
            continue
        key = id(value), names if isinstance(value, types.ModuleType | type) else ()
        if key in seen:
            continue
        seen[key] = value
        children = _children(value, names) if len(seen) < _MAX_VALUES else None
        if children is None:
            yield f"{_this_process()}:{id(value)}"
        else:
            yield f"{type(value).__name__}:{len(children)}"
            inner = _names(value.__code__) if isinstance(value, types.FunctionType) else names
            pending += [(child, inner) for child in children]


def _names(code: types.CodeType) -> tuple[str, ...]:
    nested = (name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in _names(constant))
    return (*code.co_names, *nested)


def _children(value: Any, names: tuple[str, ...]) -> list[Any] | None:
    if isinstance(value, types.ModuleType | type | types.FunctionType):
        home = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
        if _is_fixed(home) and not getattr(value, "__closure__", None):
            return [home, getattr(value, "__qualname__", "")]
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents if cell != types.CellType() else None for cell in value.__closure__ or ()]
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_varnames, *value.co_consts]
    if isinstance(value, types.ModuleType | type):
        return [getattr(value, name, None) for name in names]
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, frozenset | set):
        return sorted(value, key=repr)
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, private.OP_TYPES):
        return [str(value)]
    return [value.signature] if hasattr(type(value), "_definition") else None
