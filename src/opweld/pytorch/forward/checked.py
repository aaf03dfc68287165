"""Checked mode for a Python host side, whose launches do not say which tensors are inputs and results."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from opweld import _native
from opweld.pytorch import unwritten


class _Tracking(torch.overrides.TorchFunctionMode):
    def __init__(self, tracker: unwritten.Tracker) -> None:
        super().__init__()
        self._tracker = tracker

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tracker.call(func, args, kwargs or {})


@contextlib.contextmanager
def watching(inputs: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """Makes these contiguous inputs read-only for kernels, and tracks memory from `torch.empty` and the like."""
    with contextlib.ExitStack() as stack:
        for name, tensor in inputs.items():
            _native.protect(name, tensor.data_ptr(), tensor.nbytes)
            stack.callback(_native.unprotect)
        with unwritten.tracking() as tracker, _Tracking(tracker):
            yield


def refuse_unwritten(op: str, results: Iterable[tuple[str, torch.Tensor]]) -> None:
    """Call it while `watching`."""
    with unwritten.tracking() as tracker:
        for name, tensor in results:
            tracker.refuse(op, f"the result '{name}'", tensor, "allocate it with torch.zeros")
