"""The stages of `check`."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.autograd import forward_ad

from opweld import _native
from opweld.errors import ToolchainError
from opweld.kernels import builds, modes
from opweld.kernels.targets import backend_named
from opweld.kernels.user_warning import warn
from opweld.pytorch.callbacks import visible
from opweld.pytorch.copies import expecting_copies
from opweld.pytorch.handles import Op
from opweld.pytorch.ragged.array import Ragged
from opweld.pytorch.tensors import bind, map_tensors, unpack
from opweld.signature.dtypes import FP8
from opweld.testing import _candidates
from opweld.testing._compare import Comparison
from opweld.toolchain import nvrtc
from opweld.toolchain.request import Request
from opweld.tuner import settings

Tensors = dict[str, torch.Tensor]
Layout = Callable[[torch.Tensor], torch.Tensor]


def check(
    op: Callable[..., Any],
    reference: Callable[..., Any],
    /,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    every_candidate: bool | None = None,
    **kwargs: Any,
) -> None:
    """Compares `op(*args, **kwargs)` with `reference`, which gets copies of the same arguments and writes
    to them where the op does. Among several results, the reference may return None for one that is not to be compared.

    It checks values, arguments written in place and gradients: first in checked mode, then as the op normally
    runs, on strided and misaligned inputs, and on both the CPU and the GPU if there is one. Then it runs
    `torch.library.opcheck`. With no GPU it compiles the kernels for one, if NVRTC is installed.

    A difference raises AssertionError with the worst element; a finding of checked mode raises `ow.KernelError`.
    NaN fails unless `equal_nan`. By default the tolerances follow the dtype, and `atol` is multiplied by the
    median size of the expected values, kept between 1 and 100.

    Gradients are checked for the inputs that require them or, if none does and the op has a backward, for
    every floating input. They come from autograd through `reference`, as do the tangents for a `jvp=`.

    An op with `tune=` is not tuned. Its candidates that fit the call run in checked mode too: all of them if there
    are at most 32 or with `every_candidate=True`, else a choice in which each value appears; with False, none.
    """
    if every_candidate is not None and isinstance(op, Op) and "every_candidate" in op._definition.signature.own_names:
        kwargs["every_candidate"], every_candidate = every_candidate, None
    if isinstance(op, Op):
        op = next((overload for applies, overload in op._definition.overloads if applies(*args, **kwargs)), op)
    with settings.paused():
        _check(op, reference, _Case.of(op, args, kwargs), Comparison(rtol, atol, equal_nan), every_candidate)


def _check(
    op: Callable[..., Any],
    reference: Callable[..., Any],
    case: _Case,
    comparison: Comparison,
    every_candidate: bool | None,
) -> None:
    if not callable(reference):
        raise TypeError(f"the reference is a function of the op's arguments, got {type(reference).__name__}")
    expected = case.run(reference, case.device, torch.clone)
    case = replace(case, skipped=expected.skipped)
    name = getattr(op, "name", getattr(op, "__name__", "the op"))

    def stage(label: str, device: torch.device, layout: Layout = torch.clone) -> None:
        got = case.run(op, device, layout)
        if got.results != expected.results:
            raise AssertionError(f"{name} gives {got.results} results, but the reference {expected.results}")
        # A result that the op does not differentiate must not count in the reference's gradients either.
        same = got.differentiable == expected.differentiable
        wanted = expected if same else case.run(reference, case.device, torch.clone, got.differentiable)
        comparison.all(f"{name}, {label}", got.tensors, wanted.tensors)

    # First, so that a stray write is reported before it can corrupt this process.
    earlier = _checked_launches()
    with modes.checked():
        stage("in checked mode", case.device)
        if isinstance(op, Op) and op._definition.signature.tune and every_candidate is not False:
            given = list(case.arguments.items())
            call = [value for _, value in given[: case.positional]], dict(given[case.positional :])
            for candidate in _candidates.each_pinned(op, *call, every=bool(every_candidate)):
                with candidate as values:
                    stage(f"in checked mode with {values}", case.device)
    ran = [request for key, (request, count) in _checked_launches().items() if count > earlier.get(key, (None, 0))[1]]
    if not ran and isinstance(reference, Op) and not isinstance(op, Op):
        warn(f"check takes the op first and the reference second: no kernel of {reference.name} was checked")
    for device in case.devices():
        stage(f"on {device}", device)
        with expecting_copies():
            stage(f"on {device} with strided inputs", device, _strided)
            stage(f"on {device} with misaligned inputs", device, _misaligned)
    if isinstance(op, Op):
        if op._definition.jvp:
            got, wanted = case.tangents(op), case.tangents(reference)
            compared = {label: wanted.get(label, torch.zeros_like(tangent)) for label, tangent in got.items()}
            comparison.all(f"{name}, in forward mode", got, compared)
        case.opcheck(op)
    if not torch.cuda.is_available():
        _compile_for_a_gpu(ran)


def _checked_launches() -> dict[int, tuple[Request, int]]:
    """For each kernel that checked mode has loaded, its request and how often it has run."""
    loaded = (pair for each in builds.alive() for pair in each.checked)
    return {id(kernel): (request, _native.checked_launches(kernel)) for request, kernel in loaded}


def _compile_for_a_gpu(requests: list[Request]) -> None:
    """The CPU's compiler takes code that NVRTC refuses."""
    try:
        nvrtc.find()
    except ToolchainError:
        return
    for request in requests:
        if request.is_cuda and not request.has_host_code:
            backend_named("sm_90").build(request)


