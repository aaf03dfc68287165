"""A declared op, which runs no Python: the native runtime checks the arguments, allocates and launches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opweld import _native
from opweld.errors import SignatureError, ToolchainError
from opweld.kernels import lint
from opweld.kernels.builds import Choice, OpBuilds
from opweld.kernels.parameters import Parameter
from opweld.kernels.plan import Plan
from opweld.kernels.program import Program
from opweld.kernels.targets import CPU
from opweld.pytorch import devices, private, writes
from opweld.pytorch.copies import CopyWarning
from opweld.pytorch.forward.interface import PlanOwner, Registered
from opweld.pytorch.tensors import bind, empty_tensor, map_tensors, refuse_unusable_memory
from opweld.signature.binding import Binding, Described
from opweld.signature.dtypes import NAMES_BY_CODE
from opweld.signature.launch import Launch
from opweld.signature.model import MULTIPROCESSORS, Signature
from opweld.signature.sizing import Sizing


class Declared(PlanOwner):
    def __init__(
        self,
        signature: Signature,
        program: Program,
        entry: str,
        launch: Launch,
        variants: Mapping[str, Sequence[int]],
        autotune: bool = True,
    ) -> None:
        super().__init__(CopyWarning(signature, by_name_alone=False))
        self.signature = signature
        self.program = program
        self.entry = entry
        self.launch = launch
        self.variants = variants
        self.autotune = autotune
        self.last_built: tuple[int, int, Choice] | None = None
        name = self.signature.qualified_name
        if self.signature.found:
            raise SignatureError(
                f"{name}: only the data decides '{self.signature.found[0]}', so its result cannot be allocated "
                "before the kernel runs. Use ow.op as a decorator, on a Python host side"
            )
        self.builds = OpBuilds(signature, program, entry, variants)
        self._plan = Plan(self.signature)
        self.sizing = Sizing.of(signature, launch, self.builds.values) if signature.tune else None
        for unused in (
            tuned for tuned in signature.tuned if tuned not in self.names_used(True) | self.names_used(False)
        ):
            raise SignatureError(
                f"{name}: nothing uses '{unused}' of tune=. Use it in the source, as a macro or a template parameter, "
                f"or in the launch's sizes, as in block='{unused}'"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Declared, (self.signature, self.program, self.entry, self.launch, self.variants, self.autotune)

    @functools.cached_property
    def candidates(self) -> Any:
        from opweld.pytorch.tuning.forwards import DeclaredCandidates

        return DeclaredCandidates(self)

    def names_used(self, is_cuda: bool) -> set[str]:
        """The names whose values affect the CUDA source, or the `cpu=` source."""
        launch = self.launch
        sizes = [dim for tensor in self.signature.scratch for dim in tensor.dims]
        sizes += [*launch.grid, *launch.block, launch.shared, launch.cluster] if is_cuda and self.builds.kernel else []
        return self.builds.names_taken(is_cuda).union(*(size.names for size in sizes))

    def with_signature(self, signature: Signature) -> Declared:
        """A copy that shares this op's builds. The signature must have the same names."""
        other = object.__new__(Declared)
        vars(other).update(vars(self))
        other.signature, other._plan, other.sizing = signature, Plan(signature), None
        return other

    def register(self, op: Any, signature: Signature) -> Registered:
        """Makes the runtime the op's kernel."""
        shortcut = self._shortcut(is_boxed := signature.has_only_tensors_and_numbers)
        if is_boxed:
            return Registered(lambda: _native.unregister(shortcut), shortcut, under_autocast=True)
        # torch's stable functions do not pass every kind of argument, so Python does.
        return Registered(private.register_for_every_device(op, self._kernel(shortcut)), shortcut, under_autocast=True)

    def unregistered(self) -> Callable[..., Any]:
        """The op as a function that torch does not know."""
        return self._kernel(self._shortcut(is_boxed=False))

    def _shortcut(self, is_boxed: bool) -> Callable[..., Any]:
        words = self._plan.encode(self.launch, [*self.signature.types, *self.builds.values], self.sizing)
        return _native.register(self.signature.qualified_name, words, self._plan.names, self, is_boxed)

    def _kernel(self, shortcut: Callable[..., Any]) -> Callable[..., Any]:
        signature = self.signature

        def kernel(*given: Any) -> Any:
            arguments = signature.complete(
                writes.copy_overlapping_inputs(signature, given) if signature.writes else given
            )
            results = shortcut(*arguments)
            if results is NotImplemented:
                refuse_unusable_memory(signature, arguments)
                bind(signature, arguments)
                results = shortcut(*map_tensors(signature, arguments, lambda _, x: x.as_subclass(torch.Tensor)))
            if results is NotImplemented:
                raise ToolchainError(
                    f"{signature.qualified_name}: its lists, dtypes, generators and optional scalars need tensors on "
                    f"the CPU or a CUDA device, and THPVariable_Wrap in torch {torch.__version__}"
                )
            return results

        return kernel

    def build_like(self, earlier: Declared) -> None:
        """Builds what `earlier` last ran, if this op has it too, so that a bad edit fails before it replaces it."""
        if earlier.last_built is None:
            return
        device, mode, choice = earlier.last_built
        choice = {
            **choice,
            **{name: values[0] for name, values in self.signature.tune if choice.get(name) not in values},
        }
        fits = all(choice.get(variable) in dtypes for variable, dtypes in self.signature.types.items())
        fits &= all(isinstance(choice.get(name), int) for name in self.builds.values)
        if fits and (self.program.cuda or device == CPU):
            self.load(device, mode, choice)
            self.last_built = device, mode, choice

    def load(self, device: int, mode: int, choice: Choice) -> tuple[_native.Kernel, list[tuple[str | None, Parameter]]]:
        is_cuda = self.program.uses_cuda(self.signature.qualified_name, device, mode)
        return self.builds.load(devices.backend_for(device, mode), is_cuda, choice)

    @private.never_compiled
    def build(self, wanted: Sequence[int]) -> tuple[_native.Kernel, bytes]:
        """The kernel for a device, a mode and the plan's key, and where its parameters come from."""
        device, mode, *key = wanted
        choice: dict[str, Any] = dict(zip([*self.signature.types, *self.builds.values], key, strict=True))
        choice |= {variable: NAMES_BY_CODE[choice[variable]] for variable in self.signature.types}
        kernel, parameters = self.load(device, mode, choice)
        self.last_built = device, mode, choice
        lint.after_build(self.signature, (name for name, each in parameters if name and each.can_write))
        return kernel, self._plan.sources([name for name, _ in parameters])

    @private.never_compiled
    def explain(self, given: Sequence[Any]) -> None:
        """Repeats in Python the checks and allocations that failed in the runtime, to raise a clear error."""
        binding = Binding(self.signature, [_described(value) for value in given])
        info = devices.device_info(torch.empty(0, device=binding.device))
        binding.values.setdefault(MULTIPROCESSORS, info.multiprocessors)
        binding.values |= {name: values[0] for name, values in self.signature.tune}
        held = []  # kept alive, since it may be their sum that does not fit
        for tensor in (*self.signature.results, *self.signature.scratch):
            held.append(empty_tensor(binding, tensor))
            binding.values[f"{tensor.name}_numel"] = held[-1].numel()
        for what, sizes in (("the block", self.launch.block), ("the grid", self.launch.grid)):
            for size in sizes:
                binding.size(size, what)
        binding.size(self.launch.shared, "the shared memory")
        binding.size(self.launch.cluster, "the cluster")


def _described(value: Any) -> Any:
    if isinstance(value, list):
        return [Described(*item) for item in value]
    return Described(*value) if isinstance(value, tuple) else value
