"""What the forward of an op gives back once it is the op's kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Registered(NamedTuple):
    remove: Callable[[], None]
    shortcut: Callable[..., Any] = lambda *_: NotImplemented
    """Past the dispatcher and autograd. It gives NotImplemented unless the arguments fit as they are."""
    under_autocast: bool = False
    """Whether the shortcut is right there too: arguments that fit are not cast, but torch's ops inside would be."""
