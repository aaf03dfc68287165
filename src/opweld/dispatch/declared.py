"""An op whose host side is its declaration: the native runtime checks, allocates and launches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from opweld import _native
from opweld.dispatch import devices, slips, torch_private
from opweld.dispatch.copies import CopyWarning
from opweld.dispatch.described import empty_results
from opweld.dispatch.entry import Entry
from opweld.dispatch.plan import Plan
from opweld.dispatch.program import Program
from opweld.dispatch.registered import Registered
from opweld.errors import SignatureError
from opweld.signature.binding import Binding, Described
from opweld.signature.dtypes import DTYPES, dtype_name
from opweld.signature.launch import Launch
from opweld.signature.model import Signature
from opweld.toolchain.request import Request

_DTYPE_NAMES = {dtype.code: name for name, dtype in DTYPES.items()}

Choice = Mapping[str, Any]
"""A dtype's name for each type variable, and a number for each template value."""


class Declared:
    def __init__(
        self, signature: Signature, program: Program, entry: str, launch: Launch, variants: Mapping[str, Sequence[int]]
    ) -> None:
        self.signature = signature
        self.program = program
        self.entry = entry
        self.launch = launch
        self.variants = variants
        self.last_built: tuple[int, int, Choice] | None = None
        name = self.signature.qualified_name
        if self.signature.found:
            raise SignatureError(
                f"{name}: only the data decides '{self.signature.found[0]}', so its result cannot be allocated "
                "before the kernel runs. Use ow.op as a decorator, on a Python host side"
            )
        sources = {True: self.program.cuda, False: self.program.cpu}
        self._entries = {
            is_cuda: Entry.find(self.signature, source, self.entry, is_cuda)
            for is_cuda, source in sources.items()
            if source is not None
        }
        self._plan = Plan(self.signature)
        for key, values in self.variants.items():
            if key not in self._values:
                raise SignatureError(f"{name}: variants= names '{key}', which is no template value of the entry")
            if not isinstance(values, Sequence) or not values or not all(isinstance(v, int) for v in values):
                raise SignatureError(f"{name}: variants= gives '{key}' a tuple of ints, got {values!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Declared, (self.signature, self.program, self.entry, self.launch, self.variants)

    @property
    def kernel(self) -> Entry | None:
        """The entry of the CUDA source, unless it is a host function."""
        entry = self._entries.get(True)
        return entry if entry and entry.function.is_kernel else None

    @cached_property
    def _values(self) -> list[str]:
        named = (name for entry in self._entries.values() for name in entry.template_values(self.signature))
        return list(dict.fromkeys(named))

    def register(self, op: Any, signature: Signature) -> Registered:
        """Makes the runtime the op's kernel."""
        words = self._plan.encode(self.launch, [*self.signature.types, *self._values])
        name, copies = signature.qualified_name, CopyWarning(signature, by_name_alone=False)
        on_copy = torch_private.never_compiled(lambda *told: copies.consider(*told)) if copies.is_possible else None
        shortcut = _native.register(name, words, self._plan.names, self._specialise, self._explain, on_copy)
        return Registered(lambda: _native.unregister(shortcut), shortcut, under_autocast=True)

    def requests(self, arch: str, chosen: Choice) -> Iterator[Request]:
        """A build for each combination of the dtypes and `variants` that `chosen` leaves open."""
        options: dict[str, Sequence[Any]] = {**self.signature.types, **self.variants}
        for name, value in chosen.items():
            is_dtype = dtype_name(value) in self.signature.types.get(name, ())
            if not is_dtype and not (name in self._values and isinstance(value, int)):
                raise ValueError(f"{self.signature.qualified_name} has no build with {name}={value!r}")
            options[name] = [dtype_name(value) if is_dtype else value]
        is_cuda = self.program.uses_cuda(self.signature.qualified_name, devices.HOST if arch == "cpu" else 0, 0)
        for name in self._entries[is_cuda].template_values(self.signature):
            scalar = next((scalar for scalar in self.signature.scalars if scalar.name == name), None)
            if scalar and (scalar.kind == "bool" or scalar.has_default):
                options.setdefault(name, (False, True) if scalar.kind == "bool" else (scalar.default,))
            if name not in options:
                raise ValueError(f"{self.signature.qualified_name}: give {name}=, or list its values in variants=")
        for values in itertools.product(*options.values()):
            yield self._request(is_cuda, dict(zip(options, values, strict=True)))

    def build_like(self, earlier: Declared) -> None:
        """Builds what `earlier` last ran, if this op has it too, so that a bad edit fails before it replaces it."""
        if earlier.last_built is None:
            return
        device, mode, choice = earlier.last_built
        fits = all(choice.get(variable) in dtypes for variable, dtypes in self.signature.types.items())
        fits &= all(isinstance(choice.get(name), int) for name in self._values)
        if fits and (self.program.cuda or device == devices.HOST):
            self._load(device, mode, choice)

    def _load(self, device: int, mode: int, choice: Choice) -> tuple[_native.Kernel, tuple[str, ...]]:
        """The kernel, and the names of its parameters."""
        is_cuda = self.program.uses_cuda(self.signature.qualified_name, device, mode)
        parameters = self._entries[is_cuda].function.parameters
        kernel = devices.load_kernel(devices.backend_for(device, mode), self._request(is_cuda, choice), parameters)
        self.last_built = device, mode, choice
        return kernel, parameters

    def _request(self, is_cuda: bool, choice: Choice) -> Request:
        entry = self._entries[is_cuda]
        dtypes = {variable: choice[variable] for variable in self.signature.types}
        values = {name: choice[name] for name in entry.template_values(self.signature)}
        return Request(
            label=self.signature.qualified_name,
            source=entry.source,
            options=self.program.options,
            entry=entry.function.name,
            template=entry.template_arguments(dtypes, values),
            is_kernel=entry.function.is_kernel,
            is_cuda=is_cuda,
        )

    @torch_private.never_compiled
    def _specialise(self, device: int, mode: int, *key: int) -> tuple[_native.Kernel, tuple[int, ...]]:
        choice: dict[str, Any] = dict(zip([*self.signature.types, *self._values], key, strict=True))
        choice |= {variable: _DTYPE_NAMES[choice[variable]] for variable in self.signature.types}
        kernel, parameters = self._load(device, mode, choice)
        slips.after_build(self.signature, itertools.compress(parameters, _native.writable(kernel)))
        return kernel, self._plan.sources(parameters)

    @torch_private.never_compiled
    def _explain(self, *given: Any) -> None:
        """Does slowly what the runtime failed at, to raise the reason."""
        binding = Binding(self.signature, [Described(*v) if isinstance(v, tuple) else v for v in given])
        for result, tensor in zip(self.signature.results, empty_results(binding), strict=True):
            binding.values[f"{result.name}_numel"] = tensor.numel()
        for what, sizes in (("the block", self.launch.block), ("the grid", self.launch.grid)):
            for size in sizes:
                binding.size(size, what)
        binding.size(self.launch.shared, "the shared memory")
