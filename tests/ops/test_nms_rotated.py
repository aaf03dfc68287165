import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.ops import box_iou_bev, nms_rotated
from opweld.ops.boxes import suppression

from .box_cases import KINDS, TARGETS, chain, clustered, greedy, kinds, of_all_sizes, scattered, seeds, shapely_iou
from .neighbour_cases import run

THRESHOLDS = [0, 0.01, 0.1, 1 / 3, 0.5, 0.85, 1, math.inf]
AS_FOR_MANY = suppression.Fitted(most_counted=0, most_scanned=0)


def scores_for(boxes, seed=0):
    """With ties of every kind."""
    odd = torch.tensor([0.0, -0.0, 0.5, math.inf, -math.inf, math.nan, -math.nan])
    scores = torch.randn(boxes.shape[:-1], generator=torch.Generator().manual_seed(seed))
    return torch.where(scores.abs() < 0.5, odd[(scores * 1e4).long() % len(odd)], scores)


def expected(boxes, scores, threshold):
    return greedy(box_iou_bev(boxes, boxes), scores, threshold)


def with_a_grid(boxes, scores, threshold):
    """The way of large clouds on a GPU, for a batch of small ones."""
    return suppression.suppress_dense(boxes, scores, threshold, boxes.shape[-2], suppression.EXACT, AS_FOR_MANY)[0]


def unpadded(rows):
    return [[index for index in row if index >= 0] for row in rows.tolist()]


@pytest.mark.parametrize("threshold", [0.07, 0.43, 0.81])
@pytest.mark.parametrize("kind", [scattered, clustered, of_all_sizes])
def test_against_shapely(kind, threshold):
    boxes = kind(150, 0).float()
    keep = nms_rotated(boxes, scores := scores_for(boxes), threshold)
    assert keep.dtype == torch.int64 and keep.tolist() == greedy(shapely_iou(boxes, boxes), scores, threshold)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=40)
@given(kinds, seeds, st.sampled_from([0, 1, 2, 33, 200]), st.sampled_from(THRESHOLDS), st.sampled_from([None, 0, 1, 9]))
def test_it_is_greedy_on_the_matrix(target, kind, seed, n, threshold, max_keep):
    boxes = kind(n, seed).float()
    scores = scores_for(boxes, seed)
    keep = run(target, nms_rotated, boxes, scores, threshold, max_keep)
    assert keep.tolist() == expected(boxes, scores, threshold)[:max_keep]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_grid_changes_nothing(target, kind):
    boxes = torch.stack([kind(140, seed) for seed in range(2)]).float()
    scores = scores_for(boxes)
    for threshold in (0, 0.5):
        rows = [expected(*cloud, threshold) for cloud in zip(boxes, scores, strict=True)]
        assert unpadded(run(target, with_a_grid, boxes, scores, threshold)) == rows


@pytest.mark.parametrize("kind", KINDS)
def test_float64(device, kind):
    boxes = kind(300, 4)
    scores = 1 + scores_for(boxes).double() * 1e-12
    assert nms_rotated(boxes.to(device), scores.to(device), 0.3).tolist() == expected(boxes, scores, 0.3)


@pytest.mark.parametrize("kind", [clustered, of_all_sizes, chain])
def test_threads_share_a_cloud(kind):
    boxes = kind(4500, 0).float()
    scores, threads = scores_for(boxes), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert nms_rotated(boxes, scores, 0.2).tolist() == expected(boxes, scores, 0.2)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [9000, 60_000])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.__name__ not in ("thin", "tiny")])
def test_large_clouds_on_the_gpu(kind, n):
    boxes = kind(n, 0).float()
    scores = scores_for(boxes)
    for threshold, max_keep in [(0, None), (0.25, None), (0.8, None), (0.25, 500)]:
        keep = run("cuda", nms_rotated, boxes, scores, threshold, max_keep)
        assert torch.equal(keep, nms_rotated(boxes, scores, threshold, max_keep))


