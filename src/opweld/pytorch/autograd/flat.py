"""The autograd function of an op with lists, a `jvp=`, or a backward through what it writes.

Its inputs are the call's tensors, with lists taken apart. Its outputs are the results, then the tensors written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd.forward_ad import unpack_dual

from opweld.errors import Error
from opweld.pytorch import gate, private, writes
from opweld.pytorch.autograd.backward import Backward
from opweld.pytorch.autograd.jvp import Jvp
from opweld.pytorch.ragged.array import unchecked
from opweld.pytorch.tensors import bind, describe, given_tensors, map_tensors, pack, unpack
from opweld.signature.model import Signature, Tensor


class _Slot(NamedTuple):
    """One input or output of the function."""

    item: Tensor
    place: int
    """Its index, if the argument is a list."""
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensors: Iterable[tuple[Tensor, torch.Tensor]]) -> list[_Slot]:
        slots: list[_Slot] = []
        for item, value in tensors:
            place = slots[-1].place + 1 if slots and slots[-1].item is item else 0
            slots.append(_Slot(item, place, value.shape, value.dtype, value.device))
        return slots

    @property
    def name(self) -> str:
        return f"{self.item.name}[{self.place}]" if self.item.kind == "list" else self.item.name

    @property
    def is_inexact(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex

    def zeros(self) -> torch.Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


class _Kept(NamedTuple):
    """What a context stores besides its saved tensors."""

    numbers: dict[str, Any]
    inputs: list[_Slot]
    outputs: list[_Slot]
    saved: list[_Slot]


class _Call(NamedTuple):
    keyset: Any
    arguments: tuple[Any, ...]


class Flat:
    def __init__(
        self,
        signature: Signature,
        backward: Backward | None,
        jvp: Jvp | None,
        run: Callable[..., Any],
        missing: Callable[..., Any],
        refuse_tangents: Callable[..., Any],
    ) -> None:
        """`run(keyset, *arguments)` calls the op. The last two are used if it has no backward, or no jvp."""
        self._signature = signature
        self._backward = backward
        self._jvp = jvp
        self._run = run
        self._picked = {*(backward.names if backward else ()), *(jvp.names if jvp else ())}
        self._dimensions = [name for name in (*signature.dimensions, *signature.found) if name in self._picked]
        self._saved = self._picked | {tensor.offsets for tensor in signature.tensors if tensor.offsets}
        # Compiled autograd cannot take a bound method.
        methods = {
            "forward": private.never_compiled(lambda ctx, *given: self._forward(ctx, *given)),
            "backward": lambda ctx, *grads: self._pull_back(ctx, grads) if backward else missing(ctx, *grads),
            "jvp": lambda ctx, *tangents: self._push_forward(ctx, tangents[1:]) if jvp else refuse_tangents(),
            "_compiled_autograd_key": private.compiled_autograd_key,
        }
        bases = (private.SingleLevelFunction,)
        self._function: Any = type(signature.qualified_name, bases, {k: staticmethod(v) for k, v in methods.items()})

    @private.never_compiled
    def apply(self, *given: Any) -> Any:
        """Takes the op's arguments, and after them its dispatch keys if the call came through the dispatcher."""
        signature, count = self._signature, len(self._signature.arguments)
        arguments = inner = given[:count]
        targets = [(item, name, x) for item, name, x in given_tensors(signature, arguments) if item.in_place]
        for item, name, value in targets if torch.is_grad_enabled() else ():
            self._check_target(item, name, value)
        is_alone = len(signature.results) + len(targets) == 1
        if any(self._needs_a_clone(item, value, is_alone) for item, _, value in targets):
            writes.refuse_overlaps(signature, arguments, with_inputs=False)
            inner = map_tensors(
                signature, arguments, lambda item, x: x.clone() if self._needs_a_clone(item, x, is_alone) else x
            )
        call = _Call(given[count] if len(given) > count else None, inner)
        outputs = self._function.apply(call, *(value for _, _, value in given_tensors(signature, inner)))
        if inner is not arguments:
            writes.copy_back(signature, arguments, inner)
        return pack(outputs[: len(signature.results)])

    def _needs_a_clone(self, item: Tensor, value: torch.Tensor, is_only_output: bool) -> bool:
        """Whether the op has to write to a clone, which is then copied back.

        A Function that writes to a view may have no other output. And torch.compile assumes that autograd does not
        see an op's write to one of a graph's inputs.
        """
        if not (item.in_place and self._has_derivative(item)):
            return False
        return type(value) not in private.PLAIN_TENSORS or (not is_only_output and private.base_of(value) is not None)

    def _has_derivative(self, item: Tensor) -> bool:
        """Whether a result, or a tensor that is written, has a derivative."""
        return self._backward is None or f"grad_{item.name}" in self._backward.names

    def _check_target(self, item: Tensor, name: str, value: torch.Tensor) -> None:
        about, base = f"{self._signature.qualified_name}: argument '{name}' is written in place", private.base_of(value)
        if value.requires_grad and (value if base is None else base).is_leaf:
            raise Error(
                f"{about}, but is {'a view of ' if base is not None else ''}a leaf that requires a gradient. "
                "Pass a clone, or call the op under torch.no_grad()"
            )
        if value.requires_grad and not self._has_derivative(item):
            raise Error(f"{about} and requires a gradient, but the backward does not take grad_{item.name}")

    def _forward(self, ctx: Any, call: _Call, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
        signature, arguments = self._signature, call.arguments
        results = list(zip(signature.results, unpack(self._run(call.keyset, *arguments)), strict=True))
        inputs = [(item, value) for item, _, value in given_tensors(signature, arguments)]
        written = [(item, value) for item, value in inputs if item.in_place and self._has_derivative(item)]
        saved = [(item, value) for item, value in (*inputs, *results) if item.name in self._saved]

        pairs = zip(signature.arguments, arguments, strict=True)
        numbers = {item.name: value for item, value in pairs if not isinstance(item, Tensor)}
        if self._dimensions:
            binding = bind(signature, arguments)
            binding.accept([describe(value) for _, value in results])
            numbers |= {name: binding.values[name] for name in self._dimensions}
        ctx.kept = _Kept(numbers, _Slot.of(inputs), _Slot.of([*results, *written]), _Slot.of(saved))
        if self._backward:
            ctx.save_for_backward(*(value for _, value in saved))
        else:
            slots = zip(ctx.kept.inputs, ctx.needs_input_grad[1:], strict=True)
            ctx.wanted = [None, *((slot.shape, slot.dtype) if needed else None for slot, needed in slots)]
        if self._jvp and gate.in_forward_mode():
            ctx.save_for_forward(*(value for _, value in saved))
        ctx.mark_dirty(*(value for _, value in written))
        ctx.mark_non_differentiable(*(value for item, value in results if not self._has_derivative(item)))
        return tuple(value for _, value in (*results, *written))

    def _picks(
        self, kept: _Kept, tensors: Sequence[Any], names: Sequence[str], prefix: str, derived: Mapping[str, Any]
    ) -> dict[str, Any]:
        saved = self._gathered(kept.saved, tensors)
        offered = dict(kept.numbers)
        for item in (*self._signature.inputs, *self._signature.results):
            for name, value in ((item.name, saved[item.name]), (prefix + item.name, derived[item.name])):
                offered[name] = unchecked(value, saved[item.offsets]) if item.offsets and value is not None else value
        return {name: offered[name] for name in names if name in offered}

    def _gathered(self, slots: Sequence[_Slot], values: Sequence[Any]) -> dict[str, Any]:
        """By name, with lists put together again."""
        gathered: dict[str, Any] = {t.name: [] if t.kind == "list" else None for t in self._signature.tensors}
        for slot, value in zip(slots, values, strict=True):
            if slot.item.kind == "list":
                gathered[slot.item.name].append(value)
            else:
                gathered[slot.item.name] = value
        return gathered

    def _pull_back(self, ctx: Any, grads: Sequence[torch.Tensor]) -> tuple[torch.Tensor | None, ...]:
        backward, kept = self._backward, ctx.kept
        assert backward
        wanted = [slot if needed else None for slot, needed in zip(kept.inputs, ctx.needs_input_grad[1:], strict=True)]
        picks = self._picks(kept, ctx.saved_tensors, backward.names, "grad_", self._gathered(kept.outputs, grads))
        if "needs" in backward.names:
            picks["needs"] = frozenset(slot.item.name for slot in wanted if slot)
        returned = backward.call(picks)
        lengths = {slot.item.name: slot.place + 1 for slot in kept.inputs}
        return None, *(
            slot and self._checked(backward, backward.gradient_of(returned, slot.item.name), slot, lengths)
            for slot in wanted
        )

    def _push_forward(self, ctx: Any, tangents: Sequence[Any]) -> tuple[torch.Tensor | None, ...]:
        if not private.transforms_active():
            return self._tangents(ctx.kept, ctx.saved_tensors, tangents)
        # A Function turns forward mode off, but a jvp further out has to see this work, as in jacfwd of jacfwd.
        with private.set_forward_gradients(True):
            return self._tangents(ctx.kept, [unpack_dual(x, level=0).primal for x in ctx.saved_tensors], tangents)

    def _tangents(self, kept: _Kept, saved: Sequence[Any], tangents: Sequence[Any]) -> tuple[torch.Tensor | None, ...]:
        jvp = self._jvp
        assert jvp
        returned = jvp.call(self._picks(kept, saved, jvp.names, "tangent_", self._gathered(kept.inputs, tangents)))
        lengths = {slot.item.name: slot.place + 1 for slot in kept.outputs}
        before = {slot.name: tangent for slot, tangent in zip(kept.inputs, tangents, strict=True)}
        after: list[Any] = [
            self._checked(jvp, jvp.tangent_of(returned, slot.item.name), slot, lengths)
            if slot.is_inexact and self._has_derivative(slot.item)
            else None
            for slot in kept.outputs
        ]
        if not self._signature.writes:
            return tuple(after)
        # The tangent of a tensor that is written is written too, so no other may share its memory.
        after = [tangent if tangent is None else tangent.clone() for tangent in after]
        return tuple(
            before[slot.name].copy_(tangent) if slot.item.in_place and tangent is not None else tangent
            for slot, tangent in zip(kept.outputs, after, strict=True)
        )

    def _checked(self, source: Backward | Jvp, value: Any, slot: _Slot, lengths: Mapping[str, int]) -> torch.Tensor:
        """The slot's part of what was returned for its argument."""
        if slot.item.kind == "list" and value is not None:
            length = lengths[slot.item.name]
            if (got := len(value) if isinstance(value, list | tuple) else type(value).__name__) != length:
                name = self._signature.qualified_name
                raise Error(f"{name}: the derivative of '{slot.item.name}' must be a list of {length}, got {got}")
            value = value[slot.place]
        return slot.zeros() if value is None else source.checked(value, slot.name, slot.shape, slot.dtype)
