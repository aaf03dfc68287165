"""Warns of definitions that are legal, but nearly always a slip that would give wrong results in silence."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable

from opweld.signature.launch import default_tensor
from opweld.signature.model import Signature
from opweld.source.scan import Function

_ACROSS = {f"{index}.{axis}" for index in ("threadIdx", "blockIdx") for axis in "yz"}


def in_launch(signature: Signature, kernel: Function, given: Collection[str]) -> None:
    """`given` are those of `threads`, `grid`, `block` and `shared` that the definition has."""
    name, mentions = signature.qualified_name, kernel.mentions
    if {"extern", "__shared__"} <= mentions and "shared" not in given:
        warnings.warn(f"{name} declares extern __shared__ memory, but gets none. Set shared=, in bytes", stacklevel=3)
    signs = mentions & {"__shared__", "__syncthreads", *_ACROSS}
    if signs and "threads" not in given and "grid" not in given:
        warnings.warn(
            f"{name} uses {min(signs)}, but has the default launch: along x, one thread for each element of "
            f"'{default_tensor(signature).name}'. Set grid= and block=, or threads= if that launch is meant",
            stacklevel=3,
        )


def after_build(signature: Signature, writable: Iterable[str]) -> None:
    """`writable` are the parameters that point to memory which is not const."""
    if signature.results or any(tensor.in_place for tensor in signature.inputs):
        return
    for name in writable:
        warnings.warn(
            f"{signature.qualified_name} returns nothing and declares no write, but its parameter '{name}' is not "
            f"const. If the kernel writes there, put ! before the name in the signature, as in T[N]! {name}; "
            "without it, the write may be lost. If not, make the parameter const",
            stacklevel=4,
        )
