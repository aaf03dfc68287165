"""The box operators in ONNX Runtime."""

import pytest
import torch

import opweld as ow
from opweld import ops
from opweld.compat import iou3d_nms_cuda, iou3d_nms_utils, roiaware_pool3d_cuda

from .exporting import EXPORTERS, MOSTLY_TORCHSCRIPT, Exported, lattice, on

CLOSE = {"rtol": 1e-5, "atol": 2e-5}


def boxes(*shape, awkward=False):
    """The awkward ones are upright on a lattice, so many are identical, touching, nested or of no size."""
    if not awkward:
        return torch.rand(*shape, 7) * torch.tensor([8, 8, 2, 4, 3, 2, 20]) + torch.tensor(
            [40, -30, 0, 0.3, 0.3, 1, -10]
        )
    made = torch.cat([lattice(*shape, 3, side=3), torch.randint(-1, 7, (*shape, 3)) / 2, torch.zeros(*shape, 1)], -1)
    rows = made.view(-1, 7)
    rows[4::9, 0], rows[5::11, 3], rows[6::13, 6], rows[7::17, 2] = torch.nan, torch.inf, torch.nan, torch.inf
    return made


def scores(*shape):
    made = lattice(*shape)
    flat = made.view(-1)
    flat[3::7], flat[4::9], flat[1::11] = torch.nan, torch.inf, -torch.inf
    return made


@pytest.mark.parametrize("exporter", MOSTLY_TORCHSCRIPT)
def test_dense(exporter, device):
    def model(a, b, ranks):
        kept = ops.nms_rotated(a, ranks, 0.21, 9)
        return (
            *(ops.box_iou_bev(a[0], b[0]), ops.box_iou_3d(a, b), ops.points_in_boxes(b, a)),
            *(ops.nms_rotated(a[0], ranks[0], 0.11), ops.nms_rotated(a, ranks, 0.31, 6, padded=True)),
            *(kept.values, kept.offsets),
        )

    exported = Exported(model, on(device, [boxes(2, 12), boxes(2, 5), scores(2, 12)]), ["BN.", "BM.", "BN"], exporter)
    for B, N, M in [(1, 1, 1), (3, 40, 7), (2, 200, 300), (2, 0, 3), (2, 3, 0)]:
        for awkward in (False, True):
            exported.check(boxes(B, N, awkward=awkward), boxes(B, M, awkward=awkward), scores(B, N), **CLOSE)
    same = boxes(1, 50)
    exported.check(same, same, scores(1, 50), **CLOSE)


@pytest.mark.long
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_ragged(exporter, device):
    def model(a, ranks, offsets):
        a, ranks = ow.Ragged(a, offsets, check=False), ow.Ragged(ranks, offsets, check=False)
        kept = ops.nms_rotated(a, ranks, 0.21)
        return (
            ops.points_in_boxes(a, a).values,
            kept.values,
            kept.offsets,
            ops.nms_rotated(a, ranks, 0.1, 4, padded=True),
        )

    exported = Exported(model, on(device, [boxes(9), scores(9), torch.tensor([0, 4, 9])]), ["N.", "N", "B"], exporter)
    for offsets in ([0, 1], [0, 0, 50, 53, 53], [0, 0]):
        exported.check(boxes(offsets[-1]), scores(offsets[-1]), torch.tensor(offsets))


@pytest.mark.long
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_openpcdet(exporter, device):
    def model(a, b, ranks):
        areas, inside = a.new_empty(a.shape[0], b.shape[0]), a.new_full((1, b.shape[0]), -7, dtype=torch.int32)
        iou3d_nms_cuda.boxes_overlap_bev_gpu(a, b, areas)
        roiaware_pool3d_cuda.points_in_boxes_gpu(a[None], b[None, :, :3], inside)
        return (
            *(areas / 12, inside, iou3d_nms_utils.boxes_iou3d_gpu(a, b)),
            iou3d_nms_utils.boxes_aligned_iou3d_gpu(a, a + 0.125),
            iou3d_nms_utils.nms_gpu(a, ranks, 0.11, pre_maxsize=30)[0],
            iou3d_nms_utils.nms_normal_gpu(a, ranks, 0.21)[0],
        )

    exported = Exported(model, on(device, [boxes(12), boxes(5), scores(12)]), ["N.", "M.", "N"], exporter)
    for N, M in [(1, 1), (40, 7), (100, 150), (0, 3)]:
        for awkward in (False, True):
            exported.check(boxes(N, awkward=awkward), boxes(M, awkward=awkward), scores(N), **CLOSE)
