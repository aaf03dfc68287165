"""`jt.Function` and `jt.grad`, on torch's autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opweld.frontends.jittor import var


class Function:
    """A differentiable function. `execute` computes it and may keep what it likes on `self`, so an instance
    serves one call; `grad` takes a gradient for each result (or None) and returns one for each argument."""

    def execute(self, *arguments: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no execute()")

    def grad(self, *gradients: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no grad()")

    def __call__(self, *arguments: Any) -> Any:
        results = _Taped.apply(self, *arguments)
        return [_as_var(result) for result in results] if isinstance(results, tuple) else _as_var(results)

    @classmethod
    def apply(cls, *arguments: Any) -> Any:
        return cls()(*arguments)


class _Taped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Function, *arguments: Any) -> Any:
        ctx.function = function
        ctx.set_materialize_grads(False)
        results = function.execute(*arguments)
        # Return new tensors: `function` may hold the old ones, and their grad_fn would then form a cycle with it.
        return tuple(map(_detached, results)) if isinstance(results, list | tuple) else _detached(results)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *douts: Any) -> tuple[Any, ...]:
        given = ctx.function.grad(*douts)
        gradients = list(given) if isinstance(given, list | tuple) else [given]
        return None, *gradients, *[None] * (len(ctx.needs_input_grad) - 1 - len(gradients))


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value


def _as_var(value: Any) -> Any:
    return value.as_subclass(var.Var) if isinstance(value, torch.Tensor) else value


def grad(loss: torch.Tensor, targets: torch.Tensor | Sequence[torch.Tensor], retain_graph: bool = True) -> Any:
    """The gradient of the sum of `loss` for one target, or a list of them; zeros where it does not depend on one."""
    if isinstance(targets, torch.Tensor):
        return grad(loss, [targets], retain_graph)[0]
    for i, target in enumerate(var.tensors_of("jt.grad: targets", targets)):
        if not target.requires_grad:
            raise ValueError(f"jt.grad: target {i} was not tracked; call requires_grad_() on it before it is used")
    if not var.tensor_of("jt.grad: the loss", loss).requires_grad:
        raise ValueError("jt.grad: the loss was not tracked; it depends on no target, or was made under no_grad()")
    gradients = torch.autograd.grad(
        loss.sum(), targets, retain_graph=retain_graph, create_graph=retain_graph, materialize_grads=True
    )
    return [_as_var(gradient) for gradient in gradients]
