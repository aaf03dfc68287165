"""Farthest point sampling: the operator, and the entry point that ``opweld.compat`` shares with it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import opweld as ow
from opweld.ops._clouds import POINTS, Batch, Clouds, coordinates
from opweld.ops._origins import in_float32
from opweld.ops._tuning import when_asked
from opweld.ops.sampling.plan import USUAL, Fitted, SamplingLaunch, plan_rounds, plan_small

_kernels = ow.Module(Path("sampling.cu"), cpu=Path("sampling.cpp"))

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

    @functools.cached_property
    def bits(self) -> int:
        return self.repeat | self.global_indices << 1 | self.skip_origin << 2


# The originals narrow their blocks to fit a small cloud, which leaves the order of ties as it is.
LOWEST_INDEX = Rules()
OPENPCDET_BATCH = Rules(lanes=1024, repeat=True)
OPENPCDET_STACK = Rules(lanes=1024, repeat=True, global_indices=True)
POINTNET2_OPS = Rules(lanes=512, repeat=True, skip_origin=True)


def sample_into(
    clouds: Clouds,
    idx: torch.Tensor,
    rules: Rules = LOWEST_INDEX,
    *,
    quotas: torch.Tensor | None = None,
    nearest: torch.Tensor | None = None,
    fitted: Fitted = USUAL,
) -> None:
    """Fills ``idx`` with each cloud's samples, and never waits for the GPU.

    The caller has checked that all tensors are contiguous, on one device, and of these shapes.

    Args:
        clouds: float32 or float64 points, dense, ragged or stacked.
        idx: int32, ``[B, m]``; or with ``quotas``, the clouds' samples end to end.
        rules: whose results to give. Under all of them sampling starts at a cloud's first point, and a
            point that is not finite is never picked.
        quotas: int32 ``[B]``, how many samples each cloud gives.
        nearest: float32, a value a point, for rules that repeat: the originals' ``temp``. It holds the
            squared distances to start from (else 1e10), and is lowered by every sample but the last.
        fitted: the constants that choose the kernel.
    """
    values, bounds, size, count = clouds
    samples = idx.numel()
    if samples == 0 or count == 0:
        return
    if size > _LONGEST:
        raise ValueError(
            f"farthest_point_sample: a cloud, or a whole ragged batch, may have {_LONGEST} points; got {size}"
        )
    if values.dtype == torch.float64:  # only before the move can the points near the origin be told
        values = in_float32(clouds, hidden=_ORIGIN_REACH if rules.skip_origin else 0)[0].values
        rules = replace(rules, skip_origin=False)
    offsets, counts = (bounds, None) if bounds is None or bounds.dtype == torch.int64 else (None, bounds)
    each = samples // count
    job = (values, offsets, counts, size, count, idx, quotas, each if quotas is None else samples)
    arguments = (*job, rules.lanes, rules.bits, nearest)
    if not ow.uses_cuda_source(idx):
        _kernels.sample_clouds(*arguments)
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


@ow.op(
    "opweld::farthest_point_sample(U[B, N, 3] points, int m) -> int32[B, m] idx",
    types=POINTS,
    requires="m >= 0",
    replay=True,
    pure=True,
    capturable=True,
    **_TUNED,
)
def _dense(
    points: torch.Tensor, m: int, B: int, N: int, team_from: int, points_a_block: int, few_samples: int
) -> torch.Tensor:
    idx = points.new_empty(B, m, dtype=torch.int32)
    sample_into(Clouds(points, None, N, B), idx, fitted=Fitted(team_from, points_a_block, few_samples))
    return idx


@ow.op(
    "opweld::farthest_point_sample_ragged(U[B, *N, 3] points, int m) -> int32[B, m] idx",
    types=POINTS,
    requires="m >= 0",
    replay=True,
    pure=True,
    capturable=True,
    **_TUNED,
)
def _ragged(points: ow.Ragged, m: int, B: int, team_from: int, points_a_block: int, few_samples: int) -> torch.Tensor:
    idx = points.values.new_empty(B, m, dtype=torch.int32)
    sample_into(Clouds.of(points), idx, fitted=Fitted(team_from, points_a_block, few_samples))
    return idx


def farthest_point_sample(points: Batch, m: int) -> torch.Tensor:
    """Picks ``m`` points of each cloud, each as far as can be from those picked before it.

    Sampling starts at the first finite point, and the lowest index wins a tie. No index repeats, even among
    duplicates, and a point with a NaN or infinite coordinate is never picked.

    Args:
        points: ``[B, N, 3]`` or ragged ``[B, *N, 3]``, of any floating dtype. Distances are float32.
        m: how many samples each cloud gives.

    Returns:
        int32 ``[B, m]``: indices local to each cloud, in the order picked; -1 once a cloud runs out.
    """
    op = _ragged if isinstance(points, ow.Ragged) else _dense
    idx: torch.Tensor = op(coordinates(points, "farthest_point_sample", "points"), m)
    return idx
