"""Warns of definitions that are legal, but nearly always a slip that would give wrong results in silence."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Iterable

from opweld.dispatch.entry import Entry
from opweld.signature.launch import default_tensor
from opweld.signature.model import Signature
from opweld.source.tokens import tokenize

_ACROSS = {f"{index}.{axis}" for index in ("threadIdx", "blockIdx") for axis in "yz"}


def in_launch(signature: Signature, entry: Entry, given: Collection[str]) -> None:
    """`given` are those of `threads`, `grid`, `block` and `shared` that the definition has."""
    name, mentions = signature.qualified_name, entry.function.mentions
    if "shared" not in given and mentions & _dynamic_shared(entry.source.text):
        warnings.warn(f"{name} declares extern __shared__ memory, but gets none. Set shared=, in bytes", stacklevel=3)
    signs = mentions & {"__shared__", "__syncthreads", *_ACROSS}
    if signs and "threads" not in given and "grid" not in given:
        warnings.warn(
            f"{name} uses {min(signs)}, but has the default launch: along x, one thread for each element of "
            f"'{default_tensor(signature).name}'. Set grid= and block=, or threads= if that launch is meant",
            stacklevel=3,
        )


def _dynamic_shared(text: str) -> set[str]:
    """The names of the `extern __shared__` arrays."""
    code = " ".join(token.text for token in tokenize(text)) if "extern" in text else ""
    return set(re.findall(r'\bextern [^;{"]{0,80}__shared__ [^;\[]{0,200}?(\w+) \[', code))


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
