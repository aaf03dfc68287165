"""The originals' searches in dense batches, as ops that return their results."""

from __future__ import annotations

import torch
from torch import Tensor

import opweld as ow
from opweld.compat import _onnx
from opweld.compat._prebuild import prebuilding
from opweld.ops._clouds import POINTS, POINTS_AND_QUERIES, Clouds
from opweld.ops.neighbours.ball_query import ball_query_into
from opweld.ops.neighbours.three_nn import results_for, three_nn_into
from opweld.ops.sampling.sampling import OPENPCDET_BATCH, POINTNET2_OPS, Rules, sample_into


def _sample(xyz: Tensor, npoint: int, rules: Rules) -> Tensor:
    idx = xyz.new_empty(xyz.shape[0], npoint, dtype=torch.int32)
    with prebuilding(xyz, with_temp=False):
        sample_into(Clouds.of(xyz), idx, rules)
    return idx


@ow.op(
    "pointnet2_batch::farthest_point_sample(U[B, N, 3] xyz, int npoint) -> int32[B, npoint] idx",
    types=POINTS,
    onnx=_onnx.samples_by(OPENPCDET_BATCH),
    replay=True,
    pure=True,
    capturable=True,
)
def sample_as_openpcdet(xyz: Tensor, npoint: int) -> Tensor:
    return _sample(xyz, npoint, OPENPCDET_BATCH)


@ow.op(
    "pointnet2_ops::furthest_point_sample(U[B, N, 3] xyz, int npoint) -> int32[B, npoint] idx",
    types=POINTS,
    onnx=_onnx.samples_by(POINTNET2_OPS),
    replay=True,
    pure=True,
    capturable=True,
)
def sample_as_pointnet2_ops(xyz: Tensor, npoint: int) -> Tensor:
    return _sample(xyz, npoint, POINTNET2_OPS)


@ow.op(
    "pointnet2_batch::ball_query(V[B, M, 3] new_xyz, U[B, N, 3] xyz, float radius, int nsample)"
    " -> int32[B, M, nsample] idx",
    types=POINTS_AND_QUERIES,
    onnx=_onnx.batch_balls,
    replay=True,
    pure=True,
    capturable=True,
)
def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int, B: int, M: int) -> Tensor:
    idx = xyz.new_zeros(B, M, nsample, dtype=torch.int32)
    ball_query_into(idx, Clouds.of(xyz), Clouds.of(new_xyz), radius, nsample, marks=0)
    return idx


@ow.op(
    "pointnet2_batch::three_nn(V[B, N, 3] unknown, U[B, M, 3] known) -> (float32[B, N, 3] dist2, int32[B, N, 3] idx)",
    types=POINTS_AND_QUERIES,
    onnx=_onnx.batch_nearest,
    replay=True,
    pure=True,
    capturable=True,
)
def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    dist2, idx = results_for(unknown)
    three_nn_into(dist2, idx, Clouds.of(known), Clouds.of(unknown), missing=0, global_indices=False)
    return dist2, idx
