"""What `ow.profile()` gives."""

from __future__ import annotations

from opweld.profiler import findings, formatting
from opweld.profiler.model import KernelProfile, Line
from opweld.profiler.session import Session


class Profile:
    """Print it, or show it in a notebook, to see each kernel's source with its costs."""

    __module__ = "opweld"

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def kernels(self) -> list[KernelProfile]:
        """In the order of their first launches."""
        return self._session.kernels()

    @property
    def lines(self) -> list[Line]:
        """Those that ran, kernel by kernel."""
        return [line for kernel in self.kernels for line in kernel.lines]

    @property
    def findings(self) -> list[str]:
        """Up to three, the costliest first."""
        return findings.costliest(self.kernels)

    @property
    def notes(self) -> list[str]:
        """What was left out, and why."""
        return list(self._session.notes)

    def __repr__(self) -> str:
        kernels = self.kernels
        return formatting.as_text(kernels, self.notes, findings.costliest(kernels))

    def _repr_html_(self) -> str:
        kernels = self.kernels
        return formatting.as_html(kernels, self.notes, findings.costliest(kernels))
