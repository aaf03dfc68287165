"""An op whose host side is a Python function."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from opweld import _native
from opweld.errors import SignatureError
from opweld.kernels import modes
from opweld.kernels.plan import Plan
from opweld.pytorch import private, writes
from opweld.pytorch.callbacks import picked, visible
from opweld.pytorch.copies import CopyWarning
from opweld.pytorch.forward.interface import PlanOwner, Registered, ReplaySkipped
from opweld.pytorch.ragged.array import Ragged, unchecked
from opweld.pytorch.ragged.offsets import check_same_rows
from opweld.pytorch.tensors import bind, describe, given_tensors, pack, refuse_unusable_memory, unpack
from opweld.signature.binding import Binding
from opweld.signature.model import DEVICE, Scalar, Signature, Tensor
from opweld.signature.sizing import Sizing

if TYPE_CHECKING:
    from opweld.pytorch.forward.recording import Recording

_dense_copy = functools.partial(torch.clone, memory_format=torch.contiguous_format)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.data_ptr() & 15


class HostSide(PlanOwner):
    def __init__(
        self, signature: Signature, function: Callable[..., Any], replay: bool = False, autotune: bool = True
    ) -> None:
        super().__init__(CopyWarning(signature, by_name_alone=True))
        self.signature = signature
        self.replay = replay
        self.function = function
        self.autotune = autotune
        self.sizing = Sizing.of(signature, None, ()) if signature.tune else None
        arguments, self._results = visible(signature)
        for result in self._results:
            if result.fill is not None:
                raise SignatureError(
                    f"{signature.qualified_name}: a host side allocates '{result.name}' itself, so it is not pre-filled"
                )
        offered = [*(argument.name for argument in arguments), *signature.dimensions, *signature.tuned]
        names = picked(self.function, offered, f"the host side of {signature.qualified_name}")
        for unused in (name for name in signature.tuned if name not in names):
            raise SignatureError(f"the host side of {signature.qualified_name} has no parameter '{unused}' of tune=")
        self._dimensions = [name for name in (*signature.dimensions, *signature.tuned) if name in names]
        self._names = [argument.name for argument in signature.arguments]
        self._ragged = [(tensor.name, tensor.offsets) for tensor in signature.inputs if tensor.offsets]
        self._run = self._by_position([argument for argument in arguments if argument.name in names])
        plan = Plan(signature)
        words = plan.encode(None, self._dimensions, self.sizing)
        callbacks = self._run, self._normalize, self._make_dense, self._record if replay else None
        self._fast_path = _native.host_side(signature.qualified_name, words, plan.names, self, *callbacks)

    def __reduce__(self) -> tuple[Any, ...]:
        return HostSide, (self.signature, self.function, self.replay, self.autotune)

    @functools.cached_property
    def candidates(self) -> Any:
        from opweld.pytorch.tuning.forwards import HostSideCandidates

        return HostSideCandidates(self)

    def register(self, op: Any, signature: Signature) -> Registered:
        """Makes the function the op's kernel."""

        def kernel(*given: Any) -> Any:
            return self.call(
                *signature.complete(writes.copy_overlapping_inputs(signature, given) if signature.writes else given)
            )

        return Registered(private.register_for_every_device(op, kernel), self._fast_path)

    def call(self, *arguments: Any) -> Any:
        results = self._fast_path(*arguments)
        return self._slow_path(arguments) if results is NotImplemented else results

    def rehearse(self, arguments: Sequence[Any], binding: Binding) -> None:
        """Records a call and drops the record, which builds the kernels that it launches."""
        self._record(*arguments, *(binding.values[name] for name in self._dimensions))

    def _by_position(self, taken: list[Tensor | Scalar]) -> Callable[..., Any]:
        """The function as the runtime calls it: flat arguments and dimensions in, flat results out."""
        values = {name: name for name in (*(argument.name for argument in taken), *self._dimensions)}
        for name, offsets in self._ragged:
            if name in values:
                values[name] = f"None if {name} is None else _ragged({name}, {offsets})"
        if self.signature.takes_device and DEVICE in values:
            values[DEVICE] = f"_cpu if {DEVICE} is None else {DEVICE}.device"
        call = f"_function({', '.join(f'{name}={value}' for name, value in values.items())})"
        if any(result.offsets for result in self._results):
            call = f"_flatten({call}, {{{', '.join(f'{offsets!r}: {offsets}' for _, offsets in self._ragged)}}})"
        names = {
            "_function": self.function,
            "_flatten": self._flatten,
            "_ragged": unchecked,
            "_cpu": torch.device("cpu"),
        }
        text = f"lambda {', '.join([*self._names, *self._dimensions])}: {call}"
        return private.never_compiled(eval(compile(text, f"<{self.signature.qualified_name}>", "eval"), names))

    @private.never_compiled
    def _record(self, *given: Any) -> tuple[Any, ...] | None:
        """Takes the same arguments as `_run`. None if the function asks not to be replayed."""
        from opweld.pytorch.forward.recording import Recording  # imported late, as few programs need it

        arguments, dimensions = given[: len(self._names)], given[len(self._names) :]
        values = dict(zip(self._dimensions, dimensions, strict=True))
        return self.record(Recording(self.signature, arguments), arguments, values)

    def record(
        self, recording: Recording, arguments: Sequence[Any], values: Mapping[str, Any]
    ) -> tuple[Any, ...] | None:
        """The record's words, then its kernels. `values` has the dimensions and the tuned names."""
        try:
            with recording.running():
                returned = self._run(*recording.arguments, *(values[name] for name in self._dimensions))
        except ReplaySkipped:
            return None
        results = self._tensors(returned)
        bind(self.signature, arguments).accept([describe(result) for result in results])
        return recording.encode(results)

    def _slow_path(self, arguments: tuple[Any, ...]) -> Any:
        """For arguments that are wrong or need writing back, and for checked mode."""
        from opweld.pytorch.forward import checked

        binding = bind(self.signature, arguments)
        given = dict(zip(self._names, arguments, strict=True))
        flat = self._dense(given)
        if self.signature.tune:
            binding.values.update(zip(self.signature.tuned, self.choose(arguments)[0], strict=True))
        read_only = {name: x for item, name, x in given_tensors(self.signature, [*flat.values()]) if not item.in_place}
        is_checked = modes.current() is modes.Mode.CHECKED
        with checked.watching(read_only) if is_checked else contextlib.nullcontext():
            returned = [self._run(*flat.values(), *(binding.values[name] for name in self._dimensions))]
            results = self._normalize(arguments, returned, binding)
            if is_checked:
                named = zip((result.name for result in self.signature.results), unpack(results), strict=True)
                checked.refuse_unwritten(self.signature.qualified_name, named)
        writes.copy_back(self.signature, arguments, [*flat.values()])
        return results

    @private.never_compiled
    def _normalize(self, given: tuple[Any, ...], returned: list[Any], binding: Binding | None = None) -> Any:
        """Checks the results, and makes them as the schema promises: contiguous, and sharing memory with nothing.

        They come as the one item of a list, so that the caller does not keep them alive.
        """
        results = [result.data for result in self._tensors(returned.pop())]
        (binding or bind(self.signature, given[: len(self._names)])).accept([describe(result) for result in results])
        for i, result in enumerate(results):
            is_plain = result.is_contiguous() and not (result.storage_offset() or result.is_conj() or result.is_neg())
            if not is_plain or private.may_share_memory(result):
                results[i] = _dense_copy(result)
        return pack(results)

    @private.never_compiled
    def _make_dense(self, index: int, arguments: Sequence[Any]) -> torch.Tensor:
        if self._copies.is_possible:
            self._copies.consider(index, arguments[index].stride(), [describe(value) for value in arguments])
        return _dense_copy(arguments[index])

    def _dense(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments, with contiguous, 16-byte-aligned copies where needed."""
        flat, arguments = given.copy(), tuple(given.values())
        writes.refuse_overlaps(self.signature, arguments)
        refuse_unusable_memory(self.signature, arguments)
        for tensor in self.signature.inputs:
            value = given[tensor.name]
            if tensor.kind == "list":
                flat[tensor.name] = [item if _is_dense(item) else _dense_copy(item) for item in value]
            elif value is not None and not _is_dense(value):
                flat[tensor.name] = self._make_dense(self._names.index(tensor.name), arguments)
        for name, offsets in self._ragged:
            if given[name] is not None or given[offsets] is not None:
                _native.check_rows(self.signature.qualified_name, name, given[name], given[offsets])
        return flat

    def _flatten(self, returned: Any, offsets: Mapping[str, torch.Tensor]) -> Any:
        flat = []
        for result, value in zip(self._results, self._listed(returned, self._results), strict=True):
            if result.offsets == f"{result.name}_offsets":
                if not isinstance(value, Ragged):
                    self._refuse(result, "an ow.Ragged", value)
                flat += [value.values, value.offsets]
            elif result.offsets and isinstance(value, Ragged):
                message = f"{self.signature.about(result)} must have the rows of {result.text}"
                if _native.recording() is None:  # no kernel has run, and the argument's offsets serve anyway
                    check_same_rows(value.offsets, offsets.get(result.offsets), message)
                flat.append(value.values)
            else:
                flat.append(value)
        return pack(flat)

    def _tensors(self, returned: Any) -> list[torch.Tensor]:
        pairs = zip(self.signature.results, self._listed(returned, self.signature.results), strict=True)
        return [r if isinstance(r, torch.Tensor) else self._refuse(declared, "a tensor", r) for declared, r in pairs]

    def _listed(self, returned: Any, declared: Sequence[Tensor]) -> list[Any]:
        values = list(unpack(returned))
        if len(values) != len(declared):
            expected = ", ".join(result.name for result in declared) or "nothing"
            raise TypeError(
                f"{self.signature.qualified_name}: the host side must return {expected}, got {len(values)} values"
            )
        return values

    def _refuse(self, result: Tensor, expected: str, got: object) -> NoReturn:
        raise TypeError(f"{self.signature.about(result)} must be {expected}, got {type(got).__name__}")
