"""OpenPCDet's overlaps, suppression and points in boxes."""

import itertools
import math

import numpy as np
import pytest
import torch

import opweld as ow
from opweld.compat import iou3d_nms_cuda, iou3d_nms_utils, roiaware_pool3d_cuda

from ..ops.box_cases import CUDA, EMULATED, clustered, corners, greedy, lattice, scattered, shapely_iou, spoiled, thin
from ..ops.neighbour_cases import run


def area_with_margin(a, b):
    """In complex numbers: the crossings of the edges and the corners within 0.01, in order around their mean."""
    outlines = [(corners(box[None])[0] + box[:2]) @ [1, 1j] for box in (a, b)]
    found = []
    for box, points in zip((b, a), outlines, strict=True):
        local = (points - complex(*box[:2])) * np.exp(-1j * box[6])
        found += list(points[(abs(local.real) < box[3] / 2 + 0.01) & (abs(local.imag) < box[4] / 2 + 0.01)])
    edges = [zip(points, np.roll(points, 1) - points, strict=True) for points in outlines]
    for (p, u), (q, v) in itertools.product(*edges):
        if abs(sine := (u.conjugate() * v).imag) > 1e-12:
            s, t = (((q - p).conjugate() * w).imag / sine for w in (v, u))
            found += [p + s * u] if 0 < s < 1 and 0 < t < 1 else []
    around = np.array(sorted(found - np.mean(found), key=np.angle) if found else [0j])
    return abs((around.conjugate() * np.roll(around, 1)).imag.sum()) / 2


@pytest.fixture(scope="module", params=[clustered, scattered, lattice])
def case(request):
    """Boxes, and their areas in common."""
    boxes = request.param(24, 0).float()
    rows = boxes.double().numpy()
    return boxes, torch.tensor([[area_with_margin(a, b) for b in rows] for a in rows]).float()


def close(got, expected):
    torch.testing.assert_close(got.cpu(), expected, atol=1e-5, rtol=1e-5)


def test_the_extensions_overlaps(device, case):
    boxes, common = case
    areas, on_device = boxes[:, 3] * boxes[:, 4], boxes.to(device)
    iou = common / (areas[:, None] + areas - common).clamp(min=1e-8)
    matrices = {"boxes_overlap_bev_gpu": common, "boxes_iou_bev_gpu": iou, "boxes_iou_bev_cpu": iou}
    for name, expected in matrices.items():
        out = torch.full((20, 24), math.nan, device=device)
        assert getattr(iou3d_nms_cuda, name)(on_device[:20], on_device, out) == 1
        close(out, expected[:20])
    pairs = {"boxes_aligned_overlap_bev_gpu": common, "paired_boxes_overlap_bev_gpu": common}
    for name, expected in (pairs | {"boxes_aligned_iou_bev_cpu": iou}).items():
        out = torch.full((21, 1), math.nan, device=device)
        assert getattr(iou3d_nms_cuda, name)(on_device[:21], on_device[3:], out) == 1
        close(out[:, 0], expected.diagonal(3))
    close(iou3d_nms_utils.boxes_iou_bev(on_device, on_device), iou)
    as_array = iou3d_nms_utils.boxes_bev_iou_cpu(boxes.double().numpy(), boxes.numpy()[::-1])
    close(torch.from_numpy(as_array), iou.flip(1))


def test_the_layers_volumes(device, case):
    boxes, common = case
    low, high, volumes = boxes[:, 2] - boxes[:, 5] / 2, boxes[:, 2] + boxes[:, 5] / 2, boxes[:, 3:6].prod(1)
    common = common * (high[:, None].minimum(high) - low[:, None].maximum(low)).clamp(min=0)
    iou, boxes = common / (volumes[:, None] + volumes - common).clamp(min=1e-6), boxes.to(device)
    close(iou3d_nms_utils.boxes_iou3d_gpu(boxes, boxes), iou)
    close(iou3d_nms_utils.paired_boxes_iou3d_gpu(boxes[:21], boxes[3:]), iou.diagonal(3))
    close(iou3d_nms_utils.boxes_aligned_iou3d_gpu(boxes[:21], boxes[3:]), iou.diagonal(3)[:, None])


