"""Farthest point sampling: the operator, and the entry point that ``opweld.compat`` shares with it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import torch

import opweld as ow
from opweld.ops._clouds import POINTS, Clouds, as_ragged, coordinates
from opweld.ops._origins import in_float32, in_three_dimensions
from opweld.ops._tuning import when_asked
from opweld.ops.onnx import sampling as onnx
from opweld.ops.sampling.arguments import is_one_number, places_of, starts_of
from opweld.ops.sampling.plan import USUAL, Fitted, SamplingLaunch, plan_rounds, plan_small, plan_wide

_kernels = ow.Module(Path("sampling.cu"), cpu=Path("sampling.cpp"))
_wide_kernels = ow.Module(Path("wide.cu"))

_LONGEST = 2**30 - 2048  # a key has 30 bits for a point's rank
_ORIGIN_REACH = 1e-3  # as in rules.h
_TUNED = when_asked(USUAL, team_from=(640, 2**30), points_a_block=(256, 1024), few_samples=(0, 4096))


@dataclass(frozen=True)
class Rules:
    """How the original kernels' results differ from ``opweld.ops``."""

    lanes: int = 1  # a tie goes to the smallest bit-reversed `index % lanes`, then the smallest index
    repeat: bool = False  # once only duplicates are left, repeat the one that wins their tie
    global_indices: bool = False  # count from the start of the batch
    skip_origin: bool = False  # never pick a point with x^2 + y^2 + z^2 <= 1e-3, except as the first
    ceiling: float = math.inf  # squared distances above it tie

    @functools.cached_property
    def bits(self) -> int:
        return self.repeat | self.global_indices << 1 | self.skip_origin << 2


# The original kernels use smaller blocks for small clouds, but that does not change the order of ties.
LOWEST_INDEX = Rules()
OPENPCDET_BATCH = Rules(lanes=1024, repeat=True, ceiling=1e10)
OPENPCDET_STACK = Rules(lanes=1024, repeat=True, global_indices=True, ceiling=1e10)
POINTNET2_OPS = Rules(lanes=512, repeat=True, skip_origin=True, ceiling=1e10)