@dataclass(frozen=True)
class _Outcome:
    tensors: Tensors
    differentiable: frozenset[str]
    results: int
    skipped: frozenset[str]
    """The results that were None."""


@dataclass(frozen=True)
class _Case:
    op: Callable[..., Any]
    arguments: dict[str, Any]
    positional: int
    tracked: frozenset[str]
    """The arguments whose gradients are checked."""
    skipped: frozenset[str] = frozenset()
    """The results for which the reference returns None."""

    @staticmethod
    def of(op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Case:
        names = [f"#{i + 1}" for i in range(len(args))]
        if isinstance(op, Op):
            takes_a_list = any(argument.kind == "list" for argument in op._definition.signature.arguments[:1])
            if len(args) == 1 and isinstance(args[0], tuple) and not takes_a_list:
                raise TypeError(f"check takes the arguments of {op.name} one by one: check(op, reference, *arguments)")
            try:
                names = list(inspect.signature(op).bind(*args, **kwargs).arguments)[: len(args)]
            except TypeError as error:
                raise TypeError(
                    f"check takes the op, a reference, then the arguments of {op.signature}: {error}"
                ) from None
        arguments = dict(zip(names, args, strict=True)) | kwargs
        tensors = {name: _values(value) for name, value in _flat(arguments).items()}
        tracked = {name for name, tensor in tensors.items() if tensor.requires_grad}
        if not tracked and isinstance(op, Op) and op._definition.backward:
            signature, picked = op._definition.signature, op._definition.backward.names
            constant = {t.name for t in signature.inputs if t.in_place and f"grad_{t.name}" not in picked}
            floating = (name for name, tensor in tensors.items() if tensor.is_floating_point() and tensor.itemsize > 1)
            tracked = {name for name in floating if name.partition("[")[0] not in constant}
        return _Case(op, arguments, len(args), frozenset(tracked))

    @property
    def device(self) -> torch.device:
        placed = (value.device for value in _flat(self.arguments).values())
        return next(placed, torch.device("cpu"))

    def devices(self) -> Iterator[torch.device]:
        yield self.device
        if self.is_random:  # another device's generator gives other numbers
            return
        if self.device.type != "cpu":
            yield torch.device("cpu")
        elif torch.cuda.is_available():
            program = getattr(self.op._definition.forward, "program", None) if isinstance(self.op, Op) else None
            if program is None or program.cuda:
                yield torch.device("cuda")

    def copies(self, device: torch.device, layout: Layout) -> dict[str, Any]:
        def copy(name: str, value: Any) -> Any:
            if _is_list(value):
                return [copy(f"{name}[{k}]", item) for k, item in enumerate(value)]
            if isinstance(value, torch.Generator):
                return torch.Generator(value.device).set_state(value.get_state())
            if not isinstance(value, torch.Tensor | Ragged):
                return value
            tensor = layout(_values(value).detach().to(device)).requires_grad_(name in self.tracked)
            return value.to(device).with_values(tensor) if isinstance(value, Ragged) else tensor

        return {name: copy(name, value) for name, value in self.arguments.items()}

    @property
    def written(self) -> list[str]:
        """The arguments that are written in place, and whose gradients the op's backward takes."""
        if not (isinstance(self.op, Op) and self.op._definition.backward):
            return []
        inputs, picked = self.op._definition.signature.inputs, self.op._definition.backward.names
        return [tensor.name for tensor in inputs if tensor.in_place and f"grad_{tensor.name}" in picked]

    @property
    def is_random(self) -> bool:
        return isinstance(self.op, Op) and self.op._definition.signature.is_random

    def run(
        self, function: Callable[..., Any], device: torch.device, layout: Layout, only: frozenset[str] | None = None
    ) -> _Outcome:
        """Calls it, and collects its results, its arguments afterwards, and the gradients through the results in `only`
        (by default, all).
        """
        copies = self.copies(device, layout)
        leaves = _flat(copies)
        with torch.enable_grad():
            copies |= {name: _in_graph(copies[name], layout) for name in self.written if name in copies}
            results = self._results(function, copies, device)
        skipped = frozenset(label for label, result in results.items() if result is None)
        if results and len(skipped) == len(results):
            raise AssertionError("every result is None, so there is nothing to compare")
        tensors: Tensors = {}
        for label, result in results.items():
            if result is None:
                continue
            tensors[label] = torch.as_tensor(_values(result))
            if isinstance(result, Ragged):
                tensors[f"the offsets of {label}"] = result.offsets
        for name, value in _flat({name: copies[name] for name in self.written if name in copies}).items():
            tensors[f"the new value of '{name}'"] = _values(value)
        differentiable = frozenset(label for label, tensor in tensors.items() if tensor.requires_grad)
        if only is not None and not only <= differentiable:
            raise AssertionError(
                f"the reference has no gradient through {' and '.join(sorted(only - differentiable))}, so the "
                "backward cannot be checked: write it with differentiable torch operations"
            )
        if self.tracked and function is self.op and not differentiable:
            raise AssertionError(f"no result has a gradient, though {', '.join(sorted(self.tracked))} requires one")
        outputs = [tensors[label] for label in sorted(differentiable if only is None else only)]
        if outputs:
            inputs = {name: _values(leaves[name]) for name in sorted(self.tracked)}
            cotangents = [layout(_noise(output)) for output in outputs]
            gradients = torch.autograd.grad(outputs, list(inputs.values()), cotangents, materialize_grads=True)
            tensors |= {f"the gradient of '{name}'": g for name, g in zip(inputs, gradients, strict=True)}
        originals = _flat(self.arguments)
        for name, value in _flat(copies).items():
            # An input's own NaNs are no fault, so an argument that is still as it was compares as zeros.
            now, before = _values(value).detach(), _values(originals[name]).detach().to(device)
            if now.is_floating_point() and now.itemsize == 1:  # torch has few kernels for fp8
                now, before = now.double(), before.double()
            tensors[f"'{name}' after the call"] = now.where(~(now.isnan() & before.isnan()), torch.zeros_like(now))
        return _Outcome(tensors, differentiable, len(results), skipped)

    def _results(self, function: Callable[..., Any], arguments: dict[str, Any], device: torch.device) -> dict[str, Any]:
        """Calls it, and returns its results under the labels that messages use."""
        given = list(arguments.items())
        with torch.random.fork_rng([device] if device.type == "cuda" else [], self.is_random):
            returned = function(*(value for _, value in given[: self.positional]), **dict(given[self.positional :]))
        results = unpack(returned) if not isinstance(returned, Ragged) else (returned,)
        if isinstance(self.op, Op) and not self.op._definition.signature.results:
            return {}  # a reference such as `torch.Tensor.add_` returns what it wrote to
        names = [r.name for r in visible(self.op._definition.signature)[1]] if isinstance(self.op, Op) else []
        labels = [f"result {repr(names[i]) if i < len(names) else [i]}" for i in range(len(results))]
        labelled = zip(["the result"] if len(results) == 1 else labels, results, strict=True)
        return {label: None if label in self.skipped else result for label, result in labelled}

    def tangents(self, function: Callable[..., Any]) -> Tensors:
        """The tangents of its results and arguments, given one for each input whose tangent the op's jvp takes."""
        assert isinstance(self.op, Op) and self.op._definition.jvp
        picked, seeds = self.op._definition.jvp.names, itertools.count(1)

        def dual(value: Any) -> Any:
            if _is_list(value):
                return list(map(dual, value))
            if isinstance(value, Ragged):
                return value.with_values(dual(value.values))
            if (
                not isinstance(value, torch.Tensor)
                or value.itemsize == 1
                or not (value.is_floating_point() or value.is_complex())
            ):
                return value
            return forward_ad.make_dual(value.detach(), _noise(value, next(seeds)))

        with torch.no_grad(), forward_ad.dual_level():
            copies = self.copies(self.device, torch.clone)
            copies |= {name: dual(value) for name, value in copies.items() if f"tangent_{name}" in picked}
            found = {label: x for label, x in self._results(function, copies, self.device).items() if x is not None}
            found |= {f"'{name}' after the call": value for name, value in _flat(copies).items()}
            tangents = {
                label: forward_ad.unpack_dual(torch.as_tensor(_values(x))).tangent for label, x in found.items()
            }
        return {f"the tangent of {label}": tangent for label, tangent in tangents.items() if tangent is not None}

    def opcheck(self, op: Op) -> None:
        flat: dict[str, Any] = {}
        for name, value in self.copies(self.device, torch.clone).items():
            flat[name] = None if isinstance(value, torch.Generator) else _values(value)
            if isinstance(value, Ragged):
                flat[f"{name}_offsets"] = value.offsets
        if op._definition.signature.takes_device:
            flat["device"] = torch.empty(0, dtype=torch.uint8, device=flat.get("device"))
        signature = op._definition.signature
        arguments = tuple(flat.get(argument.name, argument.default) for argument in signature.arguments)
        dtypes = bind(signature, arguments).dtypes
        # opcheck's copies of the arguments are leaves, and torch cannot do its sums and comparisons in fp8.
        if self.written or any(tensor.resolve(dtypes) in FP8 for tensor in signature.tensors):
            arguments = map_tensors(signature, arguments, lambda _, tensor: tensor.detach())
        if any(tensor.resolve(dtypes) in FP8 for tensor in signature.inputs):
            torch.library.opcheck(op.torch_op, arguments, test_utils=("test_faketensor", "test_aot_dispatch_dynamic"))
        else:
            torch.library.opcheck(op.torch_op, arguments)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(item, torch.Tensor) for item in value)


