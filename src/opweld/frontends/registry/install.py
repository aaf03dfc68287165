"""Registers planned entries with torch, and replaces what an earlier load registered."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from opweld.errors import Error, SignatureError
from opweld.frontends.registry.adapter import Refusal
from opweld.frontends.registry.entries import Declaration
from opweld.frontends.registry.facade import Facade
from opweld.frontends.registry.implementation import Implementation
from opweld.frontends.registry.schema import Schema
from opweld.pytorch import handles, private
from opweld.pytorch.forward.forwarded import Forwarded
from opweld.pytorch.registration import Definition
from opweld.signature.model import Signature

_KEYS = {"NPU": "PrivateUse1", "CPU": "CPU", "CUDA": "CUDA"}

_schemas: dict[str, torch.library.Library] = {}  # all the overloads of a name
_overrides: dict[tuple[str, str], torch.library.Library] = {}  # by ATen op and backend
_attributes: dict[tuple[object, str], object] = {}  # what was set on torch.Tensor and torch_npu


@dataclass
class Planned:
    entry: Declaration
    name: str
    """With its namespace, and without its overload."""
    refusal: Refusal
    """Serves as its kernel if it has no implementation."""
    declared: Schema | Signature | None = None
    implementation: Implementation | None = None
    is_method: bool = False

    @property
    def schema(self) -> Schema | None:
        return self.declared if isinstance(self.declared, Schema) else None

    @property
    def own_definition(self) -> Definition | None:
        """Its definition, if it is an opweld op under its own name."""
        if self.implementation and self.implementation.core.signature.qualified_name == self.name:
            return self.implementation.core
        if isinstance(self.declared, Signature):
            return Definition(self.declared, Forwarded(self.refusal), None, None)
        return None


def check_name(namespace: str, name: str, overload: str) -> None:
    qualified = f"{namespace}::{name}"
    if namespace.startswith("_") or name.startswith("__") or overload.startswith("_"):
        raise SignatureError("names that begin with an underscore are reserved")
    if any(hasattr(kind, overload) for kind in private.OP_TYPES[1:]):
        raise SignatureError(f"torch already uses the name '{overload}'; choose another for the overload")
    if qualified in _schemas or handles.is_defined(qualified):
        return
    if private.is_defined(qualified) or not private.is_free(namespace, name):
        raise SignatureError(f"torch already uses the name {qualified}; choose another name or namespace")


def custom_op(overloads: Sequence[Planned]) -> Callable[..., Any]:
    """Defines one name. Returns its opweld op or, for torch schemas, its `torch.ops` packet."""
    name = overloads[0].name
    namespace, short = name.split("::")
    definition = overloads[0].own_definition
    if definition and name not in _schemas:
        return handles.define(definition)
    kernels = [] if definition else [_kernel(planned) for planned in overloads]

    stale = private.handles_of(name)
    handles.undefine(name)
    if name in _schemas:
        private.destroy(_schemas.pop(name))
    try:
        if definition:
            return handles.define(definition)
        library = _schemas[name] = torch.library.Library(namespace, "FRAGMENT")
        for planned, kernel in zip(overloads, kernels, strict=True):
            assert planned.schema
            try:
                library.define(planned.schema.text)
            except (RuntimeError, ValueError) as error:
                raise SignatureError(f"torch rejects the schema: {error}") from None
            # A facade decomposes, so that autograd, vmap and torch.compile all meet its core op.
            keys = ["CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"]
            for key in keys if planned.implementation else ["CompositeExplicitAutograd"]:
                library.impl(planned.schema.full_name, kernel, key)
        return getattr(getattr(torch.ops, namespace), short)
    finally:
        private.forward_all_handles(stale, name)
        if stale and overloads[0].implementation:
            private.forget_compiled_code()


def aten_kernel(planned: Planned, backend: str, path: Path) -> None:
    assert planned.schema
    name, key = planned.schema.full_name, _KEYS[backend]
    facade = _kernel(planned)

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        """Says in errors that a registry has replaced this kernel, which the caller may not know."""
        try:
            return facade(*arguments, **keywords)
        except (Error, TypeError, ValueError) as error:
            place = f"{path}:{planned.entry.line}"
            error.args = (f"{error}\n{place} has replaced the {backend} kernel of {name} in this process",)
            raise

    if earlier := _overrides.pop((name, backend), None):
        private.destroy(earlier)
    library = _overrides[name, backend] = torch.library.Library("aten", "IMPL")
    for each in (key, f"Autograd{key}") if planned.entry.section == "autograd" else (key,):
        try:
            library.impl(name, kernel, each)
        except RuntimeError as error:
            raise SignatureError(f"torch refuses the kernel: {error}") from None


def _kernel(planned: Planned) -> Callable[..., Any]:
    if planned.implementation is None:
        return planned.refusal
    assert planned.schema and planned.implementation.rules
    if planned.implementation.kernel:
        handles.define(planned.implementation.kernel)
    handles.define(planned.implementation.core)
    return Facade(planned.schema, planned.implementation.core, planned.implementation.rules.outs)


def method(name: str, op: Callable[..., Any] | None) -> None:
    """Makes `op` a method of torch.Tensor. With None, removes the method that an earlier load added."""

    def call(self: torch.Tensor, /, *arguments: Any, **keywords: Any) -> Any:
        assert op
        return op(self, *arguments, **keywords)

    call.__name__, call.__qualname__, call.__doc__ = name, f"Tensor.{name}", op.__doc__
    set_attribute(torch.Tensor, name, call if op else None)


def is_free(owner: object, name: str) -> bool:
    return not hasattr(owner, name) or vars(owner).get(name, ...) is _attributes.get((owner, name))


def set_attribute(owner: object, name: str, value: object) -> None:
    """Sets an attribute, or with None removes it. One that a registry did not set is never changed."""
    if not is_free(owner, name):
        return
    if value is not None:
        setattr(owner, name, value)
        _attributes[owner, name] = value
    elif _attributes.pop((owner, name), None) and hasattr(owner, name):
        delattr(owner, name)


def torch_npu() -> object | None:
    """Imports torch_npu if it is installed. It defines names in the `npu` namespace, so it must come before our ops."""
    if "torch_npu" not in sys.modules and importlib.util.find_spec("torch_npu"):
        with contextlib.suppress(ImportError, OSError):  # installed, but CANN is not
            importlib.import_module("torch_npu")
    return sys.modules.get("torch_npu")
