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


@pytest.mark.parametrize(("work", "count"), [(point_ops, 8), (ragged_ops, 6)])
@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.long), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_every_candidate_gives_the_default_s_results(work, count, device):
    with ow.emulate() if device == "cpu" else contextlib.nullcontext(), ow.tuning(seconds=3600) as reports:
        work(device)
    assert len(reports) == count and all(len(report.trials) >= 9 for report in reports)
    assert [(report.name, trial) for report in reports for trial in report.trials if trial.status != "ok"] == []
