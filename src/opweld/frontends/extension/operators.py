"""Registers the ops of an extension's TORCH_LIBRARY blocks with torch, and calls ops on its behalf."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from opweld import _native
from opweld.errors import Error
from opweld.kernels import modes
from opweld.pytorch import private

_IMPLICIT, _EXPLICIT = "CompositeImplicitAutograd", "CompositeExplicitAutograd"
_KEYS = {"CatchAll": _IMPLICIT, "Autocast": "AutocastCUDA"}


class Registration(NamedTuple):
    """One `def` or `impl`, as opweld/light/library.h reports it."""

    space: str
    text: str
    """A schema, or a name alone."""
    defines: bool
    key: str
    kernel: str | None
    """The name of its function. An `impl` with none falls through."""
    types: list[str]
    """The schema types of the function's result and then of its parameters."""
    tags: list[str]
    is_boxed: bool

    @property
    def name(self) -> str:
        name = self.text.partition("(")[0].strip()
        return name if "::" in name else f"{self.space}::{name}"

    @property
    def schema(self) -> str | None:
        """The schema without its namespace. None if it uses a custom class, which the dispatcher cannot pass."""
        short = self.name.partition("::")[2]
        if "(" in self.text:
            return None if "torch.classes" in self.text else short + self.text[self.text.index("(") :]
        if not self.types:
            raise Error(f"the op {self.name} has neither a schema nor a function to take one from")
        if any(re.search(r"(^|\(|, )($|[?\[,])|, \)", each) for each in self.types):
            return None
        result, *parameters = self.types
        return f"{short}({', '.join(f'{kind} _{i}' for i, kind in enumerate(parameters))}) -> {result}"


@dataclass
class _Op:
    name: str
    library: torch.library.Library
    definer: str = ""
    """The extension whose `def` made it, if any did."""
    schema: str | None = ""
    kernels: dict[str, tuple[Callable[..., Any], bool]] = field(default_factory=dict)
    """By dispatch key: the function, and whether it is boxed."""
    keys: set[str] = field(default_factory=set)
    """The dispatch keys that are already registered with torch."""

    def route(self, key: str, kernel: Callable[..., Any]) -> None:
        if key not in self.keys and self.schema is not None:
            self.library.impl(self.name.partition("::")[2], kernel, key)
            self.keys.add(key)

    def kernel_for(self, key: str) -> Callable[..., Any]:
        @private.never_compiled
        def kernel(*arguments: Any, **keywords: Any) -> Any:
            function, is_boxed = self._chosen(key, arguments)
            parameters, results = self._parts
            values = [*arguments, *(keywords.get(name, default) for name, default in parameters[len(arguments) :])]
            if key == "Meta":
                values = _on_meta(values)
            if not is_boxed:
                return function(*values)
            made = function(values, results)
            return made[0] if results == 1 else tuple(made) or None

        return kernel

    def call_directly(self, *arguments: Any) -> Any:
        wanted = "CUDA" if _native.device_among(*arguments) >= 0 else "CPU"
        key = next((key for key in (wanted, _IMPLICIT, _EXPLICIT) if key in self.kernels), "CUDA")
        return self._chosen(key, arguments)[0](*arguments)

    @functools.cached_property
    def _parts(self) -> tuple[list[tuple[str, Any]], int]:
        schema = _schema(*self.name.partition(".")[::2])
        return [(each.name, each.default_value) for each in schema.arguments], len(schema.returns)

    def _chosen(self, key: str, arguments: tuple[Any, ...]) -> tuple[Callable[..., Any], bool]:
        if key == "CPU" and "CUDA" in self.kernels and modes.current() != modes.Mode.NORMAL:
            return self.kernels["CUDA"]
        if key in self.kernels:
            return self.kernels[key]
        if any(getattr(each, "is_meta", False) for each in arguments):
            raise NotImplementedError(f"{self.name} has no kernel for fake tensors: see torch.library.register_fake")
        return self.kernels["AutogradCUDA" if key == "AutogradCPU" else "CUDA"]


_ops: dict[str, _Op] = {}
_lock = threading.RLock()


