"""The originals' ways of being called."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import opweld as ow


def _extension_function(
    extension: str, signature: str, returns: int | str | None = None, requires: str | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a host side a function of an extension: it writes into its arguments, unseen by autograd.

    ``signature`` lists the arguments, and so checks them. ``returns`` is the original's constant result, or
    declares a 32-bit count that the host side returns on the device and the function waits for.
    """

    def decorate(host_side: Callable[..., Any]) -> Callable[..., Any]:
        results = returns if isinstance(returns, str) else "()"
        op = ow.op(
            f"{extension}::{host_side.__name__}({signature}) -> {results}",
            requires=requires,
            backward=False,
            replay=True,
            pure=True,
            capturable=True,
        )(host_side)
        run = op.__call__  # a method is quicker to call than an object

        def with_constant(*arguments: Any) -> Any:
            run(*arguments)
            return returns

        def with_count(*arguments: Any) -> int:
            return int(run(*arguments)) % 2**32

        call = with_count if isinstance(returns, str) else with_constant
        functools.update_wrapper(call, host_side, assigned=("__module__", "__name__", "__qualname__"))
        del call.__dict__["__wrapped__"]  # the host side names only some of the arguments
        call.__doc__ = f"{host_side.__name__}({signature})\n\n{host_side.__doc__}"
        return call

    return decorate


batch_function = functools.partial(_extension_function, "pointnet2_batch_cuda")
stack_function = functools.partial(_extension_function, "pointnet2_stack_cuda")


def function_class(name: str, function: Callable[..., Any]) -> type:
    """The originals are ``autograd.Function`` classes, which some callers reach as ``Name.apply``."""
    return type(name, (), {"apply": staticmethod(function), "__module__": function.__module__})
