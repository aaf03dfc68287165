"""``torch_cluster.nearest``."""

import torch
from torch import Tensor

from opweld.compat._graphs.arguments import search_arguments


def nearest(x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None) -> Tensor:
    """For each row of ``x``, the nearest row of ``y`` in its cloud."""
    return torch.ops.opweld_graphs.nearest(*search_arguments("nearest", x, y, batch_x, batch_y, "batch"), False)
