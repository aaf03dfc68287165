"""Dense batches, channels first. The caller has checked the shapes, and all tensors are contiguous."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

import opweld as ow
from opweld.ops._clouds import Clouds
from opweld.ops._tuning import when_asked
from opweld.ops.grouping.any_layout import accumulator, merging_lanes, run_length, sum_in_order
from opweld.ops.grouping.indices import check_indices

_kernels = ow.Module(Path("planes.cu"), cpu=Path("planes.cpp"))


class Fitted(NamedTuple):
    reuse: int = 3  # a tile goes to shared memory if its reads, times this, outnumber its points
    waves: int = 1  # the work is split as if there were this many times more multiprocessors


_USUAL = Fitted()
TUNED = when_asked(_USUAL, reuse=(0, 24), waves=(2, 4))


def clouds_of(features: torch.Tensor) -> Clouds:
    return Clouds(features, None, features.shape[2], features.shape[0])


def gather_into(
    op: str,
    out: torch.Tensor,
    features: torch.Tensor,
    idx: torch.Tensor,
    weight: torch.Tensor | None = None,
    *,
    fitted: Fitted = _USUAL,
) -> None:
    """Fills the last C channels of ``out``, ``[B, skip + C, ...]``, from ``features``, ``[B, C, N]``.

    ``idx`` is ``[B, ...]``; or ``[B, Q, 3]`` like ``weight``, if that is given.
    """
    B, C, N = features.shape
    if on_cpu := not ow.uses_cuda_source(out):
        check_indices(op, clouds_of(features), Clouds.of(idx))
    if C == 0 or idx.numel() == 0:
        return
    taps = 1 if weight is None else 3
    slots, skip = idx.numel() // (B * taps), out.shape[1] - C
    if on_cpu:
        _kernels["gather_planes_cpu", features.dtype, idx.dtype, taps](features, idx, weight, out, B, C, N, slots, skip)
    else:
        plan = _plan(ow.device_info(out), fitted, B, C, N, slots, taps, features.dtype, idx.dtype, False)
        plan.launch(features, idx, weight, out, C, N, slots, skip, *plan.split)


def scatter_into(
    op: str,
    into: torch.Tensor,
    grad: torch.Tensor,
    idx: torch.Tensor,
    weight: torch.Tensor | None = None,
    *,
    clear: bool = False,
    fitted: Fitted = _USUAL,
) -> None:
    """Adds the gradient of ``gather_into``'s features to ``into``, which has the accumulator's dtype.

    With ``clear``, whatever ``into`` held is dropped first.
    """
    B, C, N = into.shape
    if on_cpu := not ow.uses_cuda_source(into):
        check_indices(op, clouds_of(into), Clouds.of(idx))
    if C == 0 or idx.numel() == 0:
        _zeroed_if(into, clear)
        return
    taps = 1 if weight is None else 3
    slots, skip = idx.numel() // (B * taps), grad.shape[1] - C
    if on_cpu:
        kernel = _kernels["scatter_planes_cpu", grad.dtype, idx.dtype, taps]
        kernel(grad, idx, weight, _zeroed_if(into, clear), B, C, N, slots, skip)
    elif torch.are_deterministic_algorithms_enabled():
        sums = sum_in_order(grad[:, skip:].movedim(1, -1), clouds_of(into), Clouds.of(idx), weight)
        _zeroed_if(into, clear).add_(sums.view(B, N, C).transpose(1, 2))
    else:
        plan = _plan(ow.device_info(into), fitted, B, C, N, slots, taps, grad.dtype, idx.dtype, True)
        lanes = merging_lanes(idx.shape[2], plan.run) if idx.dim() == 3 else 1
        by_kernel = clear and plan.owns_tiles
        plan.launch(
            grad,
            idx,
            weight,
            _zeroed_if(into, clear and not by_kernel),
            C,
            N,
            slots,
            skip,
            *plan.split,
            lanes,
            by_kernel,
        )


def _zeroed_if(tensor: torch.Tensor, wanted: bool) -> torch.Tensor:
    return tensor.zero_() if wanted else tensor


class _Work(NamedTuple):
    B: int
    C: int
    N: int
    slots: int
    taps: int
    dtype: torch.dtype
    idx_dtype: torch.dtype
    adds: bool  # whether it is the gradient

    @property
    def item(self) -> int:
        """The bytes of a channel in shared memory."""
        return (accumulator(self.dtype) if self.adds else self.dtype).itemsize

    def kernel(self, run: int, width: int, staged: bool) -> Any:
        name = "scatter_planes" if self.adds else "gather_planes"
        return _kernels[name, self.dtype, self.idx_dtype, self.taps, run, width, staged]


class _Tiling(NamedTuple):
    launch: Callable[..., None]
    split: tuple[int, int, int]  # parts of a cloud's slots, slots in a part, log2 of a team's threads
    run: int
    owns_tiles: bool  # whether each block is staged and has a tile to itself


@functools.lru_cache(maxsize=1024)
def _plan(device: Any, fitted: Fitted, *fields: Any) -> _Tiling:
    """``fields`` are those of a ``_Work``. Creating one would cost more than the cache look-up does."""
    work = _Work(*fields)
    B, C, N, slots, taps = work[:5]
    processors, room = fitted.waves * device.multiprocessors, device.max_shared
    word = 8 if room < 16 * (N + 1) or (work.adds and device.capability < (9, 0)) else 16  # bytes
    if C > 1 and word * (N + 1) <= room:
        plan = _staged_plan(work, word // work.item, processors, room)
        reads = taps * min(plan.split[1], slots)
        if fitted.reuse * reads >= N:
            return plan
    width = 4 if C > 1 else 1
    tiles = B * -(-C // width)
    run = run_length(slots) if tiles * slots >= 512 * processors else 1
    parts = -(-slots // (256 * run))
    return _Tiling(work.kernel(run, width, False)[tiles * parts, 256], (parts, 256 * run, 0), run, False)


def _staged_plan(work: _Work, width: int, processors: int, room: int) -> _Tiling:
    B, C, N, slots, taps = work[:5]
    shared = width * work.item * (N + 1)
    run, tiles, team_bits = run_length(slots), B * -(-C // width), 0
    if taps == 1:
        threads = 256 if shared <= 2**15 else 512 if 2 * (shared + 1024) <= room else 1024
        # More blocks on a multiprocessor hide each other's latency, but each loads the tile again.
        parts = max(processors // tiles, min(processors * (1024 // threads) // tiles, slots // (2 * N + 1)), 1)
    else:
        # Shared memory is the limit, so teams widen while there are still tiles for most processors.
        while team_bits < 2 and C % (2 * width << team_bits) == 0 and 2 * shared <= room and tiles >= 1.8 * processors:
            tiles, shared, team_bits = tiles // 2, 2 * shared, team_bits + 1
        threads, parts = 512 if 2 * (shared + 1024) <= room else 1024, max(processors // tiles, 1)
    step = (threads >> team_bits) * run
    part_size = -(-slots // (parts * step)) * step
    parts = -(-slots // part_size)
    launch = work.kernel(run, width, True)[tiles * parts, threads, shared]
    return _Tiling(launch, (parts, part_size, team_bits), run, parts == 1)
