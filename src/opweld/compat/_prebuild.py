"""On a cold cache, builds a PointNet++ detector's kernels in parallel, instead of one by one as its layers run.

Such a model begins by sampling. If the first sampling on a GPU is slow, its kernel is being compiled, so the other
kernels are probably missing from the cache too. Background threads then compile them. They never touch the GPU.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import float32, int32, int64

import opweld as ow
from opweld.ops.boxes import suppression
from opweld.ops.boxes.arguments import MARGIN
from opweld.ops.grouping import any_layout, planes
from opweld.ops.neighbours import ball_query, box_tree, nearest
from opweld.ops.sampling import plan, sampling

_COLD_AFTER = 0.05  # seconds; a kernel from the cache takes less
_started: set[tuple[int, int]] = set()


def pointrcnn_kernels(with_temp: bool) -> list[tuple[ow.Module, tuple[Any, ...]]]:
    """The kernels that PointRCNN's inference launches, in the order of their first use. A test keeps this exact."""

    def gather(*template: int) -> tuple[ow.Module, tuple[Any, ...]]:
        return planes._kernels, ("gather_planes", float32, int32, *template)

    return [
        gather(1, 4, 2, True),
        gather(1, 1, 4, False),
        (ball_query._kernels, ("build_grids", True, False)),
        (ball_query._kernels, ("search_grids", int64, False, False)),
        gather(1, 4, 1, False),
        gather(1, 1, 1, False),
        (any_layout._kernels, ("centre_neighbours", float32, int64, 4, float32, float32)),
        gather(1, 4, 4, True),
        (sampling._kernels, ("sample", *plan.ALONE, with_temp)),
        (ball_query._kernels, ("scan_clouds", int64)),
        (sampling._kernels, ("sample_small", 1, 8)),
        (nearest._few, ("scan_clouds", 3, int64)),
        gather(3, 4, 4, True),
        (box_tree._kernels, ("cut_small", int64)),
        (nearest._few, ("search_boxes", 3, int64)),
        (suppression._kernels, ("place", float32, float32, MARGIN)),
        (suppression._kernels, ("decide", float32, MARGIN, suppression.USUAL.threads)),
        (suppression._kernels, ("collect",)),
        (sampling._kernels, ("sample_small", 1, 16)),
    ]


@contextlib.contextmanager
def prebuilding(points: torch.Tensor, *, with_temp: bool) -> Iterator[None]:
    """Wraps a sampling launch. Starts the background builds if it is the first on this kind of GPU, and is slow."""
    capability = ow.device_info(points).capability if points.is_cuda else (0, 0)
    if capability == (0, 0) or capability in _started:
        yield
        return
    _started.add(capability)
    timer = threading.Timer(_COLD_AFTER, _build, ("sm_{}{}".format(*capability), with_temp))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _build(arch: str, with_temp: bool) -> None:
    """Errors are ignored: the call that needs the kernel reports them. No build starts once Python is exiting."""
    from opweld.toolchain.process import jobs  # imported late, since a warm start does not need it

    if spare := jobs() - 1:
        with contextlib.suppress(RuntimeError), ThreadPoolExecutor(spare, "opweld-build") as pool:
            for module, instance in reversed(pointrcnn_kernels(with_temp)):  # the main thread builds from the front
                pool.submit(module.compile, *instance, arch=arch)
