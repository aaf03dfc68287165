import pytest
import torch

import opweld as ow
from opweld.compat import pointnet2_stack_cuda as extension
from opweld.compat.pointnet2_stack import pointnet2_utils as utils
from opweld.compat.pointnet2_stack import voxel_query_utils

each_device = pytest.mark.usefixtures("on_device")


def on_x_axis(*xs):
    return torch.tensor([[x, 0.0, 0.0] for x in xs]).reshape(-1, 3)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@each_device
def test_sampling_gives_global_indices():
    points, counts = on_x_axis(0, 1, 3, 10, 14, 11), ints(3, 3)
    assert utils.stack_farthest_point_sample(points, counts, 2).tolist() == [0, 2, 3, 4]
    for wanted in ([1, 4], ints(1, 4)):
        assert utils.stack_farthest_point_sample(points, counts, wanted).tolist() == [0, 3, 4, 5, 3]
    assert utils.farthest_point_sample(points.view(2, 3, 3), 2).tolist() == [[0, 2], [0, 1]]


@each_device
def test_an_empty_ball_is_marked_in_its_first_slot():
    points, centres, idx = on_x_axis(0, 9, 0, 1), on_x_axis(5, 0.5), torch.full((2, 3), 7, dtype=torch.int32)
    extension.ball_query_wrapper(2, 2, 1.0, 3, centres, ints(1, 1), points, ints(1, 3), idx)
    assert idx.tolist() == [[-1, 7, 7], [1, 2, 1]]
    idx, empty = utils.ball_query(1.0, 3, points, ints(1, 3), centres, ints(1, 1))
    assert (idx.tolist(), empty.tolist()) == ([[0, 0, 0], [1, 2, 1]], [True, False])


@each_device
def test_a_missing_neighbour_is_its_clouds_first_point():
    distances, idx = utils.three_nn(on_x_axis(0, 5), ints(1, 1), on_x_axis(3, 1, 2, 0, 3), ints(3, 2))
    assert (distances.tolist(), idx.tolist()) == ([[1, 2, 3], [2, 5, torch.inf]], [[1, 2, 0], [4, 3, 3]])


@each_device
def test_grouping_takes_local_indices():
    features, idx = torch.randn(9, 4, requires_grad=True), torch.randint(4, (5, 8), dtype=torch.int32)
    counts, queries = ints(5, 0, 4), ints(2, 0, 3)
    expected = features[idx + ints(0, 0, 5, 5, 5)[:, None]].mT
    out, grad, sums = torch.empty(5, 4, 8), torch.randn(5, 4, 8), torch.ones(9, 4)
    (gradient,) = torch.autograd.grad(expected, features, grad)
    extension.group_points_wrapper(3, 5, 4, 8, features, counts, idx, queries, out)
    extension.group_points_grad_wrapper(3, 5, 4, 9, 8, grad, idx, queries, counts, sums)
    torch.testing.assert_close((out, sums), (expected, 1 + gradient))
    out = utils.grouping_operation(features, counts, idx, queries)
    torch.testing.assert_close((out, *torch.autograd.grad(out, features, grad)), (expected, gradient))


@each_device
def test_interpolation_takes_global_indices():
    features, idx = torch.randn(9, 4, requires_grad=True), torch.randint(9, (5, 3), dtype=torch.int32)
    weight, out, grad, sums = torch.rand(5, 3), torch.empty(5, 4), torch.randn(5, 4), torch.ones(9, 4)
    expected = (features[idx] * weight[..., None]).sum(1)
    (gradient,) = torch.autograd.grad(expected, features, grad)
    extension.three_interpolate_wrapper(features, idx, weight, out)
    extension.three_interpolate_grad_wrapper(grad, idx, weight, sums)
    torch.testing.assert_close((out, sums), (expected, 1 + gradient))
    out = utils.three_interpolate(features, idx, weight)
    torch.testing.assert_close((out, *torch.autograd.grad(out, features, grad)), (expected, gradient))


