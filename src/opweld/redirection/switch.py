"""`ow.redirect`: turns the redirection on and off."""

from __future__ import annotations

import contextlib
import threading
from typing import ClassVar

import torch

from opweld.kernels import modes
from opweld.redirection import builds, toolkits
from opweld.redirection.cpu import cuda_module, distributed, precision, scripting, tensors
from opweld.redirection.patches import Patches
from opweld.redirection.settings import Settings


class Redirection:
    """Active until `undo()` or the end of its `with` block. torch is restored when the last one ends."""

    _lock = threading.RLock()
    _holders = 0
    _patches: ClassVar[Patches] = Patches()

    def __init__(self, check: bool) -> None:
        self._own = Patches()
        with self._lock, contextlib.ExitStack() as on_failure:
            on_failure.callback(self.undo)
            Redirection._holders += 1
            self._own.callback(self._release)
            if Redirection._holders == 1:
                _apply(self._patches)
            if check:
                self._own.enter_context(modes.checked())
                self._own.set_variable("OPWELD_CHECK", "1")
            on_failure.pop_all()

    def undo(self) -> None:
        with self._lock:
            self._own.close()

    def __enter__(self) -> Redirection:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return "<opweld's redirection; undo() ends it>"

    def _release(self) -> None:
        Redirection._holders -= 1
        if not Redirection._holders:
            self._patches.close()


def redirect(*, check: bool = False) -> Redirection:
    """Makes this process, and each Python process that it starts, behave as under `opweld run`.

    opweld builds what is given to `torch.utils.cpp_extension`, and on a machine with no GPU, CUDA means the CPU.
    `check` adds checked mode. The result has `undo()`, and is a context manager.
    """
    return Redirection(check)


def inherit() -> None:
    """Redirects a Python process whose parent is redirected."""
    Redirection(check=False)


def _apply(patches: Patches) -> None:
    for name, value in Settings.inherited().variables().items():
        patches.set_variable(name, value)
    toolkits.apply(patches)
    builds.apply(patches)
    # Unlike is_available(), this does not initialise CUDA: the program may still fork, or set CUDA_VISIBLE_DEVICES.
    if not torch.cuda.device_count():
        for part in (tensors, cuda_module, precision, distributed, scripting):
            part.apply(patches)