@pytest.mark.parametrize("max_keep", [None, 5])
@pytest.mark.parametrize("where", TARGETS, indirect=True)
def test_batches(where, max_keep):
    clouds = [clustered(n, n).float() for n in (70, 0, 1, 70, 0)]
    scores = [scores_for(boxes) for boxes in clouds]
    rows = [expected(*cloud, 0.4)[:max_keep] for cloud in zip(clouds, scores, strict=True)]
    ragged = ow.Ragged.from_list(clouds).to(where), ow.Ragged.from_list(scores).to(where)
    dense = torch.stack(clouds[::3]).to(where), torch.stack(scores[::3]).to(where)
    for batch, wanted in [(ragged, rows), (dense, rows[::3])]:
        assert nms_rotated(*batch, 0.4, max_keep).tolist() == wanted
        padded = nms_rotated(*batch, 0.4, max_keep or 80, padded=True)
        assert padded.tolist() == [row + [-1] * ((max_keep or 80) - len(row)) for row in wanted]


@pytest.mark.parametrize("where", TARGETS, indirect=True)
def test_a_ragged_batch_with_a_grid(where, monkeypatch):
    clouds = [of_all_sizes(n, n).float() for n in (0, 150, 0, 1, 70)]
    scores = [scores_for(boxes) for boxes in clouds]
    monkeypatch.setitem(suppression._suppress_into.__kwdefaults__, "fitted", AS_FOR_MANY)
    keep = nms_rotated(ow.Ragged.from_list(clouds).to(where), ow.Ragged.from_list(scores).to(where), 0.1)
    assert keep.tolist() == [expected(*cloud, 0.1) for cloud in zip(clouds, scores, strict=True)]


def test_halves_views_and_further_columns(device):
    table = torch.cat([clustered(90, 0), torch.rand(90, 2)], 1).to(device, torch.bfloat16).requires_grad_()
    wanted = expected(table[:, :7].cpu(), table[:, 7].cpu(), 0.3)
    for boxes in (table, table.float()[:, :7], table.mT.contiguous().mT):
        assert nms_rotated(boxes, table[:, 7], 0.3).tolist() == wanted


def test_checked_mode():
    boxes = clustered(60, 0).float()
    wanted = expected(boxes, scores := scores_for(boxes), 0.5)
    assert run("checked", nms_rotated, boxes, scores, 0.5, 7).tolist() == wanted[:7]
    assert unpadded(run("checked", with_a_grid, boxes[None], scores[None], 0.5)) == [wanted]


@pytest.mark.parametrize(
    ("changed", "error", "words"),
    [
        ({"boxes": torch.ones(3, 5)}, ValueError, "columns >= 7"),
        ({"boxes": [[0] * 7] * 3}, TypeError, "boxes must be a tensor"),
        ({"scores": torch.ones(4)}, ValueError, "'scores'"),
        ({"scores": torch.ones(3).long()}, TypeError, "scores must have a floating dtype"),
        ({"scores": ow.Ragged.from_list([[1.0, 2, 3]])}, TypeError, "scores is ragged but boxes is not"),
        ({"threshold": -0.1}, ValueError, "threshold >= 0"),
        ({"threshold": math.nan}, ValueError, "threshold >= 0"),
        ({"max_keep": -1}, ValueError, "max_keep"),
        ({"max_keep": 1.5}, TypeError, "max_keep"),
        ({"padded": True}, ValueError, "needs max_keep"),
    ],
)
def test_bad_arguments(changed, error, words):
    with pytest.raises(error, match=words):
        nms_rotated(**{"boxes": torch.ones(3, 7), "scores": torch.ones(3), "threshold": 0.5} | changed)


def test_torch_compile(device):
    def best(boxes, scores):
        return boxes[nms_rotated(boxes, scores, 0.3)], nms_rotated(boxes, scores, 0.3, 4, padded=True)

    compiled = torch.compile(best, fullgraph=True, dynamic=True, backend="aot_eager")
    for n in (30, 51):
        arguments = clustered(n, n).float().to(device), torch.rand(n, device=device)
        torch.testing.assert_close(compiled(*arguments), best(*arguments), atol=0, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [500, 40_000])
def test_cuda_graph(n):
    table, graph = torch.zeros(n, 8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        keep = nms_rotated(table, table[:, 7], 0.3, 30, padded=True)
    for seed in range(2):
        table.copy_(torch.cat([clustered(n, seed), torch.rand(n, 1)], 1))
        graph.replay()
        assert torch.equal(keep.cpu(), nms_rotated(table.cpu(), table[:, 7].cpu(), 0.3, 30))