@each_device
def test_query_and_group_zeroes_an_empty_ball():
    features = torch.tensor([[10.0], [20.0], [30.0]], requires_grad=True)
    batches = (on_x_axis(9, 0, 1), ints(1, 2), on_x_axis(0, 0.25), ints(1, 1))
    grouped, idx = utils.QueryAndGroup(1.0, 3)(*batches, features)
    assert idx.tolist() == [[0, 0, 0], [0, 1, 0]]
    assert grouped.tolist() == [[[0] * 3] * 4, [[-0.25, 0.75, -0.25], [0] * 3, [0] * 3, [20, 30, 20]]]
    assert torch.autograd.grad(grouped.sum(), features)[0].tolist() == [[0], [2], [1]]
    assert torch.equal(utils.QueryAndGroup(1.0, 3, use_xyz=False)(*batches, features)[0], grouped[:, 3:])
    assert torch.equal(utils.QueryAndGroup(1.0, 3)(*batches)[0], grouped[:, :3])
    with pytest.raises(ValueError, match="nothing to group"):
        utils.QueryAndGroup(1.0, 3, use_xyz=False)(*batches)


@each_device
def test_a_cloud_with_no_points_gives_an_empty_ball_and_no_gradient():
    features, counts, queries = torch.ones(2, 4, requires_grad=True), ints(2, 0), ints(0, 1)
    idx, empty = utils.ball_query(1.0, 4, on_x_axis(0, 0), counts, on_x_axis(0), queries)
    grouped = utils.grouping_operation(features, counts, idx, queries)
    grouped.sum().backward()
    assert empty.tolist() == [True]
    assert not grouped.any()
    assert not features.grad.any()


@each_device
def test_voxel_query_and_grouping():
    points, features, centres = on_x_axis(0, 7, 0, 1), torch.arange(4.0)[:, None], on_x_axis(0, 0, 50)
    voxels, grid = ints([0, 0, 0, 0], [1, 0, 0, 1], [1, 0, 0, 1]), ints([[[0, -1, -1]]], [[[3, 1, 2]]])
    idx = torch.full((3, 3), 9, dtype=torch.int32)
    extension.voxel_query_wrapper(3, 1, 1, 3, 3, 1.0, 0, 0, 1, centres, points, voxels, grid, idx)
    assert idx.tolist() == [[0, 0, 0], [3, 2, 3], [-1, 9, 9]]
    idx, empty = voxel_query_utils.voxel_query((0, 0, 1), 1.0, 3, points, centres, voxels, grid)
    assert (idx[1:].tolist(), empty.tolist()) == ([[3, 2, 3], [0, 0, 0]], [False, False, True])
    layer = voxel_query_utils.VoxelQueryAndGrouping((0, 0, 1), 1.0, 3)
    grouped, places, again = layer(voxels, points, ints(1, 3), centres, ints(1, 2), features, grid)
    assert grouped[:, 0].tolist() == [[0, 0, 0], [3, 2, 3], [1, 1, 1]]
    assert places[:, 0].tolist() == [[0, 0, 0], [1, 0, 1], [7, 7, 7]]
    assert torch.equal(again, empty)


@pytest.mark.parametrize("counts", [[1, 1], [2, 2], [4, -1]])
def test_counts_that_do_not_add_up_are_refused(counts):
    points, idx = on_x_axis(0, 1, 2), ints([0] * 4, [0] * 4)
    with pytest.raises(ValueError, match="xyz_batch_cnt must be counts that add up to 3"):
        utils.ball_query(1.0, 4, points, ints(*counts), points[:2], ints(1, 1))
    with pytest.raises(ValueError, match=": known_batch_cnt must be counts that add up to 3"):
        utils.three_nn(points[:2], ints(1, 1), points, ints(*counts))
    with pytest.raises(ValueError, match="add up to its 3 rows"):
        utils.grouping_operation(torch.ones(3, 4), ints(*counts), idx, ints(1, 1))
    with ow.emulate(), pytest.raises(ow.KernelError, match="add up"):
        utils.grouping_operation(torch.ones(3, 4), ints(*counts), idx, ints(1, 1))


def test_int64_counts_are_not_taken_for_offsets():
    with pytest.raises(TypeError, match="features_batch_cnt must be int32"):
        utils.grouping_operation(torch.ones(2, 1), torch.tensor([0, 2]), ints([0], [1]), torch.tensor([0, 2]))
