"""Makes every build request of an op or a module, and keeps the kernels that have been loaded."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from opweld import _native
from opweld.backends import interface
from opweld.backends.interface import Backend
from opweld.errors import CompileError, SignatureError
from opweld.kernels import macros, parameters
from opweld.kernels.build import Build
from opweld.kernels.function import EntryFunction
from opweld.kernels.parameters import Parameter
from opweld.kernels.program import Program
from opweld.kernels.targets import CPU, backend_named
from opweld.kernels.user_warning import warn
from opweld.signature.dtypes import DTYPES, dtype_name
from opweld.signature.expression import Expression, read_expression
from opweld.signature.model import Signature
from opweld.signature.names import check_names
from opweld.signature.reader import Reader
from opweld.signature.tune import Tune
from opweld.source import structs
from opweld.source.heads import Compiled
from opweld.source.reach import with_headers
from opweld.source.scan import Function, TemplateParameter, scan
from opweld.source.structs import Fields, Structs
from opweld.source.text import Source
from opweld.toolchain.request import Options, Request

Choice = Mapping[str, Any]
"""One build's settings: a dtype's name for each type variable, and a number for each compiled-in value."""

_alive: weakref.WeakSet[Builds] = weakref.WeakSet()


def alive() -> list[Builds]:
    """The builds of every op and module in this process."""
    return list(_alive)


class Builds:
    def __init__(self) -> None:
        self.checked: list[tuple[Request, _native.Kernel]] = []
        """The kernels that were loaded for checked mode."""
        _alive.add(self)

    def _load(
        self, backend: Backend, request: Request, names: Callable[[int], tuple[tuple[str, ...], Fields]]
    ) -> tuple[_native.Kernel, list[Parameter], Fields]:
        """`names(head)` returns the parameter names and struct fields of the head that was compiled."""
        if isinstance(backend, interface.Intercepting):
            kernel, described, fields = self._load(backend.inner, request, names)
            if request.is_cuda:
                kernel = backend.replace(request, kernel, lambda other: self._load(other, request, names)[0])
            return kernel, described, fields
        if os.path.isdir(bundle := f"{request.source.file}.opweld"):  # the source came in a wheel
            from opweld.backends import prebuilt

            kernel, head = prebuilt.load(backend, request, Path(bundle))
        else:
            kernel, head = interface.from_source(backend, request)
        own, fields = names(head)
        described = parameters.described(_native.parameter_codes(kernel), own, fields)
        _native.name_parameters(kernel, *parameters.flat_names(described))
        if getattr(backend, "checked", False) and not getattr(backend, "profiled", False):
            self.checked.append((request, kernel))
        return kernel, described, fields


class GlueBuilds(Builds):
    """A host function in generated text, which is not scanned."""

    def __init__(self, label: str, source: Source, options: Options, entry: str, is_cuda: bool) -> None:
        super().__init__()
        self.request = Request(label, source, options, entry, (), False, is_cuda)

    def load(self, backend: Backend, names: tuple[str, ...]) -> _native.Kernel:
        return self._load(backend, self.request, lambda _: (names, {}))[0]


class OpBuilds(Builds):
    """A declared op's builds: one for each source, set of dtypes and set of compiled-in values."""

    def __init__(
        self, signature: Signature, program: Program, entry: str, variants: Mapping[str, Sequence[int]]
    ) -> None:
        super().__init__()
        self.signature = signature
        self.program = program
        self.variants = variants
        self._loaded: dict[tuple[Backend, Request], tuple[_native.Kernel, list[tuple[str | None, Parameter]]]] = {}
        sources = {True: program.cuda, False: program.cpu}
        self._entries = {
            is_cuda: EntryFunction.find(signature, source, entry, is_cuda, program.structs(is_cuda))
            for is_cuda, source in sources.items()
            if source
        }
        self._macros = {is_cuda: self._tuned_macros(entry) for is_cuda, entry in self._entries.items()}
        self.values = list(dict.fromkeys(name for is_cuda in self._entries for name in self.template_values(is_cuda)))
        """The dimensions, scalars and tuned names that are compiled in."""
        name = signature.qualified_name
        for key, values in variants.items():
            if key not in self.values:
                raise SignatureError(
                    f"{name}: variants= names '{key}', but the entry has no template value of that name"
                )
            if not isinstance(values, Sequence) or not values or not all(isinstance(v, int) for v in values):
                raise SignatureError(f"{name}: variants= gives '{key}' a tuple of ints, got {values!r}")

    def _tuned_macros(self, entry: EntryFunction) -> tuple[str, ...]:
        """The tuned names that this source gets as macros. Warns of those to which it gives a value of its own."""
        names = [name for name in self.signature.tuned if name not in entry.names_taken]
        uses = macros.tuned_uses(with_headers(entry.source, self.program.options.include_dirs), names)
        for name in uses.fixed:
            warn(
                f"{self.signature.qualified_name} has '{name}' in tune=, but its source gives {name} a fixed value, "
                f"which tuning cannot change. Remove that definition: {name} is then a macro with the tuned value"
            )
        return uses.undeclared

    @property
    def kernel(self) -> EntryFunction | None:
        """The entry of the CUDA source, unless it is a host function."""
        entry = self._entries.get(True)
        return entry if entry and entry.function.is_kernel else None

    def load(
        self, backend: Backend, is_cuda: bool, choice: Choice
    ) -> tuple[_native.Kernel, list[tuple[str | None, Parameter]]]:
        """Returns the kernel, and its parameters in the form of `parameters.bound`."""
        request = self._request(is_cuda, choice)
        if (backend, request) not in self._loaded:  # the tuner's winner was loaded for its trial already
            kernel, described, fields = self._load(backend, request, lambda head: self.names(is_cuda, head))
            self._loaded[backend, request] = kernel, parameters.bound(request.label, described, fields)
        return self._loaded[backend, request]

    def template_values(self, is_cuda: bool) -> list[str]:
        """The names in `values` that this source takes, as template parameters or as macros."""
        return [*self._entries[is_cuda].template_values(self.signature), *self._macros[is_cuda]]

    def names_taken(self, is_cuda: bool) -> set[str]:
        """The names whose values this source receives, in any way."""
        return {*self._entries[is_cuda].names_taken, *self._macros[is_cuda]} if is_cuda in self._entries else set()

    def names(self, is_cuda: bool, number: int) -> tuple[tuple[str, ...], Fields]:
        head = self._entries[is_cuda].head(self.signature, number, is_cuda)
        return head.function.parameters, head.fields

    def requests(self, arch: str, chosen: Choice) -> Iterator[Request]:
        """A build for each combination of the dtypes, `variants` and tuned values that `chosen` leaves open."""
        return (request for request, _ in self.choices(arch, chosen))

    def compile(self, arch: str, chosen: Choice) -> list[Build]:
        """Builds all of `requests(arch, chosen)`. Raises if none has parameter types that fit the signature."""
        backend, mismatches, built = backend_named(arch), [], []
        wanted = list(self.choices(arch, chosen))
        tuned = [name for name in self.signature.tuned if name not in chosen]
        for request, choice, build, (codes, head) in _build_all(backend, arch, wanted, tuned):
            built.append(build)
            try:
                names, fields = self.names(request.is_cuda, head)
                flat = parameters.bound(request.label, parameters.described(codes, names, fields), fields)
                parameters.check_bound(self.signature, choice, flat)
            except SignatureError as mismatch:
                mismatches.append(mismatch)
        if len(mismatches) == len(built):
            raise mismatches[0]
        return built

    def choices(self, arch: str, chosen: Choice) -> Iterator[tuple[Request, Choice]]:
        """As `requests`, each with its dtypes and values."""
        label = self.signature.qualified_name
        options: dict[str, Sequence[Any]] = {**self.signature.types, **self.variants}
        for name, value in chosen.items():
            is_dtype = dtype_name(value) in self.signature.types.get(name, ())
            if not is_dtype and not (name in (*self.values, *self.signature.tuned) and isinstance(value, int)):
                raise ValueError(f"{label} has no build with {name}={value!r}")
            options[name] = [dtype_name(value) if is_dtype else value]
        is_cuda = self.program.uses_cuda(label, CPU if arch == "cpu" else 0, 0)
        compiled = self.template_values(is_cuda)
        options |= {name: values for name, values in self.signature.tune if name in compiled and name not in options}
        for name in compiled:
            scalar = next((scalar for scalar in self.signature.scalars if scalar.name == name), None)
            if scalar and (scalar.kind == "bool" or scalar.has_default):
                options.setdefault(name, (False, True) if scalar.kind == "bool" else (scalar.default,))
            if name not in options:
                raise ValueError(f"{label}: give {name}=, or list its values in variants=")
        choices = [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]
        condition = self.signature.requires if self.signature.requirement_is_tuned else None
        for choice in [choice for choice in choices if may_hold(condition, choice)] or choices[:1]:
            yield self._request(is_cuda, choice), choice

    def _request(self, is_cuda: bool, choice: Choice) -> Request:
        entry = self._entries[is_cuda]
        dtypes = {variable: choice[variable] for variable in self.signature.types}
        values = {name: choice[name] for name in entry.template_values(self.signature)}
        options, tuned = self.program.options, [(name, str(int(choice[name]))) for name in self._macros[is_cuda]]
        shown = f"[{', '.join(map('='.join, tuned))}]" if tuned else ""
        return Request(
            label=self.signature.qualified_name + shown,
            source=entry.source,
            options=options._replace(defines=(*options.defines, *tuned)),
            entry=entry.function.name,
            template=entry.template_arguments(dtypes, values),
            is_kernel=entry.function.is_kernel,
            is_cuda=is_cuda,
            compiled=entry.compiled(dtypes, values),
        )


