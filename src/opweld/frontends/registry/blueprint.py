"""Decides what each entry becomes, and what cannot be used, before anything is registered."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from opweld.errors import Error, SignatureError
from opweld.frontends.registry import gradients, install
from opweld.frontends.registry import schema as schemas
from opweld.frontends.registry.adapter import Refusal
from opweld.frontends.registry.document import Fault
from opweld.frontends.registry.entries import (
    ATEN_SECTIONS,
    CUSTOM_SECTIONS,
    IMPLEMENTING_KEYS,
    Contents,
    Declaration,
    unknown,
)
from opweld.frontends.registry.implementation import Implementer, refusal
from opweld.frontends.registry.install import Planned
from opweld.frontends.registry.operators import recipe_of
from opweld.pytorch.tensors import with_torch_dtypes
from opweld.signature.model import Tensor
from opweld.signature.parse import parse

_KEYS_BY_BACKEND = {"NPU": ("npu", "gen_opapi"), "CPU": ("source", "cpu"), "CUDA": ("source",)}


@dataclass(frozen=True)
class Problem:
    """Something in a registry that cannot be used."""

    file: Path
    line: int
    name: str
    """The entry's name with its overload, or empty if it has no name."""
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: " + (f"{self.name}: " if self.name else "") + self.reason


