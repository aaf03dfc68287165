"""OpenPCDet's operators for clouds of equal size: coordinates ``[B, N, 3]`` and features ``[B, C, N]``."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from opweld.compat import _dense
from opweld.compat._calling import function_class
from opweld.ops._clouds import require_tensor, tensor_coordinates
from opweld.ops.grouping import grouping, interpolation
from opweld.ops.grouping.neighbourhoods import group_around

__all__ = [
    "BallQuery",
    "FarthestPointSampling",
    "FurthestPointSampling",
    "GatherOperation",
    "GroupAll",
    "GroupingOperation",
    "QueryAndGroup",
    "ThreeInterpolate",
    "ThreeNN",
    "ball_query",
    "farthest_point_sample",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


def farthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """int32 ``[B, npoint]``, starting at point 0."""
    return _dense.sample_as_openpcdet(tensor_coordinates(xyz, "farthest_point_sample", "xyz"), npoint)


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """int32 ``[B, M, nsample]``: each centre's first points, padded with the very first. An empty ball is all 0."""
    centres, points = tensor_coordinates(new_xyz, "ball_query", "new_xyz"), tensor_coordinates(xyz, "ball_query", "xyz")
    return _dense.ball_query(centres, points, radius, nsample)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The distances, not squared, and the indices of each unknown point's three nearest known ones."""
    dist2, idx = _dense.three_nn(
        tensor_coordinates(unknown, "three_nn", "unknown"), tensor_coordinates(known, "three_nn", "known")
    )
    return dist2.sqrt(), idx


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """``[B, C, M]``, from ``[B, M]`` indices."""
    return grouping.gather_points(features, idx)


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """``[B, C, M, nsample]``, from ``[B, M, nsample]`` indices."""
    return grouping.group_points(features, idx)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """``[B, C, Q]``, from ``[B, Q, 3]`` indices and weights. As in the original, the weights get no gradient."""
    require_tensor(weight, "three_interpolate", "weight")
    return interpolation.three_interpolate(features, idx, weight.detach())


class QueryAndGroup(nn.Module):
    """Each centre's neighbours as ``[B, 3 + C, M, nsample]``: their relative positions, then their features."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius = radius
        self.nsample = nsample
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        idx = ball_query(self.radius, self.nsample, xyz, new_xyz)
        if self.use_xyz:
            return group_around(xyz, new_xyz, features, idx)
        if features is None:
            raise ValueError("QueryAndGroup has nothing to group: features is None and use_xyz is False")
        return grouping_operation(features, idx)


class GroupAll(nn.Module):
    """The whole cloud as one group, ``[B, 3 + C, 1, N]``, not centred."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None) -> Tensor:
        require_tensor(xyz, "GroupAll", "xyz")
        positions = xyz.transpose(1, 2)
        if features is None:
            return positions[:, :, None]
        require_tensor(features, "GroupAll", "features")
        return (torch.cat([positions, features], 1) if self.use_xyz else features)[:, :, None]


furthest_point_sample = farthest_point_sample
FarthestPointSampling = FurthestPointSampling = function_class("FarthestPointSampling", farthest_point_sample)
BallQuery = function_class("BallQuery", ball_query)
ThreeNN = function_class("ThreeNN", three_nn)
GatherOperation = function_class("GatherOperation", gather_operation)
GroupingOperation = function_class("GroupingOperation", grouping_operation)
ThreeInterpolate = function_class("ThreeInterpolate", three_interpolate)