def may_hold(condition: Expression | None, choice: Choice) -> bool:
    """False only if the condition is known to fail. It is unknown if it has a name that only a call can give."""
    values = {f"sizeof({name})": dtype.size for name, dtype in DTYPES.items()}
    values |= {f"sizeof({name})": DTYPES[value].size for name, value in choice.items() if isinstance(value, str)}
    try:
        return condition is None or bool(condition.evaluate(values | dict(choice)))
    except KeyError:
        return True


def _build_all(
    backend: Backend, arch: str, wanted: Sequence[tuple[Request, Choice]], tuned: Sequence[str]
) -> Iterator[tuple[Request, Choice, Build, tuple[Sequence[int], int]]]:
    """Builds the requests in parallel. Yields each with its build and the result of `parameters.of_build`.

    A candidate that does not compile is left out with a warning, unless it has the default `tuned` values.
    """
    from opweld.toolchain import process

    def build(request: Request, choice: Choice) -> tuple[Build, tuple[Sequence[int], int]]:
        entry = backend.build(request)
        return Build.of(request, arch, entry, choice), parameters.of_build(backend, request, entry)

    with process.build_pool(process.jobs()) as pool:
        for (request, choice), job in zip(wanted, [pool.submit(build, *each) for each in wanted], strict=True):
            try:
                yield request, choice, *job.result()
            except CompileError as error:
                if all(choice.get(name) == wanted[0][1].get(name) for name in tuned):
                    raise
                values = ", ".join(f"{name}={choice[name]}" for name in tuned if name in choice)
                warn(f"with {values}, {request.written_instance} does not build: {str(error).splitlines()[0]}")


