import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.ops import points_in_boxes
from opweld.ops._clouds import Clouds
from opweld.ops.boxes import inside

from .box_cases import KINDS, TARGETS, clustered, corners, is_sound, kinds, of_all_sizes, seeds
from .neighbour_cases import run


def points_near(boxes, n, seed=0):
    generator = torch.Generator().manual_seed(seed)
    chosen = boxes[torch.randint(len(boxes), (n,), generator=generator)] if len(boxes) else boxes.new_ones(n, 7)
    along, across, up = (0.3 * chosen[:, 3:6] * torch.randn(n, 3, generator=generator)).T
    cos, sin = chosen[:, 6].cos(), chosen[:, 6].sin()
    return chosen[:, :3] + torch.stack([along * cos - across * sin, along * sin + across * cos, up], 1)


def shapely_first(points, boxes):
    points, boxes = points.double().numpy(), boxes.double().numpy()
    first, is_finite = np.full(len(points), -1), np.isfinite(points).all(1)
    for index in np.flatnonzero(is_sound(boxes, in_3d=True))[::-1]:
        x, y, z = (points - boxes[index, :3]).T
        outline = shapely.MultiPoint(corners(boxes[index][None])[0]).convex_hull
        first[is_finite & shapely.intersects_xy(outline, x, y) & (abs(z) <= boxes[index, 5] / 2)] = index
    return first.tolist()


def with_a_grid(points, boxes):
    idx = torch.empty_like(points.values[:, 0], dtype=torch.int32)
    inside.first_boxes_into(idx, Clouds.of(points), Clouds.of(boxes), fitted=inside.Fitted(most_scanned_pairs=0))
    return points.with_values(idx)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_against_shapely(device, kind, dtype):
    boxes = kind(150, 0).to(dtype)
    boxes = boxes[(boxes[:, 3:5] != 0).all(1)]
    points = points_near(boxes, 300)
    idx = points_in_boxes(points[None].to(device), boxes[None].to(device))
    assert idx.dtype == torch.int32 and idx.max() > 0 and idx[0].tolist() == shapely_first(points, boxes)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=20)
@given(
    kinds,
    seeds,
    st.lists(st.tuples(st.sampled_from([0, 1, 40, 300]), st.sampled_from([0, 1, 17, 300])), min_size=1, max_size=4),
)
def test_ragged_batches_and_the_grid(target, kind, seed, sizes):
    boxes = [kind(m, seed).float() for _, m in sizes]
    points = [points_near(own, n, seed) for own, (n, _) in zip(boxes, sizes, strict=True)]
    alone = [points_in_boxes(p[None], b[None])[0].tolist() for p, b in zip(points, boxes, strict=True)]
    for op in (points_in_boxes, with_a_grid):
        assert run(target, op, ow.Ragged.from_list(points), ow.Ragged.from_list(boxes)).tolist() == alone


@pytest.mark.parametrize("where", TARGETS, indirect=True)
def test_a_box_holds_its_surface(where):
    boxes = torch.tensor([[9, 9, 9, 0, 0, 0, 1], [0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 6, 2, 2, math.pi / 2]], device=where)
    above = 1 + 2**-23
    points = [[9, 9, 9], [2, 1, 1], [0, 0, 0], [0, above, 0], [0, 0, above], [math.nan, 0, 0], [0, 0, math.nan]]
    assert points_in_boxes(torch.tensor([points], device=where), boxes[None]).tolist() == [[0, 1, 1, 2, -1, -1, -1]]


def test_halves_views_and_further_columns(device):
    boxes = clustered(60, 0).half()
    points = points_near(boxes, 200).half()
    wanted = [shapely_first(points, boxes)] * 2
    points, boxes = (torch.cat([each, each], 1).to(device).expand(2, -1, -1) for each in (points, boxes))
    assert points_in_boxes(points, boxes).tolist() == wanted
    assert points_in_boxes(points.double()[..., 3:], boxes.float().requires_grad_()[..., :8]).tolist() == wanted


def test_checked_mode():
    boxes = [of_all_sizes(m, m).float() for m in (270, 3)]
    batch = ow.Ragged.from_list([points_near(own, 20) for own in boxes]), ow.Ragged.from_list(boxes)
    for op in (points_in_boxes, with_a_grid):
        assert run("checked", op, *batch).tolist() == points_in_boxes(*batch).tolist()


@pytest.mark.parametrize(
    ("points", "boxes", "error", "words"),
    [
        (torch.ones(1, 4, 2), torch.ones(1, 2, 7), ValueError, "point_columns >= 3"),
        (torch.ones(1, 4, 3), torch.ones(1, 2, 6), ValueError, "box_columns >= 7"),
        (torch.ones(1, 4, 3), torch.ones(2, 2, 7), ValueError, "'boxes'"),
        (torch.ones(4, 3), torch.ones(2, 7), ValueError, "'points'"),
        (torch.ones(1, 4, 3).int(), torch.ones(1, 2, 7), TypeError, "points must have a floating dtype"),
        (ow.Ragged.from_list([torch.ones(4, 3)]), torch.ones(1, 2, 7), TypeError, "points is ragged but boxes is not"),
    ],
)
def test_bad_arguments(points, boxes, error, words):
    with pytest.raises(error, match=words):
        points_in_boxes(points, boxes)


def test_torch_compile(device):
    boxes = clustered(30, 0).float()
    points = points_near(boxes, 50)
    compiled = torch.compile(points_in_boxes, fullgraph=True, dynamic=True, backend="aot_eager")
    assert compiled(points[None].to(device), boxes[None].to(device)).tolist() == [shapely_first(points, boxes)]


@pytest.mark.gpu
@pytest.mark.parametrize("m", [50, 20_000])
def test_cuda_graph(m):
    boxes, points = torch.zeros(2, m, 7, device="cuda"), torch.zeros(2, 30_000, 3, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        idx = points_in_boxes(points, boxes)
    boxes.copy_(of_all_sizes(2 * m, 0).view(2, m, 7))
    points.copy_(torch.stack([points_near(own, 30_000) for own in boxes.cpu()]))
    graph.replay()
    assert torch.equal(idx.cpu(), points_in_boxes(points.cpu(), boxes.cpu()))