def _flat(arguments: dict[str, Any]) -> dict[str, Any]:
    """The tensors, ragged or not, with lists taken apart."""
    flat: dict[str, Any] = {}
    for name, value in arguments.items():
        if _is_list(value):
            flat |= {f"{name}[{k}]": item for k, item in enumerate(value)}
        elif isinstance(value, torch.Tensor | Ragged):
            flat[name] = value
    return flat


def _in_graph(value: Any, layout: Layout) -> Any:
    """A copy that is not a leaf of autograd's graph, so that it may be written in place."""
    if _is_list(value):
        return [_in_graph(item, layout) for item in value]
    if isinstance(value, Ragged):
        return value.with_values(_in_graph(value.values, layout))
    return value if value is None else layout(value.detach()).copy_(value)


def _values(value: Any) -> Any:
    return value.values if isinstance(value, Ragged) else value


def _noise(like: torch.Tensor, seed: int = 0) -> torch.Tensor:
    """Random values that are the same on every device and at every call, and exact in every floating dtype."""
    whole = torch.randint(-16, 17, like.shape, generator=torch.Generator().manual_seed(like.numel() + 7919 * seed))
    return ((whole + 0.5) / 8).to(like.device, like.dtype)


def _strided(tensor: torch.Tensor) -> torch.Tensor:
    """The same values with their dimensions reversed in memory, and a gap after each."""
    room = tensor.new_zeros(*reversed(tensor.shape), 2)[..., 0]
    return room.permute(tuple(reversed(range(tensor.dim())))).copy_(tensor).detach()


def _misaligned(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor).detach()
