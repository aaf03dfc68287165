"""Makes the library's constants tunable. Their defaults were measured on one GPU, and change only in ``op.tune()``."""

from __future__ import annotations

from typing import Any


def when_asked(defaults: Any, **others: tuple[int, ...]) -> dict[str, Any]:
    """Keywords for ``ow.op``. ``defaults`` is a NamedTuple, and ``others`` lists each field's other candidates."""
    return {"tune": {name: (value, *others[name]) for name, value in defaults._asdict().items()}, "autotune": False}
