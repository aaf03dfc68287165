"""Run in a new process: OpenPCDet's PointRCNN, with random weights, on its own kernels or on opweld's stand-ins.

The arguments are `original` or `opweld`, a device, a folder that holds `points.pt`, and seconds to time for.
The original leaves its results in that folder, and opweld's must equal them.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

import opweld as ow
from opweld.cli.bench.harness import wall_times

CONFIG = Path("cfgs/kitti_models/pointrcnn.yaml")


def tools_folder() -> Path | None:
    """The `tools` folder of OpenPCDet's checkout, which has the model's configuration."""
    spec = importlib.util.find_spec("pcdet")
    tools = Path(spec.origin).parents[1] / "tools" if spec and spec.origin else None
    return tools if tools and (tools / CONFIG).is_file() else None


def build_model(device: str) -> torch.nn.Module:
    if importlib.util.find_spec("spconv") is None:  # OpenPCDet imports it, and PointRCNN does not use it
        spconv = mock.MagicMock(__version__="2.1")
        spconv.pytorch.SparseModule = torch.nn.Module
        sys.modules.update({"spconv": spconv, "spconv.pytorch": spconv.pytorch})
    sys.modules["pcdet.datasets.argo2.argo2_dataset"] = mock.MagicMock()  # which needs that data set's packages
    config, models = importlib.import_module("pcdet.config"), importlib.import_module("pcdet.models")
    os.chdir(tools_folder() or ".")
    cfg = config.cfg_from_yaml_file(str(CONFIG), config.cfg)
    dataset = types.SimpleNamespace(
        class_names=cfg.CLASS_NAMES,
        point_feature_encoder=types.SimpleNamespace(num_point_features=4),
        point_cloud_range=np.array(cfg.DATA_CONFIG.POINT_CLOUD_RANGE),
        grid_size=None,
        voxel_size=None,
        depth_downsample_factor=None,
    )
    torch.manual_seed(0)
    return models.build_network(cfg.MODEL, len(cfg.CLASS_NAMES), dataset).to(device).eval()


def inference(model: torch.nn.Module, clouds: Tensor) -> Callable[[], list[Tensor]]:
    """For `[B, N, 4]` points. It gives the proposals, then each cloud's boxes, scores and labels."""
    numbers = torch.arange(len(clouds), device=clouds.device).repeat_interleave(clouds.shape[1])
    points = torch.cat([numbers[:, None], clouds.flatten(0, 1)], 1)

    @torch.no_grad()
    def infer() -> list[Tensor]:
        batch: dict[str, Any] = {"batch_size": len(clouds), "points": points}
        found, _ = model(batch)
        return [batch["rois"], *(result for cloud in found for result in cloud.values())]

    return infer


def suppressions_of(infer: Callable[[], object]) -> Callable[[], object]:
    """Records an inference's calls of `nms_gpu`, and returns a function that repeats them."""
    layer: Any = importlib.import_module("pcdet.ops.iou3d_nms.iou3d_nms_utils")
    with mock.patch.object(layer, "nms_gpu", wraps=layer.nms_gpu) as spy:
        infer()
    return lambda: [layer.nms_gpu(*call.args, **call.kwargs) for call in spy.call_args_list]


def measure(route: str, device: str, folder: Path, seconds: float) -> dict[str, float]:
    if route == "opweld":
        ow.compat.install("pointnet2", "iou3d_nms", "roiaware_pool3d")
    infer = inference(build_model(device), torch.load(folder / "points.pt").to(device))
    start = time.perf_counter()
    results = [result.cpu() for result in infer()]
    first = time.perf_counter() - start
    if route == "original":
        torch.save(results, folder / "results.pt")
    equal = all(map(torch.equal, results, torch.load(folder / "results.pt")))
    times = wall_times({"inference": infer, "nms": suppressions_of(infer)}, device, seconds)
    return {"equal": equal, "first": first, **times}


if __name__ == "__main__":
    route, device, folder, seconds = sys.argv[1:]
    with contextlib.nullcontext() if torch.cuda.is_available() else ow.redirect():
        print(json.dumps(measure(route, device, Path(folder), float(seconds))))
