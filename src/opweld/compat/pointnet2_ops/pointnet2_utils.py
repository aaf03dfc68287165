"""The operators of pointnet2_ops. All but sampling behave as OpenPCDet's for clouds of equal size."""

from __future__ import annotations

from torch import Tensor

from opweld.compat import _dense
from opweld.compat._calling import function_class
from opweld.compat.pointnet2_batch.pointnet2_utils import (
    BallQuery,
    GatherOperation,
    GroupAll,
    GroupingOperation,
    QueryAndGroup,
    ThreeInterpolate,
    ThreeNN,
    ball_query,
    gather_operation,
    grouping_operation,
    three_interpolate,
    three_nn,
)
from opweld.compat.pointnet2_ops import _ext
from opweld.ops._clouds import tensor_coordinates

__all__ = [
    "BallQuery",
    "FurthestPointSampling",
    "GatherOperation",
    "GroupAll",
    "GroupingOperation",
    "QueryAndGroup",
    "ThreeInterpolate",
    "ThreeNN",
    "_ext",
    "ball_query",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """int32 ``[B, npoint]``, starting at point 0 and then skipping points with x² + y² + z² ≤ 0.001."""
    return _dense.sample_as_pointnet2_ops(tensor_coordinates(xyz, "furthest_point_sample", "xyz"), npoint)


FurthestPointSampling = function_class("FurthestPointSampling", furthest_point_sample)