@pytest.mark.parametrize("target", [EMULATED, CUDA])
@pytest.mark.parametrize("kind", [clustered, lattice, thin, spoiled])
def test_every_device_gives_the_same_bits(target, kind):
    boxes = kind(600 if target == "emulated" else 3000, 0).float()
    assert torch.equal(
        run(target, iou3d_nms_utils.boxes_iou3d_gpu, boxes, boxes), iou3d_nms_utils.boxes_iou3d_gpu(boxes, boxes)
    )


def test_the_margin_and_the_floor(device):
    apart = torch.tensor([[x, 0, 0, 2, 2, 1, 0] for x in (0, 2.005, 2.02)], device=device)
    close(iou3d_nms_utils.boxes_iou_bev(apart[:1], apart)[0], torch.tensor([1, 0.01 / 7.99, 0]))
    assert iou3d_nms_utils.nms_gpu(apart[:2], apart[:2, 0], 0.001)[0].tolist() == [1]
    speck = torch.tensor([[0, 0, 0, 5e-5, 5e-5, 1, 0]], device=device)
    close(iou3d_nms_utils.boxes_iou_bev(speck, speck), torch.tensor([[0.25]]))


@pytest.mark.parametrize("thresh", [-1, 0, 0.01, 0.3, 0.85, 1.001])
@pytest.mark.parametrize("kind", [clustered, lattice, spoiled])
def test_suppression_is_greedy_on_the_matrix(device, kind, thresh):
    boxes, scores = kind(200, 1).float(), torch.randint(50, (200,)).float()
    iou, order = iou3d_nms_utils.boxes_iou_bev(boxes, boxes), scores.argsort(descending=True, stable=True)
    wanted, arguments = greedy(iou, scores, thresh), (boxes.to(device), scores.to(device), thresh)
    keep, nothing = iou3d_nms_utils.nms_gpu(*arguments, NMS_POST_MAXSIZE=1)
    assert keep.tolist() == wanted and keep.device.type == device and nothing is None
    assert iou3d_nms_utils.nms_gpu(*arguments, 60)[0].tolist() == [i for i in wanted if i in order[:60]]
    keep = torch.full((200,), 777)
    count = iou3d_nms_cuda.nms_gpu(boxes[order].to(device), keep, thresh)
    assert order[keep[:count]].tolist() == wanted and keep[count:].eq(777).all()


class ConfidentBoxes(torch.nn.Module):
    def forward(self, boxes, scores):
        confident = scores > 0.3
        return iou3d_nms_utils.nms_gpu(boxes[confident], scores[confident], 0.1, pre_maxsize=20)[0]


def test_the_best_of_a_number_of_boxes_that_the_data_decides():
    model, sizes = ConfidentBoxes(), {0: torch.export.Dim("n")}
    many, few = ((clustered(n, 1).float(), torch.rand(n)) for n in (80, 10))
    exported = torch.export.export(model, many, dynamic_shapes=(sizes, sizes))
    for traced in (exported.module(), torch.compile(model, fullgraph=True, dynamic=True, backend="eager")):
        assert [traced(*each).tolist() for each in (many, few)] == [model(*each).tolist() for each in (many, few)]


def test_normal_suppression_ignores_headings(device):
    boxes, scores = clustered(200, 2).float(), torch.arange(200.0, 0, -1)
    upright = boxes * torch.tensor([1, 1, 1, 1, 1, 1, 0])
    wanted, boxes = greedy(shapely_iou(upright, upright), scores, 0.7), boxes.to(device)
    assert iou3d_nms_utils.nms_normal_gpu(boxes, scores.to(device), 0.7, pre_maxsize=5)[0].tolist() == wanted
    keep = torch.empty(200, dtype=torch.int32)
    assert keep[: iou3d_nms_cuda.nms_normal_gpu(boxes, keep, 0.7)].tolist() == wanted


