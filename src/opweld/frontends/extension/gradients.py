"""Ties the results of a C++ `torch::autograd::Function` to its backward."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from opweld.pytorch import private

Tensors = list[torch.Tensor | None]


class Forward(NamedTuple):
    """The outputs of a forward, and what it stored in its context."""

    outputs: Tensors
    saved: Tensors
    dirty: list[torch.Tensor]
    constant: Tensors
    makes_zeros: bool
    data: dict[str, Any]


class CppFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backward: Callable[..., Tensors], done: Forward, *inputs: Any) -> tuple[Any, ...]:
        ctx.run, ctx.data, ctx.is_tensor = backward, done.data, [each is not None for each in inputs]
        ctx.save_for_backward(*done.saved)
        ctx.mark_dirty(*done.dirty)
        ctx.mark_non_differentiable(*(each for each in done.constant if each is not None))
        ctx.set_materialize_grads(done.makes_zeros)
        return tuple(done.outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        needs = [need for need, is_tensor in zip(ctx.needs_input_grad[2:], ctx.is_tensor, strict=True) if is_tensor]
        return None, None, *ctx.run(gradients, ctx.saved_tensors, needs, ctx.data)


def attach(backward: Callable[..., Tensors], inputs: Tensors, done: Forward) -> Any:
    """Returns the outputs, connected to `backward`. `inputs` has None for each argument that is not a tensor."""
    if torch.is_grad_enabled() and private.any_requires_grad(*inputs):
        return CppFunction.apply(backward, done, *inputs)
    private.increment_version(done.dirty)
    return done.outputs
