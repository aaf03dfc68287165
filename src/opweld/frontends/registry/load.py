"""`ow.load_registry`, and the namespace that it returns."""

from __future__ import annotations

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from opweld.errors import Error, SignatureError
from opweld.frontends.registry import document, entries, install
from opweld.frontends.registry.blueprint import Blueprint, Problem
from opweld.frontends.registry.install import Planned
from opweld.pytorch.forward.native import Declared
from opweld.signature.reader import suggestion

_lock = threading.RLock()


class Registry:
    """A file's custom ops, as attributes and as items. Iterating gives their names.

    `problems` is the only other public attribute, since each would hide an op of its name.
    """

    problems: tuple[Problem, ...]
    """What could not be used, in the file's order."""

    def __init__(self, plan: Blueprint, ops: Mapping[str, Callable[..., Any]]) -> None:
        self.problems = _in_order(plan)
        self._path = plan.path
        self._ops = ops
        self._replaced = sum(planned.implementation is not None for planned in plan.aten.values())
        implemented = (p.implementation for p in (*plan.custom.values(), *plan.aten.values()) if p.implementation)
        forwards = ((each.kernel or each.core).forward for each in implemented)
        self._kernels = [forward for forward in forwards if isinstance(forward, Declared)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_ops":
            raise AttributeError(name)
        if name not in self._ops:
            raise AttributeError(self._why_missing(name))
        return self._ops[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in self._ops:
            raise KeyError(self._why_missing(name))
        return self._ops[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ops)

    def __len__(self) -> int:
        return len(self._ops)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._ops]

    def __repr__(self) -> str:
        replaced = f"{self._replaced} ATen kernels replaced, " if self._replaced else ""
        return f"<opweld registry {self._path}: {len(self)} ops, {replaced}{len(self.problems)} problems>"

    def _why_missing(self, name: str) -> str:
        for problem in self.problems:
            if problem.name.rpartition("::")[2].partition(".")[0] == name:
                return f"'{name}' could not be declared: {problem}"
        return f"{self._path} has no op '{name}'{suggestion(str(name), self._ops)}"


def load_registry(path: str | os.PathLike[str], *, strict: bool = False, namespace: str | None = None) -> Registry:
    """Defines the ops of a YAML file, or replaces those of the same names. Kernels are built at their first call.

    An ATen op that the file implements runs that kernel on the file's backend for the rest of the process.

    Args:
        path: A file in the format of torch_npu's `npu_native_functions.yaml` or of op-plugin.
        strict: Raise `SignatureError`, and define nothing, if any entry cannot be used. Otherwise such
            entries are listed in the result's `problems`, with a warning.
        namespace: Where ops that name none go under `torch.ops`: by default `npu` for a file whose backend
            is the NPU, else `custom`.
    """
    path = Path(path).absolute()
    if namespace is not None and not (isinstance(namespace, str) and re.fullmatch(r"[A-Za-z]\w*", namespace, re.ASCII)):
        raise ValueError(f"namespace= is a name such as 'mylib', got {namespace!r}")
    try:
        contents = entries.read(document.read(path))
    except document.Fault as fault:
        raise SignatureError(f"{path}:{fault.line}: {fault}") from None
    torch_npu = install.torch_npu()
    with _lock:
        plan = Blueprint(path, contents, namespace or ("npu" if contents.backend == "NPU" else "custom"))
        ops = {} if strict and plan.problems else _install(plan, torch_npu)
    if strict and plan.problems:
        raise SignatureError(_summary(plan, 50))
    if plan.problems:
        warnings.warn(_summary(plan, 3) + "\nThe registry's .problems lists them.", stacklevel=2)
    return Registry(plan, ops)


def _install(plan: Blueprint, torch_npu: object | None) -> dict[str, Callable[..., Any]]:
    """Registers the plan. If an entry fails here, as when its kernel no longer compiles, the earlier op stays."""

    def failed(group: list[Planned], error: Error) -> None:
        plan.problems.append(Problem(plan.path, group[0].entry.line, group[0].entry.name, str(error)))
        for planned in group:
            planned.implementation = None

    groups: dict[str, list[Planned]] = {}
    for planned in plan.custom.values():
        groups.setdefault(planned.name.partition("::")[2], []).append(planned)
    ops = {}
    for name, overloads in groups.items():
        try:
            op = ops[name] = install.custom_op(overloads)
        except Error as error:
            failed(overloads, error)
            continue
        install.method(name, op if any(planned.is_method for planned in overloads) else None)
        if torch_npu:
            install.set_attribute(torch_npu, name, op)
    for planned in plan.aten.values():
        try:
            install.aten_kernel(planned, plan.backend or "", plan.path)
        except Error as error:
            failed([planned], error)
    return ops


def _in_order(plan: Blueprint) -> tuple[Problem, ...]:
    return tuple(sorted(plan.problems, key=lambda problem: problem.line))


def _summary(plan: Blueprint, limit: int) -> str:
    problems = _in_order(plan)
    lines = [str(problem) for problem in problems[:limit]]
    lines += [f"and {len(problems) - limit} more"] if len(problems) > limit else []
    return f"{len(problems)} problem{'s' if len(problems) > 1 else ''} in the registry:\n" + "\n".join(lines)
