"""A user's `backward=`: what it needs saved, how it is called, and what it may return.

The code around it is generated, because loops over its names would cost as much as a launch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opweld.errors import Error, SignatureError
from opweld.pytorch.autograd import launch_guard
from opweld.pytorch.callbacks import outputs, picked_from_signature
from opweld.pytorch.ragged.array import Ragged, unchecked
from opweld.signature.model import Scalar, Signature, Tensor

# A call through the dispatcher has one more input than the op: its dispatch keys.
_BACKWARD = """
def backward(ctx, *grads):
    kept, needed, saved = ctx.kept, ctx.needs_input_grad, {saved}
    returned = (guarded if is_recording() else function)({picks})
    if type(returned) is not dict or not inputs.issuperset(returned):
        check_names(returned)
    return ({gradients},)[: len(needed)]
"""


class Backward:
    def __init__(self, signature: Signature, function: Callable[..., Any]) -> None:
        self.signature = signature
        self.function = function
        self._about = f"the backward of {signature.qualified_name}"
        grads = [f"grad_{tensor.name}" for tensor in outputs(signature)]
        self.names = names = picked_from_signature(signature, function, ["needs", *grads], self._about)
        self._grads = [(i, r) for i, r in enumerate(signature.results) if f"grad_{r.name}" in names]
        if not set(grads).intersection(names):
            written = ", or grad_<argument> for one that is written in place" if signature.writes else ""
            raise SignatureError(f"{self._about} takes no result's gradient; name one as grad_<result>{written}")
        self._constant = [i for i, r in enumerate(signature.results) if f"grad_{r.name}" not in names]
        self._wants_needs = "needs" in names
        self._dimensions = {n: signature.places(n) for n in (*signature.dimensions, *signature.found) if n in names}

        items = (*signature.arguments, *signature.results)
        self._tensors = [item for item in items if isinstance(item, Tensor) and item.name in names]
        kept = {name for tensor in self._tensors for name in (tensor.name, tensor.offsets)}
        kept |= {result.offsets for _, result in self._grads}
        self._saved = {item.name: i for i, item in enumerate(items) if item.name in kept}
        self._scalars = {
            item.name: i for i, item in enumerate(items) if isinstance(item, Scalar) and item.name in names
        }
        self._positions = {item.name: i for i, item in enumerate(signature.arguments) if isinstance(item, Tensor)}
        # What a context keeps: these numbers, then the shape and dtype of each input that may have a gradient.
        self._numbers = [*self._scalars, *self._dimensions]
        inexact = (t.name for t in signature.inputs if "int" not in t.dtype or t.variable in signature.types)
        self._gradients = [(name, self._positions[name], at) for at, name in enumerate(inexact, len(self._numbers))]

    def saving(self, items: Sequence[str]) -> list[str]:
        """Lines of Python that save in `ctx` only what the backward takes.

        `items` are the expressions for the arguments and the results.
        """
        kept = [items[i] for i in self._scalars.values()]
        solved = {equation.name for equation in self.signature.equations}
        for name, places in self._dimensions.items():
            sizes = (f"{items[i]}.shape[{axis}] - {more} if {items[i]} is not None else " for i, axis, more in places)
            given = ", ".join(items[: len(self.signature.arguments)])
            kept.append(f"bind([{given}]).values[{name!r}]" if name in solved else f"{''.join(sizes)}0")
        kept += [f"None if {items[i]} is None else ({items[i]}.shape, {items[i]}.dtype)" for _, i, _ in self._gradients]
        lines = [f"ctx.kept = ({''.join(f'{each}, ' for each in kept)})"]
        if self._saved:
            lines.append(f"ctx.save_for_backward({', '.join(items[i] for i in self._saved.values())})")
        if self._constant:
            results = items[len(self.signature.arguments) :]
            lines.append(f"ctx.mark_non_differentiable({', '.join(results[i] for i in self._constant)})")
        return lines

    def generate(self) -> Callable[..., tuple[torch.Tensor | None, ...]]:
        """The `backward` of an autograd function, for a context that `saving` filled."""
        saved = {name: f"saved[{i}]" for i, name in enumerate(self._saved)}

        def as_written(tensor: Tensor, value: str) -> str:
            return f"None if {value} is None else ragged({value}, {saved[tensor.offsets]})" if tensor.offsets else value

        picks = [f"{name}=kept[{i}]" for i, name in enumerate(self._numbers)]
        picks += [f"{tensor.name}={as_written(tensor, saved[tensor.name])}" for tensor in self._tensors]
        picks += [f"grad_{result.name}={as_written(result, f'grads[{i}]')}" for i, result in self._grads]
        if self._wants_needs:
            wanted = "".join(f"*(({name!r},) if needed[{i}] else ()), " for name, i, _ in self._gradients)
            picks.append(f"needs=frozenset(({wanted}))")
        gradients = ["None"] * (len(self.signature.arguments) + 1)
        for name, i, place in self._gradients:
            gradients[i] = f"checked(returned, {name!r}, kept[{place}], grads) if needed[{i}] else None"
        text = _BACKWARD.format(
            saved="ctx.saved_tensors" if saved else "()", picks=", ".join(picks), gradients=", ".join(gradients)
        )
        names: dict[str, Any] = {
            "function": self.function,
            "guarded": self._guarded,
            "is_recording": torch.is_grad_enabled,
            "ragged": unchecked,
            "inputs": frozenset(self._positions),
            "check_names": self._check_names,
            "checked": self._checked,
        }
        exec(compile(text, f"<{self._about}>", "exec"), names)
        return names["backward"]

    def call(self, picks: Mapping[str, Any]) -> Mapping[str, Any]:
        """Calls the backward directly, for autograd/flat.py."""
        returned = (self._guarded if torch.is_grad_enabled() else self.function)(**picks)
        self._check_names(returned)
        return returned

    def _guarded(self, **picks: Any) -> Any:
        with launch_guard.refusing(self._about):
            return self.function(**picks)

    def _check_names(self, returned: Any) -> None:
        if not isinstance(returned, Mapping):
            raise Error(f"{self._about} must return {{input name: gradient}}, got {type(returned).__name__}")
        for name in returned:
            if name not in self._positions:
                raise Error(f"{self._about} returned '{name}'; its tensor inputs are {', '.join(self._positions)}")

    def _checked(
        self,
        returned: Mapping[str, Any],
        name: str,
        kept: tuple[torch.Size, torch.dtype],
        grads: Sequence[torch.Tensor],
    ) -> torch.Tensor:
        gradient = self.gradient_of(returned, name)
        if gradient is None:
            return torch.zeros(kept[0], dtype=kept[1], device=grads[self._grads[0][0]].device)
        return self.checked(gradient, name, *kept)

    def gradient_of(self, returned: Mapping[str, Any], name: str) -> Any:
        if name not in returned:
            raise Error(f"{self._about} left out '{name}', which needs a gradient; None stands for zero")
        return returned[name]

    def checked(self, gradient: Any, name: str, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        if isinstance(gradient, Ragged):
            gradient = gradient.values
        # Autograd would quietly sum a gradient that is too large down to its input's shape.
        if not isinstance(gradient, torch.Tensor) or gradient.shape != shape:
            got = list(gradient.shape) if isinstance(gradient, torch.Tensor) else type(gradient).__name__
            raise Error(f"{self._about}: the gradient of '{name}' must have shape {list(shape)}, got {got}")
        if gradient.dtype != dtype and not (gradient.is_floating_point() or gradient.is_complex()):
            raise Error(f"{self._about}: the gradient of '{name}' must be {dtype}, got {gradient.dtype}")
        return gradient