def sample_into(
    clouds: Clouds,
    idx: torch.Tensor,
    rules: Rules = LOWEST_INDEX,
    *,
    quotas: torch.Tensor | None = None,
    starts: torch.Tensor | None = None,
    nearest: torch.Tensor | None = None,
    fitted: Fitted = USUAL,
) -> None:
    """Fills ``idx`` with each cloud's samples, and never waits for the GPU.

    The caller has checked that all tensors are contiguous, on one device, and of these shapes.

    Args:
        clouds: float32 or float64 points, dense, ragged or stacked. In more than three dimensions they are
            not stacked, and there is no ``nearest`` and no rule but ``repeat`` and ``ceiling``.
        idx: int32, ``[B, m]``; or with ``quotas``, the clouds' samples end to end.
        rules: whose results to give. Under all of them a point that is not finite is never picked.
        quotas: how many samples each cloud gives, as bounds of the points' kind: int32 counts if they are stacked,
            else int64 offsets.
        starts: int64 ``[B]``, each cloud's first sample; by default its first point.
        nearest: float32, a value a point, for rules that repeat: the originals' ``temp``. It holds the
            squared distances to start from (else the ceiling), and is lowered by every sample but the last.
        fitted: the constants that choose the kernel.
    """
    _, bounds, size, count = clouds
    samples = idx.numel()
    if samples == 0 or count == 0:
        return
    if size > _LONGEST:
        raise ValueError(
            f"farthest_point_sample: a cloud, or a whole ragged batch, may have {_LONGEST} points; got {size}"
        )
    if clouds.values.dtype == torch.float64:  # the conversion moves the origin, so it applies that rule itself
        (clouds,) = in_float32(clouds, hidden=_ORIGIN_REACH if rules.skip_origin else 0)
        rules = replace(rules, skip_origin=False)
    clouds = in_three_dimensions(clouds)
    values, dims, each = clouds.values, clouds.dims, samples // count
    m = each if quotas is None else samples
    job = (values, *_offsets_or_counts(bounds), size, count, idx, *_offsets_or_counts(quotas), m, starts)
    arguments = (*job, rules.lanes, rules.bits, rules.ceiling, nearest)
    if not ow.uses_cuda_source(idx):
        _kernels["farthest_point_sample", dims > 3](*arguments, dims)
        return
    if starts is not None:
        _kernels.check_starts[-(-count // 256), 256](*_offsets_or_counts(bounds), size, count, starts)
    if dims > 3:
        _launch_wide(clouds, (idx, quotas, m, starts, rules.bits, rules.ceiling), fitted)
        return
    device = ow.device_info(idx)
    launch, plan = _prepare(
        size, count, clouds.rows, each, nearest is not None, fitted, device.multiprocessors, device.max_shared
    )
    if plan.capacity is None:
        launch(*arguments)
    else:
        board = idx.new_zeros(plan.board, dtype=torch.int64) if plan.board else None
        spill = values.new_empty(plan.spilled, 4) if plan.spilled else None
        launch(*arguments, board, spill, plan.capacity)


def _offsets_or_counts(bounds: torch.Tensor | None) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    return (bounds, None) if bounds is None or bounds.dtype == torch.int64 else (None, bounds)


def _launch_wide(clouds: Clouds, job: tuple[Any, ...], fitted: Fitted) -> None:
    values, dims, device = clouds.values, clouds.dims, ow.device_info(clouds.values)
    plan = plan_wide(clouds.size, clouds.clouds, clouds.rows, dims, device.multiprocessors, device.max_shared, fitted)
    board = values.new_zeros(plan.board, dtype=torch.int64) if plan.board else None
    tables = values.new_empty(plan.tables, 4) if plan.tables else None
    spill = values.new_empty(plan.spilled, -(-dims // 4), 4) if plan.spilled else None
    distances = values.new_empty(plan.spilled, dtype=torch.int32) if plan.spilled else None
    launch = _wide_kernels[plan.kernel].configure(cooperative=plan.board > 0)[plan.geometry]
    launch(*clouds, dims, *job, board, tables, spill, distances, plan.capacity)


@functools.lru_cache(64)
def _prepare(
    size: int,
    clouds: int,
    rows: int,
    samples: int,
    with_nearest: bool,
    fitted: Fitted,
    multiprocessors: int,
    max_shared: int,
) -> tuple[Callable[..., None], SamplingLaunch]:
    plan = plan_small(size, clouds, samples, multiprocessors, max_shared, fitted)
    plan = plan or plan_rounds(size, clouds, rows, with_nearest, multiprocessors, max_shared, fitted)
    return _kernels[plan.kernel].configure(cooperative=plan.board > 0)[plan.geometry], plan


_DECLARED: dict[str, Any] = {"types": POINTS, "replay": True, "pure": True, "capturable": True, **_TUNED}


def _sampled(points: torch.Tensor | ow.Ragged, m: int, start: torch.Tensor | None, fitted: Fitted) -> torch.Tensor:
    clouds = Clouds.of(points)
    idx = clouds.values.new_empty(clouds.clouds, m, dtype=torch.int32)
    sample_into(clouds, idx, starts=start, fitted=fitted)
    return idx


@ow.op(
    "opweld::farthest_point_sample(U[B, N, D] points, int m) -> int32[B, m] idx",
    requires="m >= 0 and D >= 1",
    onnx=onnx.dense,
    **_DECLARED,
)
def _dense(points: torch.Tensor, m: int, team_from: int, points_a_block: int, few_samples: int) -> torch.Tensor:
    return _sampled(points, m, None, Fitted(team_from, points_a_block, few_samples))


@ow.op(
    "opweld::farthest_point_sample_ragged(U[B, *N, D] points, int m) -> int32[B, m] idx",
    requires="m >= 0 and D >= 1",
    onnx=onnx.ragged,
    **_DECLARED,
)
def _ragged(points: ow.Ragged, m: int, team_from: int, points_a_block: int, few_samples: int) -> torch.Tensor:
    return _sampled(points, m, None, Fitted(team_from, points_a_block, few_samples))


@ow.op(
    "opweld::farthest_point_sample_from(U[B, N, D] points, int m, int64[B] start) -> int32[B, m] idx",
    requires="m >= 0 and D >= 1",
    onnx=onnx.dense,
    **_DECLARED,
)
def _dense_from(
    points: torch.Tensor, m: int, start: torch.Tensor, team_from: int, points_a_block: int, few_samples: int
) -> torch.Tensor:
    return _sampled(points, m, start, Fitted(team_from, points_a_block, few_samples))


@ow.op(
    "opweld::farthest_point_sample_from_ragged(U[B, *N, D] points, int m, int64[B] start) -> int32[B, m] idx",
    requires="m >= 0 and D >= 1",
    onnx=onnx.ragged,
    **_DECLARED,
)
def _ragged_from(
    points: ow.Ragged, m: int, start: torch.Tensor, team_from: int, points_a_block: int, few_samples: int
) -> torch.Tensor:
    return _sampled(points, m, start, Fitted(team_from, points_a_block, few_samples))


@ow.op(
    "opweld::farthest_point_sample_counts(U[B, *N, D] points, int64[B + 1] places, int total, int64[B]? start = None)"
    " -> int32[total] idx",
    requires="D >= 1",
    onnx=onnx.counted,
    **_DECLARED,
)
def _counted(
    points: ow.Ragged,
    places: torch.Tensor,
    total: int,
    start: torch.Tensor | None,
    team_from: int,
    points_a_block: int,
    few_samples: int,
) -> torch.Tensor:
    """``places`` are the offsets of each cloud's samples in the result; they ascend from 0 to ``total``."""
    idx = points.values.new_empty(total, dtype=torch.int32)
    fitted = Fitted(team_from, points_a_block, few_samples)
    sample_into(Clouds.of(points), idx, quotas=places, starts=start, fitted=fitted)
    return idx


_Points = torch.Tensor | ow.Ragged
_ForEach = Sequence[int] | torch.Tensor


@overload
def farthest_point_sample(points: _Points, m: int, start: int | _ForEach | None = None) -> torch.Tensor: ...
@overload
def farthest_point_sample(points: _Points, m: _ForEach, start: int | _ForEach | None = None) -> ow.Ragged: ...
def farthest_point_sample(points: Any, m: Any, start: Any = None) -> Any:
    """Picks ``m`` points of each cloud, each as far as can be from those picked before it.

    The lowest index wins a tie. No index repeats, even among duplicates, and a point with a NaN or infinite
    coordinate is never picked.

    Args:
        points: ``[B, N, D]`` or ragged ``[B, *N, D]``, of any floating dtype. Distances are float32.
        m: how many samples each cloud gives: one number, or a list or a tensor with one for each cloud.
        start: the index of the first sample, likewise. By default, or if that point is not finite, sampling starts
            at the first finite point.

    Returns:
        int32 ``[B, m]``, or with a count for each cloud an ``opweld.Ragged`` with rows of those lengths: indices
        local to each cloud, in the order picked; -1 once a cloud runs out.
    """
    points, is_ragged = coordinates(points, "farthest_point_sample", "points"), isinstance(points, ow.Ragged)
    if start is None and (isinstance(m, int) or is_one_number(m)):
        return (_ragged if is_ragged else _dense)(points, m)
    if not is_ragged and points.dim() != 3:
        raise ValueError(f"farthest_point_sample: points must be [B, N, D], got {list(points.shape)}")
    clouds = Clouds.of(points)
    start = None if start is None else starts_of(start, clouds)
    if is_one_number(m):
        return (_ragged_from if is_ragged else _dense_from)(points, m, start)
    places, total = places_of(m, clouds)
    return ow.Ragged(_counted(points if is_ragged else as_ragged(points), places, total, start), places, check=False)
