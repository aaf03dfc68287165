"""NVIDIA's compilers lift the limit on the stack while they run. After a fatal error NVRTC leaves it lifted.

A kernel that recurses without end on the CPU would then take all memory, instead of raising an error.
"""

from __future__ import annotations

import contextlib
import os
import resource
import threading
from collections.abc import Iterator

_lock = threading.Lock()
_limits: list[tuple[int, int]] = []
"""The limit before the first of the builds that are running, once for each of them."""


def _forget_builds() -> None:
    global _lock
    _lock = threading.Lock()
    if _limits:
        resource.setrlimit(resource.RLIMIT_STACK, _limits[0])
        _limits.clear()


os.register_at_fork(after_in_child=_forget_builds)


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """The last build to end puts the limit back."""
    with _lock:
        _limits.append(_limits[0] if _limits else resource.getrlimit(resource.RLIMIT_STACK))
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                resource.setrlimit(resource.RLIMIT_STACK, limit)
