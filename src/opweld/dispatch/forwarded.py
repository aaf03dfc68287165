"""An op that hands its arguments, unchecked, to a function that a front end made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from opweld.dispatch import torch_private
from opweld.dispatch.registered import Registered


class Forwarded(NamedTuple):
    run: Callable[..., Any]
    fake: Callable[..., Any] | None = None
    """Gives empty results, where the signature cannot."""

    def register(self, op: Any) -> Registered:
        """Makes the function the op's kernel. It has no shortcut past the dispatcher."""
        return Registered(torch_private.register_for_every_device(op, self.run))
