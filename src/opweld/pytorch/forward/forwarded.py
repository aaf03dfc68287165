"""An op that hands its arguments, unchecked, to a function that a front end made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from opweld.pytorch import private, writes
from opweld.pytorch.forward.interface import Registered
from opweld.signature.model import Signature


class Forwarded(NamedTuple):
    run: Callable[..., Any]
    fake: Callable[..., Any] | None = None
    """Gives empty results, where the signature cannot."""

    def register(self, op: Any, signature: Signature) -> Registered:
        """Makes the function the op's kernel. It has no shortcut past the dispatcher."""

        def without_overlaps(*arguments: Any) -> Any:
            return self.run(*writes.copy_overlapping_inputs(signature, arguments))

        return Registered(private.register_for_every_device(op, without_overlaps if signature.writes else self.run))
