"""What every kind of forward offers to registration, and to the runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch

from opweld import _native
from opweld.pytorch import devices, private
from opweld.pytorch.copies import CopyWarning
from opweld.signature.model import Signature

if TYPE_CHECKING:
    from opweld.pytorch.tuning.ops import Candidates


class Registered(NamedTuple):
    remove: Callable[[], None]
    shortcut: Callable[..., Any] | None = None
    """Past the dispatcher and autograd. It gives NotImplemented unless the arguments fit as they are."""
    under_autocast: bool = False
    """Whether the shortcut is right there too: arguments that fit are not cast, but torch's ops inside would be."""


class Forward(Protocol):
    def register(self, op: Any, signature: Signature) -> Registered:
        """Makes it the op's kernel."""


class PlanOwner:
    """What the runtime asks of Python during a call: see `Owner` in csrc/core/plan.h."""

    def __init__(self, copies: CopyWarning) -> None:
        self._copies = copies

    @property
    def candidates(self) -> Candidates:
        """For a signature with tuned names."""
        raise NotImplementedError

    @private.never_compiled
    def choose(self, arguments: Sequence[Any]) -> tuple[tuple[int, ...], bool]:
        from opweld.pytorch.tuning import ops  # which most programs do without

        return ops.choose(self.candidates, arguments)

    @private.never_compiled
    def allocate(self, size: int, device: str) -> None:
        """Fails as the runtime did, with torch's own error."""
        torch.empty(size, dtype=torch.uint8, device=device)

    @private.never_compiled
    def hear_of_copy(self, index: int, strides: Sequence[int], arguments: Sequence[Any]) -> bool:
        """Whether it wants to hear of more."""
        return self._copies.is_possible and not self._copies.consider(index, strides, arguments)


class Skipped(BaseException):
    """Ends a recording. No `except Exception` of the host side's stops it."""


def skip_replay(*, unless_exporting: bool = False) -> None:
    """In a host side with `replay=True`: calls like this one are not replayed, and run the function each time.

    Call it on a path that reads values or needs torch's own ops, before it does. With `unless_exporting`, the path
    is only faster for running in Python, as when it asks for `Ragged.longest`; `ow.export_library` then records it.
    """
    if _native.recording() is not None and not (unless_exporting and devices.elsewhere.get()):
        raise Skipped
