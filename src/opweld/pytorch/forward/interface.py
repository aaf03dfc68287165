"""The interface that every kind of forward implements, for registration and for the runtime."""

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
    """Skips the dispatcher and autograd. It returns NotImplemented unless the arguments match with no conversion."""
    under_autocast: bool = False
    """Whether the shortcut may run under autocast. Not for Python code, whose own torch ops would then be cast."""


class Forward(Protocol):
    def register(self, op: Any, signature: Signature) -> Registered:
        """Makes it the op's kernel."""


class PlanOwner:
    """The callbacks that the runtime makes to Python during a call: see `Owner` in csrc/core/plan.h."""

    def __init__(self, copies: CopyWarning) -> None:
        self._copies = copies

    @property
    def candidates(self) -> Candidates:
        """For a signature with tuned names."""
        raise NotImplementedError

    @private.never_compiled
    def choose(self, arguments: Sequence[Any]) -> tuple[tuple[int, ...], bool]:
        from opweld.pytorch.tuning import ops  # imported late, to keep `import opweld` quick

        return ops.choose(self.candidates, arguments)

    @private.never_compiled
    def allocate(self, size: int, device: str) -> None:
        """Repeats an allocation that failed in the runtime, to raise torch's own error."""
        torch.empty(size, dtype=torch.uint8, device=device)

    @private.never_compiled
    def report_copy(self, index: int, strides: Sequence[int], arguments: Sequence[Any]) -> bool:
        """The runtime is about to copy an argument. Returns whether to report later copies too."""
        return self._copies.is_possible and not self._copies.consider(index, strides, arguments)


class ReplaySkipped(BaseException):
    """Ends a recording. It is not an `Exception`, so that the host side does not catch it by accident."""


def skip_replay(*, unless_exporting: bool = False) -> None:
    """In a host side with `replay=True`: calls like this one are not replayed, and run the function each time.

    Call it on a path that reads values or needs torch's own ops, before it does. With `unless_exporting`, the path
    is only faster for running in Python, as when it asks for `Ragged.longest`; `ow.export_library` then records it.
    """
    if _native.recording() is not None and not (unless_exporting and devices.elsewhere.get()):
        raise ReplaySkipped
