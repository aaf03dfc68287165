"""The Python layers give for float64 clouds at map coordinates what they give for the same clouds at the origin."""

import pytest
import torch

from opweld.compat.pointnet2_batch import pointnet2_utils as batch
from opweld.compat.pointnet2_ops import pointnet2_utils as wijmans
from opweld.compat.pointnet2_stack import pointnet2_utils as stack

pytestmark = pytest.mark.usefixtures("on_device")


def places():
    return torch.tensor([[[456000, 5428000, 310]], [[-3e9, 0, 7e8]]], dtype=torch.float64)


def clouds(n):
    """Multiples of 1/64, whose distances are exact wherever they lie."""
    return torch.randint(1, 128, (2, n, 3)) / 64


def stacked(dense):
    return dense.flatten(0, 1), torch.full((2,), dense.shape[1], dtype=torch.int32)


def pooled(xyz, centres):
    features = torch.arange(400.0).view(200, 2)
    return stack.vector_pool_with_voxel_query_op(*stacked(xyz), features, *stacked(centres), 2, 2, 2, 0.5, 2, True)


def nearest_to_cells(xyz, centres):
    new_xyz, counts = stacked(centres)
    cells = new_xyz[:, None] + torch.eye(3) / 4
    return stack.three_nn_for_vector_pool_by_two_step(*stacked(xyz), new_xyz, cells, counts, 0.5, -1, 0, 9, 3, 2.0)


LAYERS = {
    "batch sampling": lambda xyz, _: batch.farthest_point_sample(xyz, 20),
    "pointnet2_ops sampling": lambda xyz, _: wijmans.furthest_point_sample(xyz, 20),
    "batch grouping": batch.QueryAndGroup(0.5, 4),
    "batch three_nn": batch.three_nn,
    "stack sampling": lambda xyz, _: stack.stack_farthest_point_sample(*stacked(xyz), [20, 7]),
    "stack grouping": lambda xyz, centres: stack.QueryAndGroup(0.5, 4)(*stacked(xyz), *stacked(centres)),
    "stack three_nn": lambda xyz, centres: stack.three_nn(*stacked(xyz), *stacked(centres)),
    "vector pooling": pooled,
    "nearest to cells": nearest_to_cells,
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_ignores_where_a_cloud_lies(name):
    xyz, centres = clouds(100), clouds(10)
    got = LAYERS[name](xyz + places(), centres + places())
    torch.testing.assert_close(got, LAYERS[name](xyz, centres), rtol=0, atol=0, check_dtype=False)


def test_vector_pooling_takes_integer_coordinates():
    xyz, centres = torch.randint(3, (2, 100, 3)), torch.randint(3, (2, 10, 3))
    torch.testing.assert_close(pooled(xyz + 2**40, centres + 2**40), pooled(xyz.float(), centres.float()))


def test_pointnet2_ops_passes_over_the_true_origin_only():
    line = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [2, 0, 0], [3, 0, 0], [4, 0, 0], [0, 0, 0]]]) + places()[:1]
    line[0, 5] = 0
    assert wijmans.furthest_point_sample(line, 5).tolist() == [[0, 4, 2, 1, 3]]
