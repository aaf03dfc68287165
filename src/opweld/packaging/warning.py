"""What a build leaves out of a wheel, said to whoever runs it."""

from __future__ import annotations

import functools
import sys


@functools.cache
def warn(message: str) -> None:
    """Once a process: many functions may lack the same thing."""
    print(f"opweld: warning: {message}", file=sys.stderr)