class Instance(NamedTuple):
    """A function of a module, with its template arguments as C++."""

    name: str
    template: tuple[str, ...] = ()


class ModuleBuilds(Builds):
    """A module's builds: one for each instance that is launched or called."""

    def __init__(self, program: Program, tune: Tune = (), requires: str | None = None, autotune: bool = True) -> None:
        super().__init__()
        self.program = program
        self.tune = tune
        self.requires = requires
        self.autotune = autotune
        self.tuners: dict[Any, Any] = {}
        """The tuners, by instance and by the tuned names that its launch uses."""
        self.requirement: Expression | None = None
        if requires is not None:
            reader = Reader(requires, "requires= of a module")
            self.requirement = read_expression(reader, condition=True)
            reader.expect("", "an operator or the end")
            named = [name for function in self.functions for name in function.parameters]
            check_names(reader, self.requirement, [*dict(tune), *named, *(f"{name}_numel" for name in named)], ())
        for source in (source for source in (program.cuda, program.cpu) if source and tune):
            uses = macros.tuned_uses(with_headers(source, program.options.include_dirs), dict(tune))
            for name in (*uses.undeclared, *uses.fixed):
                warn(
                    f"a module has '{name}' in tune=, but its source uses {name} as a macro or a constant, which "
                    f"tuning does not set. Make it a template parameter, as in template <int {name}>, or use ow.op"
                )
        self.variants: dict[str, tuple[str, ...]] = {}
        """The template arguments that a wheel is to hold, by parameter."""
        self.named: dict[Instance, None] = {}
        """The instances that the program has named, in order."""

    @cached_property
    def _functions(self) -> dict[bool, list[Function]]:
        sources = {True: self.program.cuda, False: self.program.cpu}
        return {is_cuda: scan(source.text) if source else [] for is_cuda, source in sources.items()}

    @property
    def functions(self) -> list[Function]:
        """The functions that the sources define in their own text, not in headers or macros."""
        return [*self._functions[True], *self._functions[False]]

    def defined(self, name: str, is_cuda: bool) -> list[Function]:
        return [function for function in self._functions[is_cuda] if function.answers_to(name)]

    def _first(self, name: str) -> Function | None:
        return next((function for function in self.functions if function.answers_to(name)), None)

    def _template(self, name: str) -> tuple[TemplateParameter, ...]:
        found = self._first(name)
        return found.template if found else ()

    def parameter_names(self, name: str) -> tuple[str, ...]:
        found = self._first(name)
        return found.parameters if found else ()

    def tuned_parameters(self, name: str) -> list[str]:
        """The function's template parameters that are in `tune=`."""
        return [parameter.name for parameter in self._template(name) if parameter.name in dict(self.tune)]

    def untuned_needed(self, name: str) -> int:
        """How many template arguments an open instance must be given."""
        return sum(not each.default and each.name not in dict(self.tune) for each in self._template(name))

    def is_open(self, instance: Instance) -> bool:
        """Whether the tuner completes this instance. It does not if arguments are given for tuned parameters too."""
        if not self.tune or self._first(instance.name) is None:
            return False
        tuned = len(self.tuned_parameters(instance.name))
        return not tuned or len(instance.template) <= len(self._template(instance.name)) - tuned

    def completed(self, instance: Instance, candidate: Mapping[str, int]) -> Instance:
        """Fills in an open instance's tuned template arguments from a candidate."""
        given, tuned, arguments = list(instance.template), self.tuned_parameters(instance.name), list[str]()
        for parameter in self._template(instance.name) if tuned else ():
            if parameter.name in tuned:
                arguments.append(str(int(candidate[tuned.pop(0)])))
            elif given or (tuned and parameter.default):
                arguments.append(given.pop(0) if given else " ".join(parameter.default))
            elif not parameter.default:
                raise CompileError(f'{instance.name} needs its template argument {parameter.name}: module["name", ...]')
        return Instance(instance.name, (*arguments, *given))

    def is_host_function(self, name: str) -> bool:
        return any(not function.is_kernel for function in self.defined(name, is_cuda=True))

    def load(self, backend: Backend, instance: Instance, request: Request) -> tuple[_native.Kernel, list[Parameter]]:
        return self._load(backend, request, lambda _: self.names(instance, request.is_cuda))[:2]

    @cached_property
    def _structs(self) -> dict[bool, Structs]:
        return {is_cuda: self.program.structs(is_cuda) for is_cuda, found in self._functions.items() if found}

    def names(self, instance: Instance, is_cuda: bool) -> tuple[tuple[str, ...], Fields]:
        found = self.defined(instance.name, is_cuda)
        return (found[0].parameters, self._structs[is_cuda].of(found[0], instance.template)) if found else ((), {})

    def compile(self, instance: Instance, arch: str) -> list[Build]:
        in_cpu = bool(self.defined(instance.name, is_cuda=False))
        is_called = self.is_host_function(instance.name) or (arch == "cpu" and in_cpu)
        tuned = self.tuned_parameters(instance.name) if self.is_open(instance) else []
        choices = [
            dict(zip(tuned, each, strict=True)) for each in itertools.product(*map(dict(self.tune).__getitem__, tuned))
        ]
        wanted = []
        for choice in [choice for choice in choices if may_hold(self.requirement, choice)] or choices[:1]:
            complete = self.completed(instance, choice) if tuned else instance
            wanted.append((self.request(complete, not is_called, arch != "cpu"), choice))
        built = []
        for request, _, build, (codes, _) in _build_all(backend_named(arch), arch, wanted, tuned):
            names = self.names(Instance(instance.name, request.template), request.is_cuda)
            parameters.check_passable(instance.name, parameters.described(codes, *names))
            built.append(build)
        return built

    def request(self, instance: Instance, is_kernel: bool, prefers_cuda: bool) -> Request:
        """A function from a header or a macro is left for the compiler to find."""
        program, (name, template) = self.program, instance
        in_cuda, in_cpu = (self.defined(name, is_cuda) for is_cuda in (True, False))
        is_global = bool(in_cuda) and in_cuda[0].is_kernel
        if is_kernel and (program.cuda is None or (not is_global and (in_cuda or in_cpu))):
            raise TypeError(f"{name} is not a __global__ function of the module's CUDA source, so it has no launch")
        if is_global and not (is_kernel or in_cpu):
            raise TypeError(
                f"{name} is not a function of cpu= nor a host function; launch a kernel as {name}[grid, block](...)"
            )
        is_host = bool(in_cuda) and not is_global
        is_cuda = is_kernel or program.cpu is None or (is_host and (prefers_cuda or not in_cpu))
        source, found = (program.cuda, in_cuda) if is_cuda else (program.cpu, in_cpu)
        assert source is not None
        if found and not template and any(not parameter.default for parameter in found[0].template):
            names = ", ".join(parameter.name for parameter in found[0].template)
            raise CompileError(f'{source.place(found[0].line)}: {name} is a template: write module["{name}", {names}]')
        if found and template and not any(function.template for function in found):
            raise CompileError(
                f"{source.place(found[0].line)}: {name} is not a template, but was given "
                f"<{', '.join(template)}>; a launch is {name}[grid, block](...)"
            )
        glue = structs.glue(self.names(instance, is_cuda)[1])
        entry, compiled = found[0].name if found else name, Compiled(source.text + glue, template) if glue else None
        return Request(name, source, program.options, entry, template, is_kernel, is_cuda, compiled=compiled)

    def listed_instances(self, function: Function) -> list[Instance]:
        """Each combination of `variants`, with and without the parameters that have defaults."""
        template = [parameter for parameter in function.template if parameter.name not in dict(self.tune)]
        listed = itertools.takewhile(lambda parameter: parameter.name in self.variants, template)
        values = [self.variants[parameter.name] for parameter in listed]
        counts = range(sum(not parameter.default for parameter in template), len(values) + 1)
        return [Instance(function.name, each) for count in counts for each in itertools.product(*values[:count])]

    def requests(self, instance: Instance) -> Iterator[tuple[Request, bool]]:
        """Every request that a use of the instance can make, and whether it is for a GPU."""
        in_cuda, in_cpu = (self.defined(instance.name, is_cuda) for is_cuda in (True, False))
        if not instance.template and any(not p.default for f in (*in_cuda, *in_cpu) for p in f.template):
            return
        is_unseen = not in_cuda and not in_cpu  # it comes from a header or a macro
        is_kernel = in_cuda[0].is_kernel if in_cuda else is_unseen and self.program.cuda is not None
        if is_kernel or in_cuda:
            yield self.request(instance, is_kernel, prefers_cuda=True), True
        if is_kernel:
            yield self.request(instance, is_kernel=True, prefers_cuda=True), False
        if in_cpu or not is_kernel:
            yield self.request(instance, is_kernel=False, prefers_cuda=False), False
