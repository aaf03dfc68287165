"""A repeated small call of the library runs no host side, and gives the bits that the host side gives."""

import contextlib
import sys

import pytest
import torch

import opweld as ow
from opweld import ops
from opweld.compat import pointnet2_batch_cuda as batch_cuda
from opweld.compat import pointnet2_stack_cuda as stack_cuda
from opweld.compat.pointnet2_batch import pointnet2_utils as batch
from opweld.compat.pointnet2_ops import _ext, pointnet2_utils
from opweld.compat.pointnet2_stack import pointnet2_utils as stack
from opweld.compat.pointnet2_stack import voxel_query_utils
from opweld.ops.grouping.copies import narrowed
from opweld.pytorch import handles
from opweld.pytorch.forward.interface import ReplaySkipped
from opweld.pytorch.forward.recording import Recording

B, N, M, C, K = 2, 12, 5, 4, 4
NAMESPACES = ("opweld", "pointnet2_")
# Their sizes depend on the data, so they wait for the GPU.
WAITING = {"marching_squares", "contours", "marching_cubes"}


class Inputs:
    """Features and gradients are small whole numbers, whose sums are exact in any order."""

    def __init__(self, device, dtype, is_ragged=False):
        generator = torch.Generator().manual_seed(0)
        self.device, self.dtype = device, dtype

        def whole(high, *shape, dtype=dtype):
            return torch.randint(high, shape, generator=generator).to(device, dtype)

        self.points, self.centres, self.features = whole(4, B, N, 3), whole(4, B, M, 3), whole(4, B, C, N)
        self.idx, self.three, self.one = (whole(N, B, M, *k, dtype=torch.int32) for k in ([K], [3], []))
        self.weight, self.rows = whole(3, B, M, 3), whole(4, B * N, C)
        self.voxels, self.grid = whole(2, B * M, 4, dtype=torch.int32), whole(B * N, B, 2, 2, 2, dtype=torch.int32)
        self.boxes = whole(4, B, M, 7)
        self.counts, self.new_counts = self.full(N, B), self.full(M, B)
        self.leaves = [t.requires_grad_() for t in (self.points, self.centres, self.features, self.weight, self.rows)]
        self.xyz, self.new_xyz = self.points.flatten(0, 1), self.centres.flatten(0, 1)
        self.stacked = (self.xyz, self.counts, self.new_xyz, self.new_counts)
        self.ragged = ow.Ragged.from_counts(self.rows, self.counts)
        self.numbers = self.ragged.with_values(self.rows[:, 0])  # whose kernels the ragged tests build anyway
        if is_ragged:
            self.points, self.features = self.ragged.with_values(self.xyz), self.ragged
            self.centres = ow.Ragged.from_counts(self.new_xyz, self.new_counts)
            for name in ("idx", "three", "one", "weight"):
                setattr(self, name, self.centres.with_values(getattr(self, name).flatten(0, 1)))

    def full(self, value, *shape):
        """int32 for an int, and float32 for a float."""
        return torch.full(shape, value, dtype=torch.int32 if type(value) is int else torch.float32, device=self.device)


