"""Refuses a module's launch in a backward that is itself being differentiated.

Autograd cannot see the launch, so the higher derivative would silently be wrong.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opweld.errors import Error
from opweld.pytorch import private
from opweld.pytorch.ragged.array import Ragged
from opweld.pytorch.tensor_map import TensorMap

recording: dict[int, str] = {}
"""By thread: the backward that is running while autograd records, for a derivative of higher order."""


@contextlib.contextmanager
def refusing(backward: str) -> Iterator[None]:
    thread = threading.get_ident()
    outer = recording.get(thread)
    recording[thread] = backward
    try:
        yield
    finally:
        if outer:
            recording[thread] = outer
        else:
            del recording[thread]


def refuse(arguments: tuple[Any, ...]) -> None:
    backward = recording.get(threading.get_ident())
    tensors = _flat(arguments)
    if backward and torch.is_grad_enabled() and not private.below_autograd() and private.any_requires_grad(*tensors):
        raise Error(f"{backward} launches a kernel itself, so it cannot be differentiated. Make that launch an op")


def _flat(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _flat(item)]
    return [value.values if isinstance(value, Ragged) else value.tensor if isinstance(value, TensorMap) else value]


def launch(start: Callable[..., None], *arguments: Any, **refused: Any) -> None:
    refuse(arguments)
    start(*arguments, **refused)
