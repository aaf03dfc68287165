import contextlib

import pytest
import torch

import opweld as ow
from opweld.compat import _vector_pool
from opweld.compat import pointnet2_stack_cuda as extension
from opweld.compat.pointnet2_stack import pointnet2_utils as utils

TARGETS = ["cpu", "checked", pytest.param("cuda", marks=pytest.mark.gpu)]
COUNTS, QUERIES, GRID, REACH = [150, 0, 40], [4, 1, 2], (2, 4, 2), 1.0


def run(target, function, *arguments):
    moved = [x.to("cuda") if target == "cuda" and isinstance(x, torch.Tensor) else x for x in arguments]
    with ow.checked() if target == "checked" else contextlib.nullcontext():
        return [x.cpu() for x in function(*moved)]


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def lattice(n):
    """Quarters are exact in float32, and put many points on a neighbourhood's surface."""
    return torch.randint(-6, 7, (n, 3)) / 4


def neighbours(points, centres, is_ball):
    owners, askers = (torch.arange(3).repeat_interleave(torch.tensor(counts)) for counts in (COUNTS, QUERIES))
    offsets = points - centres[:, None]
    within = (offsets.square().sum(-1) <= REACH**2) if is_ball else (offsets.abs().amax(-1) <= REACH)
    return [row.nonzero()[:, 0].tolist() for row in within & (owners == askers[:, None])]


def pooled(points, features, centres, width, nsample, is_ball, first_only):
    """The cells' features, places and counts; and what the original differentiates in place of the features."""
    cells = [[[] for _ in range(16)] for _ in centres]
    for centre, own, near in zip(centres, cells, neighbours(points, centres, is_ball), strict=True):
        for point in near:
            x, y, z = ((points[point] - centre + REACH) / (2 * REACH) * torch.tensor(GRID)).floor().int().tolist()
            cell = own[min((x * GRID[1] + y) * GRID[2] + z, 15)]
            if not (first_only and cell) and sum(map(len, own)) != nsample:
                cell.append(point)
    counts = ints([[len(cell) for cell in own] for own in cells])
    means = torch.zeros(len(centres), 16, len(points))
    for query, own in enumerate(cells):
        for cell, members in enumerate(own):
            means[query, cell, members] = 1 / max(len(members), 1)
    folded = features.unflatten(1, (-1, width))
    places = (means[..., None] * (points - centres[:, None, None])).sum(2)
    summed = means @ folded.sum(1)
    return (means @ folded[:, -1] if first_only else summed).flatten(1), places.flatten(1), counts, summed.flatten(1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("width", "nsample", "is_ball", "first_only", "guess"),
    [(40, -1, 0, 0, 100), (4, -1, 1, 0, 1), (8, 5, 0, 0, 0), (4, -1, 0, 1, 100), (40, 3, 1, 1, 1)],
)
def test_pooling(target, width, nsample, is_ball, first_only, guess):
    points, centres, features = lattice(190), lattice(7) / 2, torch.randn(190, 40, requires_grad=True)
    expected, places, counts, summed = pooled(points, features, centres, width, nsample, is_ball, first_only)
    grad = torch.randn_like(expected)

    def pool(points, point_counts, features, centres, centre_counts, grad):
        batches = (points, point_counts, features, centres, centre_counts)
        rest = (*GRID, REACH, width, True, guess, nsample, is_ball, first_only)
        results = utils.vector_pool_with_voxel_query_op(*batches, *rest)
        return *results, *torch.autograd.grad(results[0], features, grad)

    mean = ints([-(-int(counts.sum()) // 7)])
    wanted = [expected, places, mean, counts, *torch.autograd.grad(summed, features, grad)]
    arguments = (points, ints(COUNTS), features, centres, ints(QUERIES), grad)
    torch.testing.assert_close(run(target, pool, *arguments), wanted)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (run(target, pool, *arguments)[-1] for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(first, wanted[-1])
    assert torch.equal(first, second)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("nsample", "is_ball", "guess"), [(-1, 0, 100), (-1, 1, 1), (2, 0, 0), (1, 1, 1)])
def test_three_nearest_to_each_cell(target, nsample, is_ball, guess):
    points, centres, cells = lattice(190), lattice(7) / 2, lattice(7 * 5).view(7, 5, 3)
    lists = [near[: nsample if nsample > 0 else None] for near in neighbours(points, centres, is_ball)]
    distances, idx = torch.full((7, 5, 3), torch.inf), torch.full((7, 5, 3), -1, dtype=torch.int32)
    for query, near in enumerate(lists):
        if near:
            dist2, order = (points[near] - cells[query, :, None]).square().sum(-1).sort(stable=True)
            ranks = [rank if rank < len(near) else 0 for rank in range(3)]
            distances[query], idx[query] = dist2[:, ranks].sqrt(), ints(near)[order[:, ranks]]
    batches = (points, ints(COUNTS), centres, cells, ints(QUERIES))
    got = run(target, utils.three_nn_for_vector_pool_by_two_step, *batches, REACH / 2, nsample, is_ball, guess, 5, 2.0)
    torch.testing.assert_close(got, [distances, idx, torch.tensor(-(-sum(map(len, lists)) // 7))])


@pytest.mark.parametrize("target", TARGETS)
def test_a_list_holds_at_most_a_thousand_and_skips_what_is_not_finite(target):
    def search(points, counts, centre, one, lists, spans, used):
        extension.query_stacked_local_neighbor_idxs_wrapper_stack(
            points, counts, centre, one, lists, spans, used, 1100, 1.0, -1, 0
        )
        return lists, spans, used

    points = torch.zeros(1200, 3)
    points[0, 1] = torch.nan
    buffers = (ints([-7] * 1100), ints([[9, 9]]), ints([0]))
    lists, spans, used = run(target, search, points, ints([1200]), torch.zeros(1, 3), ints([1]), *buffers)
    assert (lists.tolist(), spans.tolist(), used.tolist()) == ([*range(1, 1001)] + [-7] * 100, [[0, 1000]], [1000])


def test_no_centres(device):
    points, counts = torch.zeros(4, 3, device=device), ints([4]).to(device)
    out = utils.vector_pool_with_voxel_query_op(points, counts, points, points[:0], counts * 0, *GRID, 1.0, 3, True)
    assert out[0].shape == (0, 48)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ((*GRID, 1.0, 2, True), "must divide the 3 channels"),
        ((*GRID, 0.0, 3, True), "max_neighbour_distance"),
        ((*GRID, 1.0, 3, True, 10, -1, 0, 2), "pooling_type"),
    ],
)
def test_wrong_arguments_are_named(rest, message):
    points = torch.zeros(4, 3)
    with pytest.raises(ValueError, match=message):
        utils.vector_pool_with_voxel_query_op(points, ints([4]), points, points, ints([4]), *rest)


def test_a_member_out_of_range_is_refused():
    with pytest.raises(ow.KernelError, match="grouped_idxs"):
        extension.vector_pool_grad_wrapper(torch.ones(1, 2), ints([[1]]), ints([[5, 0, 0]]), torch.zeros(5, 2))


@pytest.mark.parametrize("arch", [pytest.param("sm_80", marks=pytest.mark.long), "sm_90"])
def test_kernels_compile(arch):
    for kernel in [("list_neighbours", 32), ("pool_cells", 32), ("nearest_in_lists",), ("unpool_cells",)]:
        _vector_pool._kernels.compile(*kernel, arch=arch)