EITHER_LAYOUT = {
    "farthest_point_sample": lambda a: ops.farthest_point_sample(a.points, M),
    "ball_query": lambda a: ops.ball_query(a.points, a.centres, 2.0, K),
    "three_nn": lambda a: ops.three_nn(a.points, a.centres),
    "gather_points": lambda a: ops.gather_points(a.features, a.one),
    "group_points": lambda a: ops.group_points(a.features, a.idx),
    "three_interpolate": lambda a: ops.three_interpolate(a.features, a.three, a.weight),
    "query_and_group": lambda a: ops.query_and_group(a.points, a.centres, 2.0, K, a.features),
}
ONE_LAYOUT = {
    "voxel_query": lambda a: ops.voxel_query(a.xyz, a.new_xyz, a.voxels, a.grid, 1, 2.0, K),
    "metaballs": lambda a: ops.metaballs(a.centres.detach(), 4, 4),
    "ragged_sum": lambda a: ops.ragged_sum(a.numbers),
    "ragged_mean": lambda a: ops.ragged_mean(a.numbers),
    "ragged_max": lambda a: ops.ragged_max(a.numbers),
    "ragged_softmax": lambda a: ops.ragged_softmax(a.numbers),
    "ragged_to_padded": lambda a: ops.ragged_to_padded(a.ragged),
    "padded_to_ragged": lambda a: ops.padded_to_ragged(a.centres, a.ragged),
}
IN_FLOAT32 = {
    "knn": lambda a: ops.knn(a.points, a.centres, 3),
    "chamfer": lambda a: ops.chamfer(a.points, a.centres),
    "box_iou_bev": lambda a: ops.box_iou_bev(a.boxes[0], a.boxes[1]),
    "box_iou_3d": lambda a: ops.box_iou_3d(a.boxes[0], a.boxes[1]),
    "nms_rotated": lambda a: ops.nms_rotated(a.boxes[0], a.boxes[1, :, 0], 0.1, max_keep=M, padded=True),
    "points_in_boxes": lambda a: ops.points_in_boxes(a.points, a.boxes),
}
LAYERS = {
    "batch": lambda a: [
        batch.farthest_point_sample(a.points, M),
        batch.three_nn(a.centres, a.points),
        batch.gather_operation(a.features, a.one),
        batch.grouping_operation(a.features, a.idx),
        batch.three_interpolate(a.features, a.three, a.weight),
        batch.QueryAndGroup(2.0, K)(a.points, a.centres, a.features),
        pointnet2_utils.furthest_point_sample(a.points, M),
    ],
    "stack": lambda a: [
        stack.stack_farthest_point_sample(a.xyz, a.counts, M),
        stack.ball_query(2.0, K, *a.stacked),
        stack.three_nn(a.new_xyz, a.new_counts, a.xyz, a.counts),
        stack.grouping_operation(a.rows, a.counts, a.idx.flatten(0, 1), a.new_counts),
        stack.three_interpolate(a.rows, a.three.flatten(0, 1), a.weight.flatten(0, 1)),
        stack.QueryAndGroup(2.0, K)(*a.stacked, a.rows),
        voxel_query_utils.voxel_query((1, 1, 1), 2.0, K, a.xyz, a.new_xyz, a.voxels, a.grid),
    ],
    "vector pool": lambda a: [
        stack.three_nn_for_vector_pool_by_two_step(
            *a.stacked[:3], a.new_xyz[:, None].repeat(1, 2, 1), a.new_counts, 2.0, -1, 0, N, 2, 1.0
        ),
        # With the first point of each cell, no gradient is a fraction.
        stack.vector_pool_with_voxel_query_op(
            a.xyz, a.counts, a.rows, a.new_xyz, a.new_counts, 2, 1, 1, 2.0, 2, True, N, -1, 0, 1
        ),
    ],
}


def written(function, *arguments):
    function(*arguments)
    return [value for value in arguments if isinstance(value, torch.Tensor)]


def batch_extension(a):
    points, centres, features, weight = (t.detach() for t in (a.points, a.centres, a.features, a.weight))
    calls = {
        "farthest_point_sampling": (B, N, M, points, a.full(1e10, B, N), a.full(0, B, M)),
        "ball_query": (B, N, M, 2.0, K, centres, points, a.full(0, B, M, K)),
        "three_nn": (B, M, N, centres, points, a.full(0.0, B, M, 3), a.full(0, B, M, 3)),
        "gather_points": (B, C, N, M, features, a.one, a.full(0.0, B, C, M)),
        "gather_points_grad": (B, C, N, M, a.full(1.0, B, C, M), a.one, a.full(1.0, B, C, N)),
        "group_points": (B, C, N, M, K, features, a.idx, a.full(0.0, B, C, M, K)),
        "group_points_grad": (B, C, N, M, K, a.full(1.0, B, C, M, K), a.idx, a.full(1.0, B, C, N)),
        "three_interpolate": (B, C, N, M, features, a.three, weight, a.full(0.0, B, C, M)),
        "three_interpolate_grad": (B, C, M, N, a.full(1.0, B, C, M), a.three, weight, a.full(1.0, B, C, N)),
    }
    return [written(getattr(batch_cuda, f"{name}_wrapper"), *arguments) for name, arguments in calls.items()]