class Blueprint:
    def __init__(self, path: Path, contents: Contents, namespace: str) -> None:
        self.path = path
        self.backend = contents.backend
        self.problems = [Problem(path, fault.line, "", str(fault)) for fault in contents.faults]
        self.custom: dict[str, Planned] = {}
        """The custom ops by name and overload, without the namespace."""
        self.aten: dict[str, Planned] = {}
        self._namespace = namespace
        self._namespaces: dict[str, str] = {}
        self._outlines: dict[tuple[str, str], Declaration] = {}
        self._siblings = {entry.name: entry for entry in contents.entries if entry.has("gen_opapi")}
        custom = {_short(entry) for entry in contents.entries if entry.section in CUSTOM_SECTIONS}
        self._overloads = collections.Counter(name.partition(".")[0] for name in custom)

        for entry in contents.entries:
            with self._recording_problems(entry):
                if entry.section in CUSTOM_SECTIONS:
                    self._add_custom(entry)
                elif entry.section in ATEN_SECTIONS and (_short(entry) not in custom or entry.has(*IMPLEMENTING_KEYS)):
                    self._add_aten(entry)
                else:
                    entry.check_keys()
        for planned in (*self.custom.values(), *self.aten.values()):
            if planned.implementation and planned.entry.has("backward"):
                with self._recording_problems(planned.entry, "backward"):
                    self._add_backward(planned)

    @contextlib.contextmanager
    def _recording_problems(self, entry: Declaration, key: str = "func") -> Iterator[None]:
        try:
            yield
        except Error as error:
            line = error.line if isinstance(error, Fault) else entry.keys[key].line
            self.problems.append(Problem(self.path, line, entry.name[:100], str(error)))

    def _add_custom(self, entry: Declaration) -> None:
        namespace, name, overload = schemas.split_name(entry.name)
        namespace = namespace or self._namespace
        if earlier := self.custom.get(_short(entry)):
            if earlier.entry.func == entry.func and len(entry.keys) == 1:
                return
            raise SignatureError(f"already declared at line {earlier.entry.line}")
        if self._namespaces.get(name, namespace) != namespace:
            raise SignatureError(f"this file already has a '{name}' in the namespace {self._namespaces[name]}")
        install.check_name(namespace, name, overload)
        planned = Planned(entry, f"{namespace}::{name}", refusal(entry.name, f"{self.path}:{entry.line}"))
        text = planned.name + "(" + entry.func.partition("(")[2]
        if not schemas.is_signature(entry.func):
            planned.declared = schemas.parse(entry.func, namespace)
            twin = self._outlines.setdefault((name, planned.declared.outline), entry)
            if twin is not entry:
                raise SignatureError(f"torch cannot tell it from the overload at line {twin.line}; rename an argument")
        elif overload or self._overloads[name] > 1:
            raise SignatureError("an op with a signature has no overloads; write torch schemas for them")
        else:
            planned.declared = with_torch_dtypes(parse(text, entry.types()))
        self.custom[_short(entry)] = planned
        self._namespaces[name] = namespace

        # From here on the op is declared even if its entry has a fault. Calling it then raises that fault.
        with self._recording_problems(entry):
            schema = planned.schema
            entry.check_keys()
            is_method = entry.variants()[0]
            implementer = Implementer(entry, self.path, recipe_of(entry, schema, self._siblings))
            if schema is None:
                planned.implementation = implementer.of_signature(text)
            elif entry.has(*IMPLEMENTING_KEYS):
                planned.implementation = implementer.of_schema(schema, namespace, self._overloads[name] == 1)
            if is_method:
                with self._recording_problems(entry, "variants"):
                    self._add_method(planned, name)
            return
        planned.refusal = Refusal(f"{planned.name} cannot be used: {self.problems[-1]}")

    def _add_method(self, planned: Planned, name: str) -> None:
        first = planned.declared.arguments[0] if planned.declared and planned.declared.arguments else None
        if not (first.is_tensor if isinstance(first, schemas.Argument) else isinstance(first, Tensor)):
            raise SignatureError("a method's first argument must be a tensor")
        if not install.is_free(torch.Tensor, name):
            raise SignatureError(f"torch.Tensor already has a '{name}', so this op is only a function")
        planned.is_method = True

    def _add_aten(self, entry: Declaration) -> None:
        written = schemas.parse(entry.func, "aten") if "(" in entry.func else None
        schema = schemas.of_aten(entry.name)
        entry.check_keys()
        if not entry.has(*IMPLEMENTING_KEYS):
            return
        if written and [a.name for a in written.arguments] != [a.name for a in schema.arguments]:
            raise SignatureError(f"in torch {torch.__version__} it is {schema.text}")
        if self.backend is None:
            raise SignatureError("implementing an ATen op needs backend: NPU, CPU or CUDA at the top of the file")
        if not entry.has(*_KEYS_BY_BACKEND[self.backend]):
            raise SignatureError(
                f"for the backend {self.backend} it needs {' or '.join(_KEYS_BY_BACKEND[self.backend])}"
            )
        if earlier := self.aten.get(_short(entry)):
            raise SignatureError(f"already implemented at line {earlier.entry.line}")
        if entry.has("backward") and entry.section != "autograd":
            raise entry.fault(
                "backward", "torch's own backward applies here; to replace it, list the op under autograd:"
            )
        implementer = Implementer(entry, self.path, recipe_of(entry, schema, self._siblings))
        implementation = implementer.of_schema(schema, f"aten_{self.backend.lower()}", is_alone=False)
        self.aten[_short(entry)] = Planned(entry, schema.qualified_name, Refusal(""), schema, implementation)

    def _add_backward(self, planned: Planned) -> None:
        assert planned.implementation
        name = (planned.entry.text("backward") or "").rpartition("::")[2]
        target = self.custom.get(name) or self.aten.get(name)
        if target is None:
            near = self.custom if len(self.problems) < 100 else ()  # each search goes through the whole file
            raise SignatureError(f"backward: names an {unknown('entry', name, list(self.custom)[:20], near)}")
        if target.implementation is None:
            raise SignatureError(f"its backward, {name}, has no implementation")
        core = planned.implementation.core
        backward = gradients.backward_of(core.signature, target.implementation.core.signature, target.schema)
        planned.implementation = replace(planned.implementation, core=core._replace(backward=backward))


def _short(entry: Declaration) -> str:
    return entry.name.rpartition("::")[2]
