"""`ow.onnx_loop`: a loop that neither exporter unrolls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.pytorch import private
from opweld.pytorch.onnx import private as exporter
from opweld.pytorch.onnx import torchscript
from opweld.pytorch.tensors import unpack


def onnx_loop(
    count: int | torch.Tensor,
    body: Callable[..., Any],
    state: Sequence[torch.Tensor],
    fixed: Sequence[torch.Tensor] = (),
    until: Callable[..., torch.Tensor] | None = None,
) -> tuple[torch.Tensor, ...]:
    """For an op's `onnx=`: `for i in range(count): state = body(i, *state, *fixed)`, as one Loop of ONNX.

    Args:
        count: A number, a size, or an integer tensor with no dimensions.
        body: Returns the next state, of the same shapes and dtypes. `i` is an int64 tensor with no dimensions. It
            writes to no argument, and takes every tensor and size that it reads from its arguments.
        state: One tensor or more.
        fixed: The other tensors that the body reads.
        until: Takes the state before each step, and ends the loop if it returns true: a tensor with no dimensions.

    Returns:
        The last state.
    """
    for name, tensors in (("state", state), ("fixed", fixed)):
        if not isinstance(tensors, tuple | list) or not all(isinstance(each, torch.Tensor) for each in tensors):
            raise TypeError(f"onnx_loop: {name} must be a tuple of tensors")
    if not state:
        raise ValueError("onnx_loop: state must hold at least one tensor")
    size = len(state)

    def step(i: torch.Tensor, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        stepped = unpack(body(i, *tensors))
        with exporter.untraced():
            if not _same_shapes_and_dtypes(stepped, tensors[:size]):
                raise ValueError(
                    f"onnx_loop: the body must return {_shown(tensors[:size])}, like its state; got {_shown(stepped)}"
                )
        return _copies(stepped)

    def should_continue(*now: torch.Tensor) -> torch.Tensor | None:
        return None if until is None else until(*now).logical_not()

    def test(i: torch.Tensor, *tensors: torch.Tensor) -> torch.Tensor:
        also = should_continue(*tensors[:size])
        return i < tensors[-1] if also is None else (i < tensors[-1]) & also

    zero = state[0].new_zeros((), dtype=torch.int64)
    if torch.jit.is_tracing():
        fixed = _copies(fixed)  # a no-op in the body, such as `x.float()`, would tie the tensor to the loop
        return tuple(torchscript.loop(zero + count, lambda *now: step(*now, *fixed), should_continue, state))
    if private.is_faking():
        carried, read = (zero, *_copies(state)), (*_copies(fixed), zero + count)
        try:
            return exporter.while_loop()(test, lambda i, *tensors: (i + 1, *step(i, *tensors[:-1])), carried, read)[1:]
        except (RuntimeError, AssertionError) as error:
            if name := _captured(body):
                raise Error(
                    f"onnx_loop: the body reads '{name}' from outside. Pass it as a tensor in fixed="
                ) from error
            raise
    for i in range(count):
        if until is not None and until(*state):
            break
        state = step(zero + i, *state, *fixed)
    return tuple(state)


def _copies(tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """torch's loop rejects tensors that alias or change their strides. The exporter optimizes the copies away."""
    return tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors)


def _captured(body: Callable[..., Any]) -> str:
    """The name of a tensor or size that `body` captures from an enclosing function, or an empty string."""
    outer = inspect.getclosurevars(body).nonlocals if inspect.isfunction(body) else {}
    return next((name for name, value in outer.items() if isinstance(value, torch.Tensor | torch.SymInt)), "")


def _same_shapes_and_dtypes(stepped: Sequence[Any], state: Sequence[torch.Tensor]) -> bool:
    return len(stepped) == len(state) and all(
        isinstance(new, torch.Tensor)
        and (new.dtype, new.dim()) == (old.dtype, old.dim())
        and all(private.holds(a == b) for a, b in zip(new.shape, old.shape, strict=True))
        for new, old in zip(stepped, state, strict=True)
    )


def _shown(values: Sequence[Any]) -> str:
    shown = (f"{v.dtype}{list(v.shape)}" if isinstance(v, torch.Tensor) else type(v).__name__ for v in values)
    return ", ".join(shown) or "nothing"
