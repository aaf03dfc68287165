"""OpenPCDet's voxel query, as Voxel R-CNN uses it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from opweld import ops
from opweld.compat._calling import function_class
from opweld.compat.pointnet2_stack.pointnet2_utils import grouping_operation
from opweld.ops._clouds import require_tensor

__all__ = ["VoxelQuery", "VoxelQueryAndGrouping", "voxel_query"]


def voxel_query(
    max_range: Sequence[int],
    radius: float,
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
) -> tuple[Tensor, Tensor]:
    """int32 ``[M, nsample]`` global indices, and which rows found nothing; those are all 0."""
    idx = ops.voxel_query(xyz, new_xyz, new_coords, point_indices, max_range, radius, nsample)
    return idx.clamp_min(0), idx[:, 0] < 0


class VoxelQueryAndGrouping(nn.Module):
    """The neighbours' features ``[M, C, nsample]`` and coordinates ``[M, 3, nsample]``, and which rows are empty.

    An empty row holds its cloud's first point.
    """

    def __init__(self, max_range: Sequence[int], radius: float, nsample: int) -> None:
        super().__init__()
        self.max_range = max_range
        self.radius = radius
        self.nsample = nsample

    def forward(
        self,
        new_coords: Tensor,
        xyz: Tensor,
        xyz_batch_cnt: Tensor,
        new_xyz: Tensor,
        new_xyz_batch_cnt: Tensor,
        features: Tensor,
        voxel2point_indices: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        idx = ops.voxel_query(xyz, new_xyz, new_coords, voxel2point_indices, self.max_range, self.radius, self.nsample)
        require_tensor(xyz_batch_cnt, "VoxelQueryAndGrouping", "xyz_batch_cnt")
        starts = xyz_batch_cnt.cumsum(0, dtype=torch.int32) - xyz_batch_cnt
        local = torch.where(idx < 0, 0, idx - starts[new_coords[:, :1]])
        grouped_features = grouping_operation(features, xyz_batch_cnt, local, new_xyz_batch_cnt)
        return grouped_features, grouping_operation(xyz, xyz_batch_cnt, local, new_xyz_batch_cnt), idx[:, 0] < 0


VoxelQuery = function_class("VoxelQuery", voxel_query)
