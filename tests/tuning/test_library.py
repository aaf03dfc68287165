"""The library's ops tune when asked, and every candidate is right."""

import contextlib

import pytest
import torch

import opweld as ow
from opweld import ops
from opweld.tuner import store


@pytest.fixture(autouse=True)
def no_cached_choices(monkeypatch):
    """Other tests share the cache, and count on the defaults."""
    monkeypatch.setattr(store, "cached", lambda subject: [])
    monkeypatch.setattr(store, "add_to_cache", lambda kept: None)


def test_it_tunes_only_when_asked(monkeypatch, tmp_path):
    monkeypatch.setenv("OPWELD_TUNE_FILE", str(path := tmp_path / "choices.json"))
    rows = ow.Ragged.from_list([torch.ones(3, 1237), torch.ones(4, 1237)])
    ops.ragged_sum(rows)
    assert not path.exists()
    with ow.tuning(trials=4) as reports:
        assert ops.ragged_sum(rows)[:, 0].tolist() == [3, 4]
    assert [(report.name, len(report.trials)) for report in reports] == [("opweld::ragged_sum", 4)] and path.exists()


def point_ops(device):
    points = torch.rand(2, 2500, 3, device=device)
    features = torch.randn(2, 8, 2500, device=device, requires_grad=True)
    centres = ops.gather_points(points.mT, ops.farthest_point_sample(points, 40)).mT
    idx = ops.ball_query(points, centres, 0.2, 8)
    distances, nearest = ops.three_nn(points, centres)
    grouped = ops.group_points(features, idx).sum() + ops.three_interpolate(features, nearest, distances).sum()
    grouped.backward()


def ragged_ops(device):
    rows = ow.Ragged.from_list([torch.randn(n, 2, device=device) for n in (3, 0, 30_000, 900)])
    rows = rows.with_values(rows.values.requires_grad_())
    (
        ops.ragged_softmax(rows).values.square().sum() + ops.ragged_max(rows).sum() + ops.ragged_sum(rows).sum()
    ).backward()


def ragged_grouping(device):
    def ragged(values, *counts):
        return ow.Ragged.from_counts(values.to(device), counts)

    points, centres = ragged(torch.rand(500, 3), 200, 300), ragged(torch.rand(90, 3), 50, 40)
    features = points.with_values(torch.randn(500, 8, device=device, requires_grad=True))
    idx = centres.with_values(torch.randint(200, (90, 3), device=device).int())
    grouped, mixed = ops.group_points(features, idx), ops.three_interpolate(features, idx, centres)
    (grouped.values.sum() + mixed.values.sum()).backward()


def padding(device):
    """One row is so much longer than the padded ones that a launch of its own clears it."""
    rows = ow.Ragged.from_list([torch.randn(n, 3, device=device) for n in (3, 0, 9000, *range(60))])
    ops.padded_to_ragged(ops.ragged_to_padded(rows, length=50), rows)


def marching_squares(device):
    field = torch.randn(150, 250, device=device, requires_grad=True)
    ops.marching_squares(field).sum().backward()


def voxel_query(device):
    points, voxels = torch.rand(400, 3, device=device), torch.randint(9, (37, 4), device=device)
    voxels[:, 0] = 0
    grid = torch.randint(-400, 400, (1, 9, 9, 9), device=device)
    ops.voxel_query(points, points[:37], voxels, grid, 3, 0.4, 16)


def nearest(device):
    a, b = torch.rand(2, 1, 700, 3, device=device)
    ops.knn(a, b[:, :90], 9), ops.chamfer(a, b)


def boxes(device):
    cars = torch.rand(1500, 7, device=device) * torch.tensor([40, 40, 1, 4, 2, 2, 6], device=device)
    ops.nms_rotated(cars, torch.rand(1500, device=device), 0.1), ops.points_in_boxes(cars[None, :, :3], cars[None])


@pytest.mark.parametrize(
    ("work", "count", "candidates"),
    [
        (point_ops, 8, 9),
        (ragged_ops, 6, 9),
        (ragged_grouping, 4, 3),
        (padding, 2, 3),
        (marching_squares, 2, 9),
        (voxel_query, 1, 9),
        (nearest, 2, 9),
        (boxes, 2, 3),
    ],
)
@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.long), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_every_candidate_gives_the_default_s_results(work, count, candidates, device):
    with ow.emulate() if device == "cpu" else contextlib.nullcontext(), ow.tuning(seconds=3600) as reports:
        work(device)
    assert len(reports) == count and all(len(report.trials) >= candidates for report in reports)
    assert [(report.name, trial) for report in reports for trial in report.trials if trial.status != "ok"] == []