def test_no_boxes(device):
    none, some = torch.empty(0, 7, device=device), torch.ones(3, 7, device=device)
    assert iou3d_nms_utils.nms_gpu(none, none[:, 0], 0.5)[0].tolist() == []
    assert iou3d_nms_cuda.nms_gpu(none, torch.empty(0, dtype=torch.int64), 0.5) == 0
    assert iou3d_nms_utils.boxes_iou3d_gpu(some, none).shape == (3, 0)
    assert iou3d_nms_utils.paired_boxes_iou3d_gpu(none, none).shape == (0,)


def test_the_margins_of_points_in_boxes(device):
    boxes = torch.tensor([[0, 0, 0, 2, 4, 2, math.pi / 2], [0, 0, 0, 0, 0, 0, 0], [1, 0, 0, 2, 2, 4, 0]])
    points = torch.tensor([[0, 0, 0], [-2.000005, 0, 1], [-2.005, 0, 0], [-2.02, 0, 0], [0.5, 0, 1.000001]])
    idx = torch.full((1, 5), 77, dtype=torch.int32, device=device)
    assert roiaware_pool3d_cuda.points_in_boxes_gpu(boxes[None].to(device), points[None].to(device), idx) == 1
    assert idx.tolist() == [[0, 0, 77, 77, 2]]
    mask = torch.full((3, 5), 77, dtype=torch.int32)
    assert roiaware_pool3d_cuda.points_in_boxes_cpu(boxes, points, mask) == 1
    assert mask.tolist() == [[1, 1, 1, 0, 0], [1, 0, 0, 0, 0], [1, 0, 0, 0, 1]]


@pytest.mark.long
def test_checked_mode():
    boxes, scores = lattice(40, 0).float(), torch.rand(40)

    def results():
        layer = iou3d_nms_utils
        keeps = [suppress(boxes, scores, 0.2)[0] for suppress in (layer.nms_gpu, layer.nms_normal_gpu)]
        return *keeps, layer.boxes_iou3d_gpu(boxes, boxes), layer.paired_boxes_iou3d_gpu(boxes, boxes.flip(0))

    with ow.checked():
        checked = results()
    torch.testing.assert_close(checked, results(), atol=0, rtol=0)


BOXES, KEEP = torch.ones(3, 7), torch.zeros(3, dtype=torch.int64)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "words"),
    [
        (iou3d_nms_cuda.boxes_iou_bev_gpu, (BOXES, BOXES, torch.ones(3, 2)), ValueError, "'out'"),
        (iou3d_nms_cuda.boxes_iou_bev_gpu, (BOXES.double(), BOXES, torch.ones(3, 3)), TypeError, "'boxes_a'"),
        (iou3d_nms_cuda.boxes_aligned_iou_bev_cpu, (BOXES, BOXES, torch.ones(2, 1)), ValueError, "each of 3 pairs"),
        (iou3d_nms_cuda.nms_gpu, (BOXES, KEEP[:2], 0.5), ValueError, "room for 3"),
        (iou3d_nms_cuda.nms_gpu, (BOXES, KEEP.float(), 0.5), TypeError, "keep must be int64"),
        (iou3d_nms_cuda.nms_gpu, (BOXES, KEEP, math.nan), ValueError, "thresh"),
        (iou3d_nms_utils.nms_gpu, (torch.ones(3, 9), torch.ones(3), 0.5), ValueError, "'boxes'"),
        (iou3d_nms_utils.nms_gpu, (BOXES, torch.ones(2), 0.5, 1), ValueError, "'scores'"),
    ],
)
def test_bad_arguments(function, arguments, error, words):
    with pytest.raises(error, match=words):
        function(*arguments)
