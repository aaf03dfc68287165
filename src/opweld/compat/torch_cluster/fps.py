"""``torch_cluster.fps``."""

import torch
from torch import Tensor

from opweld.compat._graphs.arguments import as_indices, as_points


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """The rows of ``src`` that farthest point sampling picks: ceil(ratio × n) of each cloud of n, cloud by cloud.

    ``ratio`` is 0.5 by default; a tensor may have one for each cloud. ``batch`` is each row's cloud, sorted, and
    ``batch_size`` the number of clouds; the offsets ``ptr`` take the place of both. Without ``random_start``, a
    cloud starts at its first row.
    """
    points = as_points(src, "fps", "src")
    one_ratio, ratios = 0.5, torch.jit.annotate(Tensor | None, None)
    # ceil(n × ratio) can depend on the precision, so it is computed in the same precision as in the original.
    in_float64 = src.is_cuda and src.dtype == torch.float64
    if isinstance(ratio, Tensor):
        ratios = ratio.detach().flatten().to(src.device, torch.float64)
        in_float64 = ratio.dtype == torch.float64 and (src.is_cuda or ratio.dim() > 0)
    elif ratio is not None:
        one_ratio = float(ratio)
    if isinstance(ptr, Tensor):
        batch = ptr
    elif ptr is not None:
        batch = torch.tensor(ptr)
    batch = as_indices(batch, src, "fps", "batch" if ptr is None else "ptr")
    return torch.ops.opweld_graphs.fps(
        points, batch, ptr is not None, batch_size, one_ratio, ratios, in_float64, random_start
    )