def register(
    extension: str, items: Iterable[Registration], function_for: Callable[[Registration], Callable[..., Any]]
) -> None:
    """Loading an extension again replaces the ops that it registered before."""
    items = sorted(items, key=lambda item: not item.defines)
    with _lock:
        for item in items:
            if item.defines and private.is_defined(item.name.partition(".")[0]):
                _require_free(extension, item)
        for item in items:
            try:
                op = _define(extension, item) if item.defines else _find(item.name)
                key = _KEYS.get(item.key, item.key)
                if item.kernel:
                    op.kernels[key] = function_for(item), item.is_boxed
                    op.route(key, op.kernel_for(key))
                elif not item.defines:
                    op.route(key, torch.library.fallthrough_kernel)
            except (RuntimeError, ValueError, IndexError) as error:
                raise Error(f"{extension} cannot register {item.text}: {str(error).strip()}") from None
        for name in {item.name for item in items if not item.name.startswith("aten::")}:
            _open_to_the_cpu(_ops[name])


def _require_free(extension: str, item: Registration) -> None:
    name, _, overload = item.name.partition(".")
    definer = _ops[item.name].definer if item.name in _ops else ""
    if overload in private.schemas_of(name) and definer != extension:
        by = f" by the extension {definer}" if definer else ""
        raise Error(f"{extension} defines the op {item.name}, which is already defined{by}")


def _find(name: str) -> _Op:
    if name not in _ops:
        _ops[name] = _Op(name, torch.library.Library(name.partition("::")[0], "FRAGMENT"))
    return _ops[name]


def _define(extension: str, item: Registration) -> _Op:
    op, schema, packet = _find(item.name), item.schema, item.name.partition(".")[0]
    if op.definer and op.schema == schema:
        return op
    stale = private.handles_of(packet) if op.definer and op.schema else {}
    if op.definer:
        private.destroy(_ops.pop(item.name).library)
        op = _find(item.name)
    if schema is None:
        space, name = packet.split("::")
        setattr(getattr(torch.ops, space), name, op.call_directly)
    else:
        op.library.define(schema, tags=[getattr(torch.Tag, tag) for tag in item.tags if hasattr(torch.Tag, tag)])
        if stale:
            private.forward_all_handles(stale, packet)
    op.definer, op.schema = extension, schema
    return op


def _open_to_the_cpu(op: _Op) -> None:
    """Lets a CUDA-only op take CPU tensors. The key CPU stays free for a kernel that is registered later."""
    if "CUDA" in op.kernels and _IMPLICIT not in op.kernels:
        op.route(_EXPLICIT, op.kernel_for(_EXPLICIT))
    if "AutogradCUDA" in op.kernels and "Autograd" not in op.kernels and "CPU" not in op.kernels:
        op.route("AutogradCPU", op.kernel_for("AutogradCPU"))


def _on_meta(value: Any) -> Any:
    """Converts fake tensors to meta tensors. C++ cannot read symbolic sizes, so a graph is specialised on them."""
    if isinstance(value, list):
        return list(map(_on_meta, value))
    if not isinstance(value, torch.Tensor) or type(value) is torch.Tensor:
        return value
    sizes, strides = list(map(int, value.shape)), list(map(int, value.stride()))
    return torch.empty_strided(sizes, strides, dtype=value.dtype, device="meta")


def _schema(name: str, overload: str) -> Any:
    if (found := private.schemas_of(name).get(overload)) is None:
        raise RuntimeError(f"there is no op {name}{f'.{overload}' if overload else ''}")
    return found


def _call(name: str, overload: str, *values: Any) -> Any:
    space, short = name.split("::")
    keywords = [each.name for each in _schema(name, overload).arguments if each.kwarg_only]
    first = len(values) - len(keywords)
    op = getattr(getattr(getattr(torch.ops, space), short), overload or "default")
    return op(*values[:first], **dict(zip(keywords, values[first:], strict=True)))


def _call_boxed(name: str, overload: str, values: list[Any]) -> list[Any]:
    result = _call(name, overload, *values)
    return [result] if len(_schema(name, overload).returns) == 1 else list(result or ())


def _exclude_keys(keys: str) -> contextlib.ExitStack:
    guards = {"Autoc": private.without_autocast, "Autog": private.BelowAutograd, "ADInp": private.BelowInPlace}
    stack = contextlib.ExitStack()
    for key in keys.split():
        if key[:5] not in guards:
            raise NotImplementedError(f"opweld's light headers cannot exclude the dispatch key {key}")
        stack.enter_context(guards[key[:5]]())
    return stack


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "call_boxed": _call_boxed,
    "call_op": _call,
    "class_namespace": lambda space: getattr(torch.classes, space),
    "count_arguments": lambda name, overload: len(_schema(name, overload).arguments),
    "exclude_keys": _exclude_keys,
}