def stack_extension(a):
    xyz, new_xyz, rows, weight = (t.detach() for t in (a.xyz, a.new_xyz, a.rows, a.weight.flatten(0, 1)))
    idx, three, P, Q = a.idx.flatten(0, 1), a.three.flatten(0, 1), B * N, B * M
    calls = {
        "stack_farthest_point_sampling": (xyz, a.full(1e10, P), a.counts, a.full(0, Q), a.new_counts),
        "ball_query": (B, Q, 2.0, K, new_xyz, a.new_counts, xyz, a.counts, a.full(0, Q, K)),
        "voxel_query": (Q, 2, 2, 2, K, 2.0, 1, 1, 1, new_xyz, xyz, a.voxels, a.grid, a.full(0, Q, K)),
        "three_nn": (new_xyz, a.new_counts, xyz, a.counts, a.full(0.0, Q, 3), a.full(0, Q, 3)),
        "group_points": (B, Q, C, K, rows, a.counts, idx, a.new_counts, a.full(0.0, Q, C, K)),
        "group_points_grad": (B, Q, C, P, K, a.full(1.0, Q, C, K), idx, a.new_counts, a.counts, a.full(1.0, P, C)),
        "three_interpolate": (rows, three, weight, a.full(0.0, Q, C)),
        "three_interpolate_grad": (a.full(1.0, Q, C), three, weight, a.full(1.0, P, C)),
    }
    return [written(getattr(stack_cuda, f"{name}_wrapper"), *arguments) for name, arguments in calls.items()]


def pointnet2_ops_extension(a):
    results = [
        _ext.furthest_point_sampling(a.points, M),
        _ext.ball_query(a.centres, a.points, 2.0, K),
        *_ext.three_nn(a.centres, a.points),
        _ext.gather_points(a.features, a.one),
        _ext.gather_points_grad(a.full(1.0, B, C, M).requires_grad_(), a.one, N),
        _ext.group_points(a.features, a.idx),
        _ext.group_points_grad(a.full(1.0, B, C, M, K).requires_grad_(), a.idx, N),
        _ext.three_interpolate(a.features, a.three, a.weight),
        _ext.three_interpolate_grad(a.full(1.0, B, C, M).requires_grad_(), a.three, a.weight, N),
    ]
    assert not any(result.requires_grad for result in results)
    return results


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value.values if isinstance(value, ow.Ragged) else value]


def with_gradients(call, a):
    results = tensors_in(call(a))
    for result in [result for result in results if result.requires_grad]:
        found = torch.autograd.grad(result, a.leaves, torch.ones_like(result), retain_graph=True, allow_unused=True)
        results += [gradient for gradient in found if gradient is not None]
    return results


@contextlib.contextmanager
def host_sides_entered():
    """Gives the names of the library's ops whose Python runs meanwhile."""
    functions = {name: getattr(op._definition.forward, "function", None) for name, op in handles.defined().items()}
    names = {f.__code__: name for name, f in functions.items() if f and name.startswith(NAMESPACES)}
    entered, before = [], sys.getprofile()

    def note(frame, event, _):
        if event == "call" and frame.f_code in names:
            entered.append(names[frame.f_code])

    sys.setprofile(note)
    try:
        with torch.autograd.set_multithreading_enabled(False):  # a profile sees one thread
            yield entered
    finally:
        sys.setprofile(before)


def entered_by_a_repeat(call, a):
    """Earlier tests may have spent an op's allowance of records, and then a call has to come often to get one."""
    first = with_gradients(call, a)
    for _ in range(33):
        with host_sides_entered() as entered:
            again = with_gradients(call, a)
        torch.testing.assert_close(again, first, rtol=0, atol=0)
        if not entered:
            break
    return set(entered)


def assert_replayed(call, a, monkeypatch):
    assert entered_by_a_repeat(call, a) == set()
    replayed = with_gradients(call, a)
    # A kind of call that has not been recorded yet, and now cannot be.
    monkeypatch.setattr(Recording, "running", skipping)
    torch.set_default_dtype(torch.float64)
    try:
        with host_sides_entered() as entered:
            in_python = with_gradients(call, a)
    finally:
        torch.set_default_dtype(torch.float32)
    assert entered or call is ONE_LAYOUT["metaballs"]  # a kernel, with no host side
    torch.testing.assert_close(replayed, in_python, rtol=0, atol=0)


def skipping(recording):
    raise ReplaySkipped


each_dtype = pytest.mark.parametrize(
    "dtype",
    [torch.float32, *(pytest.param(t, marks=pytest.mark.long) for t in (torch.float16, torch.float64))],
    ids=str,
)


