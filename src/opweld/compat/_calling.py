"""Gives the stand-ins the calling conventions of the original extensions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import opweld as ow


def _extension_function(
    extension: str,
    signature: str,
    returns: int | str | None = None,
    requires: str | None = None,
    onnx: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that turns a host side into an extension's function, which writes into its arguments without
    autograd.

    ``signature`` declares the arguments, which are checked against it. ``returns`` is either the constant that the
    original returns, or the declaration of a 32-bit count that the host side computes on the device. The function then
    waits for that count and returns it.
    """

    def decorate(host_side: Callable[..., Any]) -> Callable[..., Any]:
        results = returns if isinstance(returns, str) else "()"
        op = ow.op(
            f"{extension}::{host_side.__name__}({signature}) -> {results}",
            requires=requires,
            backward=False,
            onnx=onnx,
            replay=True,
            pure=True,
            capturable=True,
        )(host_side)
        call = _positional(op, returns)
        for attribute in ("__module__", "__name__", "__qualname__"):
            setattr(call, attribute, getattr(host_side, attribute))
        call.__doc__ = f"{host_side.__name__}({signature})\n\n{host_side.__doc__}"
        return call

    return decorate


def _positional(op: ow.Op, returns: int | str | None) -> Callable[..., Any]:
    """A wrapper with positional-only parameters.

    It is generated, because a fixed argument list is the fastest to call.
    """
    run = op.__call__
    names = ", ".join(inspect.signature(run).parameters)
    body = f"return int(_run({names})) % 2**32" if isinstance(returns, str) else f"_run({names}); return {returns}"
    scope: dict[str, Any] = {"_run": run}
    exec(compile(f"def call({names}, /): {body}", f"<{op.name}>", "exec"), scope)
    return scope["call"]


batch_function = functools.partial(_extension_function, "pointnet2_batch_cuda")
stack_function = functools.partial(_extension_function, "pointnet2_stack_cuda")
iou3d_function = functools.partial(_extension_function, "iou3d_nms_cuda", returns=1)
roiaware_function = functools.partial(_extension_function, "roiaware_pool3d_cuda", returns=1)


def function_class(name: str, function: Callable[..., Any]) -> type:
    """The originals are ``autograd.Function`` classes, which some callers reach as ``Name.apply``."""
    return type(name, (), {"apply": staticmethod(function), "__module__": function.__module__})
