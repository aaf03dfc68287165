"""Warns when the contiguous copy that an op makes of an argument may not be what its caller means."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from opweld.kernels.user_warning import warn
from opweld.signature.binding import Described
from opweld.signature.dtypes import DTYPES
from opweld.signature.model import Scalar, Signature, Tensor

_COMMON_UP_TO = 4  # a scalar this small often equals a stride by chance
_LARGE_BYTES = 64 << 10

_thread = threading.local()


@contextlib.contextmanager
def expecting_copies() -> Iterator[None]:
    """For `ow.testing.check`, which passes strided tensors on purpose."""
    _thread.expected = True
    try:
        yield
    finally:
        _thread.expected = False


def _is_like_a_stride(name: str) -> bool:
    """As `row_stride`, `lda`, `x_ld` and `incx` are."""
    first = name.partition("_")[0]
    is_from_blas = (first.startswith("ld") and len(first) <= 3) or (name.startswith("inc") and len(name) == 4)
    return is_from_blas or name.endswith("_ld") or any(word in name for word in ("stride", "pitch", "step"))


class CopyWarning:
    """Watches one op's copies, and warns at most once."""

    def __init__(self, signature: Signature, by_name_alone: bool) -> None:
        """An int argument is taken for a stride if it equals one of the tensor's strides and is named like a stride.

        Unless `by_name_alone` is set, any name will do for a value that is unlikely to match by chance.
        """
        self._signature = signature
        self._is_done = False
        sizing = {step.operand for t in (*signature.inputs, *signature.results) for d in t.dims for step in d.steps}
        self._suspects = [
            (i, item, is_named)
            for i, item in enumerate(signature.arguments)
            if (is_named := _is_like_a_stride(item.name.lower())) or not by_name_alone
            if item.name not in sizing and (item.kind == "int" if isinstance(item, Scalar) else "stride" in item.name)
        ]

    @property
    def is_possible(self) -> bool:
        return not self._is_done and bool(self._suspects or any(t.in_place for t in self._signature.inputs))

    def consider(self, index: int, strides: Sequence[int], arguments: Sequence[Any]) -> bool:
        """`arguments` has a `Described` or its tuple for each tensor. True once it has warned."""
        item, tensor = self._signature.arguments[index], Described(*arguments[index])
        assert isinstance(item, Tensor)
        if self._is_done or getattr(_thread, "expected", False):
            return self._is_done
        about, size = self._signature.about(item), DTYPES[tensor.dtype].size
        remedy = f"Take '{item.name}' as an ow::Tensor in a declared op, which copies nothing and has stride(d)"
        if stale := self._stale(tensor, strides, arguments):
            message = f"{about} is not contiguous, so the op gets a copy, which '{stale}' does not describe. {remedy}"
            message += "; or pass a contiguous tensor with its own strides"
        elif item.in_place and math.prod(tensor.shape) * size >= _LARGE_BYTES:
            message = f"{about} is not contiguous or not aligned, so each call copies all of it out and back. {remedy}"
        else:
            return False
        self._is_done = True
        warn(message)
        return True

    def _stale(self, tensor: Described, strides: Sequence[int], arguments: Sequence[Any]) -> str | None:
        """The argument that holds a stride which the copy does not have."""
        shape, size = tensor.shape, DTYPES[tensor.dtype].size
        changed = {s for d, s in enumerate(strides) if shape[d] > 1 and s != math.prod(shape[d + 1 :])}
        for i, item, is_named in self._suspects if changed else ():
            value = arguments[i]
            if isinstance(item, Tensor):
                is_stale = value is not None
            elif is_named:
                is_stale = value in changed or value in {stride * size for stride in changed}
            else:
                is_stale = value in changed and value > _COMMON_UP_TO and value not in shape
            if is_stale:
                return item.name
        return None
