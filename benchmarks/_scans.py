"""The LiDAR scans that the point-cloud suites measure on."""

from __future__ import annotations

import torch

import opweld as ow
from opweld.cli import scenes
from opweld.cli.bench.harness import Settings
from opweld.cli.cloud_files import read_cloud


def lidar_scans(settings: Settings) -> tuple[torch.Tensor, torch.Tensor, str]:
    """A whole scan, the part of one that a camera sees, and where they come from."""
    if settings.data is None:
        full = scenes.street()
        return full, scenes.camera_view(full), "generated scans"
    paths = [settings.data / name for name in ("kitti_000000.bin", "kitti_000008_fov.bin")]
    if missing := " and no ".join(path.name for path in paths if not path.is_file()):
        raise ow.Error(f"{settings.data} has no {missing}; without --data, scans are generated")
    return read_cloud(paths[0]), read_cloud(paths[1]), "KITTI scans"
