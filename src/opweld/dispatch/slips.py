"""Warns of definitions that are legal, but nearly always a slip that would give wrong results in silence."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from opweld.signature.model import Signature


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
