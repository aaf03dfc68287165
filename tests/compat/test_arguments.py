"""What opweld.ops and opweld.compat show, and what they say to a NumPy array in the place of a tensor."""

import numpy as np
import pytest
import torch

import opweld as ow
from opweld import compat, ops
from opweld.compat import iou3d_nms_cuda, iou3d_nms_utils, torch_cluster
from opweld.compat.pointnet2_batch import pointnet2_utils as batch
from opweld.compat.pointnet2_ops import pointnet2_modules as modules
from opweld.compat.pointnet2_stack import pointnet2_utils as stack
from opweld.compat.pointnet2_stack import voxel_query_utils

XYZ, ROWS, BOXES, SCORES = torch.rand(4, 3), torch.rand(4, 2), torch.rand(4, 7), torch.rand(4)
CLOUDS, PLANES, RAGGED = XYZ[None], ROWS.T[None], ow.Ragged.from_list([ROWS])
IDX, VOXELS, GRID = (torch.zeros(shape, dtype=torch.int32) for shape in ((1, 4, 3), (4, 4), (1, 1, 1, 1)))
COUNTS, BATCH = torch.tensor([4], dtype=torch.int32), torch.zeros(4, dtype=torch.int64)

# The functions that use a tensor before an op's signature has checked it.
CALLS = [
    (ops.ball_query, CLOUDS, CLOUDS, 1.0, 2),
    (ops.box_iou_bev, BOXES, BOXES),
    (ops.chamfer, CLOUDS, CLOUDS),
    (ops.gather_points, RAGGED, IDX[..., 0]),
    (ops.knn, CLOUDS, CLOUDS, 1),
    (ops.nms_rotated, BOXES, SCORES, 0.1),
    (ops.points_in_boxes, CLOUDS, BOXES[None]),
    (ops.query_and_group, CLOUDS, CLOUDS, 1.0, 2, PLANES),
    (ops.three_interpolate, PLANES, IDX, CLOUDS),
    (ops.voxel_query, XYZ, XYZ, VOXELS, GRID, 1, 1.0, 2),
    (batch.farthest_point_sample, CLOUDS, 2),
    (batch.three_nn, CLOUDS, CLOUDS),
    (batch.three_interpolate, PLANES, IDX, CLOUDS),
    (batch.QueryAndGroup(1.0, 2), CLOUDS, CLOUDS, PLANES),
    (batch.GroupAll(), CLOUDS, None, PLANES),
    (modules.PointnetFPModule([4, 2]), CLOUDS, CLOUDS, PLANES, PLANES),
    (stack.stack_farthest_point_sample, XYZ, COUNTS, 2),
    (stack.three_nn, XYZ, COUNTS, XYZ, COUNTS),
    (stack.grouping_operation, ROWS, COUNTS, IDX[0], COUNTS),
    (stack.three_interpolate, ROWS, IDX[0], XYZ),
    (stack.QueryAndGroup(1.0, 2), XYZ, COUNTS, XYZ, COUNTS, ROWS),
    (stack.three_nn_for_vector_pool_by_two_step, XYZ, COUNTS, XYZ, XYZ[:, None], COUNTS, 1.0, -1, 0, 9, 1, 1.0),
    (stack.vector_pool_with_voxel_query_op, XYZ, COUNTS, ROWS, XYZ, COUNTS, 1, 1, 1, 1.0, 2, True),
    (voxel_query_utils.VoxelQueryAndGrouping((1, 1, 1), 1.0, 2), VOXELS, XYZ, COUNTS, XYZ, COUNTS, ROWS, GRID),
    (iou3d_nms_cuda.nms_gpu, BOXES, BATCH, 0.1),
    (iou3d_nms_utils.boxes_iou3d_gpu, BOXES, BOXES),
    (iou3d_nms_utils.nms_gpu, BOXES, SCORES, 0.1),
    (torch_cluster.fps, XYZ, BATCH),
    (torch_cluster.knn, XYZ, XYZ, 1, BATCH, BATCH),
    (torch_cluster.knn_graph, XYZ, 1, BATCH),
    (torch_cluster.nearest, XYZ, XYZ, BATCH, BATCH),
    (torch_cluster.radius, XYZ, XYZ, 1.0, BATCH, BATCH),
    (torch_cluster.radius_graph, XYZ, 1.0, BATCH),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: getattr(call[0], "__name__", type(call[0]).__name__))
def test_an_array_in_the_place_of_a_tensor_is_named(call):
    function, *arguments = call
    for i in (i for i, argument in enumerate(arguments) if torch.is_tensor(argument)):
        with pytest.raises(TypeError, match=r"\w+'? must be a tensor.* got ndarray"):
            function(*arguments[:i], arguments[i].numpy(), *arguments[i + 1 :])


def test_a_voxel_querys_reach_may_be_an_array():
    given = (XYZ, XYZ, VOXELS + torch.tensor([0, 0, 0, 2]), GRID)
    found = [ops.voxel_query(*given, np.array(reach), 9.0, 1).unique().tolist() for reach in ([0, 0, 2], [2, 2, 0])]
    assert found == [[0], [-1]]


@pytest.mark.parametrize("package", [ops, compat])
def test_a_package_lists_only_its_public_names(package):
    assert dir(package) == sorted(package.__all__)
