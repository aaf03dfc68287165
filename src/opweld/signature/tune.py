"""`tune=`: the names whose values are chosen by measurement."""

from __future__ import annotations

import contextlib
import keyword
import numbers
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import replace

from opweld.errors import SignatureError
from opweld.signature.model import Scalar, Signature

Tune = tuple[tuple[str, tuple[int, ...]], ...]


def read_tune(label: str, given: Mapping[str, Iterable[int]] | None, taken: Collection[str]) -> Tune:
    """Validates `tune=`. `taken` are the names that are already in use."""
    if not isinstance(given, Mapping | None):
        raise SignatureError(f"{label}: tune= is a dict such as {{'BLOCK': (128, 256)}}, got {given!r}")
    for name in given or {}:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or name[0] == "_":
            raise SignatureError(f"{label}: a name in tune= is like BLOCK, got {name!r}")
        if name in taken or keyword.iskeyword(name):
            raise SignatureError(
                f"{label}: '{name}' already has a meaning, so it cannot be in tune=. A tuned value is neither an "
                "argument, a dimension nor a define"
            )
    return tuple((name, _values(label, name, values)) for name, values in (given or {}).items())


def _values(label: str, name: str, given: Iterable[int]) -> tuple[int, ...]:
    values = []
    if not isinstance(given, str | bytes | Set | Mapping):
        with contextlib.suppress(TypeError):  # it is not iterable
            values = list(given)
    if not values or not all(isinstance(v, numbers.Integral) and abs(int(v)) < 2**63 for v in values):
        raise SignatureError(
            f"{label}: tune= gives '{name}' a tuple of ints or bools, the default first; got {given!r}"
        )
    return tuple(dict.fromkeys(value if isinstance(value, bool) else int(value) for value in values))


def for_trials(signature: Signature, fill: int | None = None) -> Signature:
    """The signature with the tuned names as extra arguments. Results that have no initial value get `fill`."""
    results = (r._replace(fill=fill) if r.fill is None and r.kind != "offsets" else r for r in signature.results)
    arguments = (*signature.arguments, *(Scalar(name, "int") for name in signature.tuned))
    return replace(signature, arguments=arguments, results=tuple(results), tune=())
