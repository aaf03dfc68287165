"""What a host side did, encoded in the order that csrc/core/record.h reads it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opweld import _native
from opweld.kernels.plan import OPERANDS, Words, number_words, packed
from opweld.signature.dtypes import DTYPES

_STEPS = ("allocate", "release", "fill", "copy", "launch")


class Window(NamedTuple):
    """A view of a buffer. The op's arguments and results are the first buffers, and its allocations follow.

    The tensors of its lists count down from -2.
    """

    buffer: int
    offset: int
    """In bytes."""
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def dense(buffer: int, dtype: str, shape: Sequence[int]) -> Window:
        strides = tuple(math.prod(max(size, 1) for size in shape[d + 1 :]) for d in range(len(shape)))
        return Window(buffer, 0, dtype, tuple(shape), strides)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].size

    @property
    def is_dense(self) -> bool:
        wanted = Window.dense(self.buffer, self.dtype, self.shape).strides
        return not self.offset and all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )


class Operand(NamedTuple):
    """An argument of a launch."""

    kind: str
    """One of `OPERANDS`."""
    number: float = 0
    """A scalar's value, a list's length, or a struct's size."""
    windows: tuple[Window, ...] = ()
    """A tensor's window, followed by that of its offsets if it is ragged; or the windows of a list's tensors."""
    data: bytes = b""
    """The bytes of a struct or a tensor map."""


class _Action(NamedTuple):
    kind: str
    windows: tuple[Window, ...]
    value: float = 0
    launch: Sequence[int | float] = ()


class Record:
    def __init__(self, arguments: int, results: int) -> None:
        self._arguments = arguments
        self._items = arguments + results
        self._allocated: dict[int, int] = {}  # the bytes of each buffer
        self._steps: list[_Action] = []
        self._kernels: list[_native.Kernel] = []
        self.multiprocessors = 0
        """The multiprocessor count that the host side saw; zero if it did not ask."""

    def allocate(self, size: int) -> int:
        """A new buffer of that many bytes."""
        buffer = self._items + len(self._allocated)
        self._allocated[buffer] = size
        return buffer

    def fill(self, window: Window, value: float) -> None:
        self._steps.append(_Action("fill", (window,), value))

    def launch(self, kernel: _native.Kernel, geometry: Sequence[int], operands: Sequence[Operand]) -> None:
        """`geometry` is the grid, the block, shared memory, the cluster, and whether it is cooperative."""
        words: Words = [len(self._kernels), *geometry, len(operands)]
        windows: list[Window] = []
        for operand in operands:
            data = memoryview(operand.data + bytes(-len(operand.data) % 8)).cast("q").tolist()
            words += [
                OPERANDS.index(operand.kind),
                *number_words(operand.number),
                len(operand.windows),
                len(data),
                *data,
            ]
            windows += operand.windows
        self._kernels.append(kernel)
        self._steps.append(_Action("launch", tuple(windows), launch=words))

    def is_untouched(self, window: Window) -> bool:
        """Whether it has elements in an allocation that no step names."""
        named = (other.buffer for step in self._steps for other in step.windows)
        return bool(window.bytes) and window.buffer in self._allocated and window.buffer not in named

    def encode(self, results: Sequence[Window]) -> tuple[Any, ...]:
        """Returns the packed words, then the kernels. A result that is not a whole buffer is copied to one."""
        steps, numbers = list(self._steps), {i: i for i in range(self._items)}
        layouts: dict[int, Window] = {}
        for item, result in enumerate(results, self._arguments):
            is_whole = result.is_dense and result.bytes == self._allocated.get(result.buffer)
            own = result.buffer if is_whole and result.buffer not in layouts else item
            numbers[own], layouts[own] = item, Window.dense(own, result.dtype, result.shape)
            if own == item and result.bytes:
                steps.append(_Action("copy", (layouts[own], result)))
        scratch = [buffer for buffer in self._allocated if buffer not in layouts]
        numbers |= {buffer: self._items + i for i, buffer in enumerate(scratch)}

        ordered = list(self._with_memory(steps, layouts))
        words: Words = [self.multiprocessors, len(scratch), len(ordered)]
        for step in ordered:
            words += [_STEPS.index(step.kind), len(step.windows)]
            for window in step.windows:
                buffer = numbers.get(window.buffer, window.buffer) if window.bytes or step.kind == "allocate" else -1
                words += [buffer, window.offset, DTYPES[window.dtype].code]
                words += [len(window.shape), *window.shape, len(window.strides), *window.strides]
            words += [*number_words(step.value), *step.launch]
        return packed(words), *self._kernels

    def _with_memory(self, steps: Sequence[_Action], results: dict[int, Window]) -> Iterator[_Action]:
        """Each buffer is allocated just before its first use, and scratch is released just after its last."""
        used = [dict.fromkeys(w.buffer for w in step.windows if w.bytes) for step in steps]
        last = {buffer: i for i, buffers in enumerate(used) for buffer in buffers}
        scratch = {b: Window.dense(b, "uint8", [size]) for b, size in self._allocated.items() if b not in results}
        waiting = results | {buffer: window for buffer, window in scratch.items() if buffer in last}
        for i, step in enumerate(steps):
            yield from (_Action("allocate", (waiting.pop(buffer),)) for buffer in used[i] if buffer in waiting)
            yield step
            yield from (_Action("release", (scratch[b],)) for b in used[i] if b in scratch and last[b] == i)
        yield from (_Action("allocate", (window,)) for window in waiting.values())
