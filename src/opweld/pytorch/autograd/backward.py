"""A user's `backward=`: what it needs saved, how it is called, and what it may return."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opweld.errors import Error, SignatureError
from opweld.pytorch.autograd import launch_guard
from opweld.pytorch.callbacks import as_written, picked, visible
from opweld.pytorch.ragged.array import Ragged
from opweld.signature.model import Scalar, Signature, Tensor


class Backward:
    def __init__(self, signature: Signature, function: Callable[..., Any]) -> None:
        self.signature = signature
        self.function = function
        self._about = f"the backward of {signature.qualified_name}"
        if signature.writes:
            raise SignatureError(f"{signature.qualified_name} writes in place (!), so it cannot have a backward")
        arguments, results = visible(signature)
        offered = [item.name for item in (*arguments, *results)] + [*signature.dimensions, *signature.found]
        for name in ("needs", *(f"grad_{result.name}" for result in results)):
            if name in offered:
                raise SignatureError(f"{self._about} is given '{name}', so the signature cannot use that name too")
            offered.append(name)
        names = picked(self.function, offered, self._about)
        self._grads = [(i, r) for i, r in enumerate(signature.results) if f"grad_{r.name}" in names]
        if not self._grads:
            raise SignatureError(f"{self._about} takes no result's gradient; name one as grad_<result>")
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
        """Python that keeps in `ctx` what the function names, and no more. `items` name the arguments and results.

        It is generated because loops over these would cost as much as a launch.
        """
        kept = [items[i] for i in self._scalars.values()]
        for places in self._dimensions.values():
            sizes = (f"{items[i]}.shape[{axis}] - {more} if {items[i]} is not None else " for i, axis, more in places)
            kept.append(f"{''.join(sizes)}0")
        kept += [f"None if {items[i]} is None else ({items[i]}.shape, {items[i]}.dtype)" for _, i, _ in self._gradients]
        lines = [f"ctx.kept = ({''.join(f'{each}, ' for each in kept)})"]
        if self._saved:
            lines.append(f"ctx.save_for_backward({', '.join(items[i] for i in self._saved.values())})")
        if self._constant:
            results = items[len(self.signature.arguments) :]
            lines.append(f"ctx.mark_non_differentiable({', '.join(results[i] for i in self._constant)})")
        return lines

    def run(self, ctx: Any, grads: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
        """A gradient or None for each of the op's arguments."""
        kept, needed = ctx.kept, ctx.needs_input_grad
        picks = dict(zip(self._numbers, kept, strict=False))
        wanted = {name: kept[place] for name, i, place in self._gradients if needed[i]}
        saved = dict(zip(self._saved, ctx.saved_tensors, strict=True)) if self._saved else {}
        for tensor in self._tensors:
            picks[tensor.name] = as_written(tensor, saved[tensor.name], saved)
        for i, result in self._grads:
            picks[f"grad_{result.name}"] = as_written(result, grads[i], saved)
        if self._wants_needs:
            picks["needs"] = frozenset(wanted)
        if torch.is_grad_enabled():
            with launch_guard.refusing(self._about):
                returned = self.function(**picks)
        else:
            returned = self.function(**picks)

        if not isinstance(returned, (dict, Mapping)):
            raise Error(f"{self._about} must return {{input name: gradient}}, got {type(returned).__name__}")
        for name in returned:
            if name not in self._positions:
                raise Error(f"{self._about} returned '{name}'; its tensor inputs are {', '.join(self._positions)}")
        gradients: list[torch.Tensor | None] = [None] * len(self.signature.arguments)
        for name, (shape, dtype) in wanted.items():
            if name not in returned:
                raise Error(f"{self._about} left out '{name}', which needs a gradient; None stands for zero")
            gradient = returned[name]
            if gradient is None:
                gradient = torch.zeros(shape, dtype=dtype, device=grads[self._grads[0][0]].device)
            elif isinstance(gradient, Ragged):
                gradient = gradient.values
            # Autograd would quietly sum a gradient that is too large down to its input's shape.
            if not isinstance(gradient, torch.Tensor) or gradient.shape != shape:
                got = list(gradient.shape) if isinstance(gradient, torch.Tensor) else type(gradient).__name__
                raise Error(f"{self._about}: the gradient of '{name}' must have shape {list(shape)}, got {got}")
            if gradient.dtype != dtype and not (gradient.is_floating_point() or gradient.is_complex()):
                raise Error(f"{self._about}: the gradient of '{name}' must be {dtype}, got {gradient.dtype}")
            gradients[self._positions[name]] = gradient
        return gradients
