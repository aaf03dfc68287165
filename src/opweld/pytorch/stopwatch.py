"""Times work on a device. On a GPU each run starts with a cold cache, and the host's share is left out."""

from __future__ import annotations

import time
from collections.abc import Callable

import torch

Reading = Callable[[], float]
"""Seconds. On a GPU it waits for the work, so ask only once all has been queued."""


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._evictor = None
        if device.type == "cuda":
            cache = torch.cuda.get_device_properties(device).L2_cache_size
            self._evictor = torch.empty(max(4 * cache, 64 << 20), dtype=torch.uint8, device=device)

    def start(self) -> Callable[[], Reading]:
        """Returns the function that stops it."""
        if self._evictor is None:
            began = time.perf_counter()
            return lambda: max(time.perf_counter() - began, 1e-9).__float__
        stream = torch.cuda.current_stream(self._device)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self._evictor.zero_()  # which also keeps the GPU busy until the work is queued
        start.record(stream)

        def read() -> float:
            end.synchronize()
            return max(start.elapsed_time(end) / 1e3, 1e-9)

        def stop() -> Reading:
            end.record(stream)
            return read

        return stop
