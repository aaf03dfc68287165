import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.ops import box_iou_3d, box_iou_bev

from .box_cases import CUDA, EMULATED, KINDS, clustered, kinds, lattice, seeds, shapely_iou
from .neighbour_cases import run

OPS = [(box_iou_bev, False), (box_iou_3d, True)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_against_shapely(kind, dtype):
    boxes = kind(45, 1).to(dtype)
    for op, in_3d in OPS:
        iou = op(boxes[:30], boxes)
        assert iou.dtype == dtype and iou.min() >= 0 and iou.max() <= 1
        tolerance = 1e-7 if dtype == torch.float32 else 1e-8
        torch.testing.assert_close(iou.double(), shapely_iou(boxes[:30], boxes, in_3d), atol=tolerance, rtol=0)


@pytest.mark.parametrize("target", [EMULATED, CUDA])
@settings(max_examples=25)
@given(kinds, seeds, st.sampled_from([0, 1, 5, 129, 530]), st.sampled_from([0, 1, 3, 33, 130, 600]))
def test_every_device_gives_the_same_bits(target, kind, seed, n, m):
    boxes = kind(max(n, m), seed)
    for op, _ in OPS:
        assert torch.equal(run(target, op, boxes[:n], boxes[:m]), op(boxes[:n], boxes[:m]))


def test_known_values(device):
    others = [
        ([0, 0, 0, 2, 2, 2, 0], 1, 1),
        ([0, 0, 1, 2, 2, 2, math.pi], 1, 1 / 3),
        ([1, 0, 0, 2, 2, 2, 0], 1 / 3, 1 / 3),
        ([0.5, 0.5, 0, 1, 1, 1, 0], 1 / 4, 1 / 8),
        ([0, 0, 2, 2, 2, 2, math.pi / 4], math.sqrt(0.5), 0),
        ([2, 0, 0, 2, 2, 2, 0], 0, 0),
        ([2, 2, 0, 2, 2, 2, 0], 0, 0),
        ([0, 0, 0, 0, 0, 0, 0], 0, 0),
        ([0, 0, math.nan, 2, 2, 2, 0], 1, 0),
        ([0, 0, 0, -2, -2, 2, 0], 0, 0),
    ]
    boxes, *expected = (torch.tensor(column, device=device).float() for column in zip(*others, strict=True))
    for (op, _), values in zip(OPS, expected, strict=True):
        torch.testing.assert_close(op(boxes[:1], boxes)[0], values, atol=0, rtol=2e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_box_overlaps_itself_exactly(device, dtype):
    boxes = clustered(200, 0).to(device, dtype)
    assert all(op(boxes, boxes).diagonal().eq(1).all() for op, _ in OPS)


def test_batches_halves_views_and_further_columns(device):
    boxes = clustered(120, 2).to(device).view(2, 3, 20, 7).half()
    plain = boxes.float().flatten(0, 1)
    expected = torch.stack([box_iou_3d(each, each[:9]) for each in plain]).view(2, 3, 20, 9)
    wide = torch.cat([boxes, boxes], -1).float().requires_grad_()
    for a, b in [(boxes, boxes), (wide, wide[..., 7:]), (boxes.mT.contiguous().mT, wide[..., :9])]:
        assert torch.equal(box_iou_3d(a, b[:, :, :9]), expected)
    assert box_iou_3d(boxes, boxes.double()).dtype == torch.float64
    assert torch.equal(torch.vmap(box_iou_3d)(plain, plain[:, :9]), expected.flatten(0, 1))


def test_checked_mode():
    boxes = lattice(140, 3).float()
    assert torch.equal(run("checked", box_iou_3d, boxes[:9], boxes), box_iou_3d(boxes[:9], boxes))


@pytest.mark.parametrize(
    ("a", "b", "error", "words"),
    [
        (torch.ones(2, 5), torch.ones(2, 7), ValueError, "a_columns >= 7"),
        (torch.ones(7), torch.ones(2, 7), ValueError, "'a'"),
        (torch.ones(2, 2, 7), torch.ones(3, 2, 7), ValueError, "'b'"),
        (torch.ones(2, 7), torch.ones(2, 7).int(), TypeError, "b must have a floating dtype"),
        (ow.Ragged.from_list([torch.ones(2, 7)]), torch.ones(2, 7), TypeError, "a must be a tensor, got Ragged"),
    ],
)
def test_bad_arguments(a, b, error, words):
    with pytest.raises(error, match=words):
        box_iou_bev(a, b)


def test_torch_compile(device):
    compiled = torch.compile(box_iou_bev, fullgraph=True, dynamic=True, backend="aot_eager")
    for n in (20, 31):
        boxes = clustered(n, n).float().to(device)
        assert torch.equal(compiled(boxes, boxes[:9]), box_iou_bev(boxes, boxes[:9]))


@pytest.mark.gpu
def test_cuda_graph():
    boxes, graph = torch.zeros(1500, 7, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        iou = box_iou_bev(boxes, boxes.repeat(5, 1))
    boxes.copy_(clustered(1500, 0))
    graph.replay()
    assert torch.equal(iou.cpu(), box_iou_bev(boxes.cpu(), boxes.cpu().repeat(5, 1)))
