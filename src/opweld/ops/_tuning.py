"""The library's constants that were fitted to one GPU are tuned values, with those as their defaults."""

from __future__ import annotations

from typing import Any


def when_asked(defaults: Any, **others: tuple[int, ...]) -> dict[str, Any]:
    """Keywords for ``ow.op``. ``defaults`` is a NamedTuple, and ``others`` has the further values of each field."""
    return {"tune": {name: (value, *others[name]) for name, value in defaults._asdict().items()}, "autotune": False}