def test_every_op_is_listed():
    assert {*EITHER_LAYOUT, *ONE_LAYOUT, *IN_FLOAT32, *WAITING} == set(ops.__all__)


@each_dtype
@pytest.mark.parametrize("is_ragged", [False, True], ids=["dense", "ragged"])
@pytest.mark.parametrize("name", EITHER_LAYOUT)
def test_point_cloud_ops(name, is_ragged, dtype, where, monkeypatch):
    assert_replayed(EITHER_LAYOUT[name], Inputs(where, dtype, is_ragged), monkeypatch)


@each_dtype
@pytest.mark.parametrize("name", [*ONE_LAYOUT, *LAYERS])
def test_other_ops_and_layers(name, dtype, where, monkeypatch):
    assert_replayed((ONE_LAYOUT | LAYERS)[name], Inputs(where, dtype), monkeypatch)


@pytest.mark.parametrize("name", IN_FLOAT32)
def test_searches_and_boxes(name, device, monkeypatch):
    assert_replayed(IN_FLOAT32[name], Inputs(device, torch.float32), monkeypatch)


@pytest.mark.parametrize("call", [batch_extension, stack_extension, pointnet2_ops_extension])
def test_extension_functions(call, where, monkeypatch):
    assert_replayed(call, Inputs(where, torch.float32), monkeypatch)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("count", [0, 3, 70_001])
def test_sums_are_rounded_as_torch_rounds_them(count, dtype, where):
    sums = torch.randn(count) * torch.logspace(-9, 6, count)
    sums[:3] = torch.tensor([torch.nan, -torch.inf, 1 + torch.finfo(dtype).eps / 2])[:count]
    torch.testing.assert_close(narrowed(sums.to(where), dtype).cpu(), sums.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_a_replay_checks_indices_and_counts():
    a = Inputs("cpu", torch.float32)
    batch_extension(a), stack_extension(a), ops.group_points(a.features, a.idx)
    a.idx[1, 2, 3] = N
    with pytest.raises(IndexError, match=rf"^group_points: index {N} in idx\[1\] .* cloud of {N} points"):
        ops.group_points(a.features, a.idx)
    with pytest.raises(IndexError, match=rf"^group_points_wrapper: index {N} in idx\[{M + 2}\] "):
        stack_extension(a)
    a.counts[0] = -1
    with pytest.raises(ValueError, match=rf"xyz_batch_cnt must be .* {B * N} rows, got \[-1, {N}\]"):
        stack_extension(a)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("wrong", [-2, N])
@pytest.mark.parametrize("at", [0, 150_003, 300_002])
def test_one_wrong_index_among_many_is_found(at, wrong, dtype):
    idx = torch.randint(-1, N, (1, 300_003), dtype=dtype)
    idx[0, at] = wrong
    with pytest.raises(IndexError, match=f"^gather_points: index {wrong} in"):
        ops.gather_points(torch.ones(1, 1, N), idx)


def test_deterministic_gradients_sort_in_python(where):
    a = Inputs(where, torch.float32)
    torch.use_deterministic_algorithms(True)
    try:
        entered = entered_by_a_repeat(lambda a: [EITHER_LAYOUT["group_points"](a), LAYERS["vector pool"](a)], a)
    finally:
        torch.use_deterministic_algorithms(False)
    sorting = {"opweld::ungroup_planes"} if ow.uses_cuda_source(a.rows) else set()
    assert entered == {"pointnet2_stack_cuda::vector_pool_grad_wrapper", *sorting}


def test_large_ragged_calls_ask_for_the_longest_row(where):
    a = Inputs(where, torch.float32)
    x = ow.Ragged.from_counts(a.full(1.0, 6000, 3), [5990, 10])
    entered = entered_by_a_repeat(lambda a: [ops.ragged_sum(x), ops.padded_to_ragged(a.centres, x)], a)
    assert entered == ({"opweld::ragged_sum", "opweld::padded_to_ragged"} if ow.uses_cuda_source(x) else set())
    expected = a.full(0.0, 6000, 3)
    expected[:M], expected[5990 : 5990 + M] = a.centres.detach()
    assert torch.equal(ops.padded_to_ragged(a.centres, x).values, expected)
