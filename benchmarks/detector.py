"""A whole PointRCNN, on OpenPCDet's own kernels and on opweld's stand-ins."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from opweld.cli import scenes
from opweld.cli.bench.harness import Settings, Table, ratio, times_in_new_process

from . import _pointrcnn
from ._scans import lidar_scans


def run(settings: Settings) -> Iterator[Table]:
    _, fov, origin = lidar_scans(settings)
    clouds, n = (1, 4096) if settings.quick else (2, 16384)
    title = f"PointRCNN with random weights on {origin}, {clouds} × {n:,} points, ms"
    table = Table(title, ("work", "opweld", "OpenPCDet", "OpenPCDet / opweld"))
    if _pointrcnn.tools_folder() is None:
        table.notes.append("OpenPCDet is not installed from a checkout, which has the model's configuration: skipped.")
    elif settings.device == "cpu" and torch.cuda.is_available():
        table.notes.append("OpenPCDet runs on the CPU only where it sees no GPU: skipped. Set CUDA_VISIBLE_DEVICES=''.")
    else:
        torch.manual_seed(0)
        points = torch.cat([scenes.shuffled_subsets(fov, clouds, n), torch.rand(clouds, n, 1)], 2)
        ours, theirs = _times(points, settings)
        for name, key in (("inference", "inference"), ("  its NMS", "nms"), ("the first, on a cold cache", "first")):
            table.add(name, ours[key] * 1e3, theirs[key] * 1e3, ratio(theirs[key], ours[key]))
        table.notes.append("Each runs in a new process. Proposals, boxes, scores and labels have the same bits.")
    yield table


def _times(points: torch.Tensor, settings: Settings) -> tuple[dict[str, float], dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        torch.save(points, Path(folder, "points.pt"))
        script, arguments = Path(_pointrcnn.__file__), (settings.device, folder, "0" if settings.quick else "1")
        cold = {**os.environ, "OPWELD_CACHE_DIR": f"{folder}/cache"}
        theirs = times_in_new_process(script, "original", *arguments, environment=os.environ)
        return times_in_new_process(script, "opweld", *arguments, environment=cold), theirs
