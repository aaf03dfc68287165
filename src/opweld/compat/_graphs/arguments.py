"""Converts the originals' arguments to what the ops take. TorchScript can compile these functions."""

import torch
from torch import Tensor

from opweld.ops._clouds import require_tensor


def as_points(x: Tensor, op: str, name: str) -> Tensor:
    """Argument ``name`` of ``op`` as ``[N, D]`` in float32 or float64, with no gradient."""
    require_tensor(x, op, name)
    if x.dim() == 0 or x.is_complex():
        raise ValueError(f"{op}: {name} must be a real tensor of one dimension or more")
    x = x.detach()
    if x.dim() != 2:
        x = x.unsqueeze(1) if x.dim() == 1 else x.flatten(1)
    if x.dtype == torch.float32 or x.dtype == torch.float64:
        return x
    return x.float() if x.is_floating_point() else x.double()


def as_indices(given: Tensor | None, points: Tensor, op: str, name: str) -> Tensor | None:
    """A batch vector or a ``ptr``, in int64 on the device of ``points``."""
    if given is None:
        return None
    require_tensor(given, op, name)
    if given.is_floating_point() or given.is_complex():
        raise TypeError(f"{op}: {name} must hold integers")
    return given.to(points.device, torch.int64)


def search_arguments(
    op: str, x: Tensor, y: Tensor, of_x: Tensor | None, of_y: Tensor | None, kind: str
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The first four arguments of a search. ``kind`` says whether the last two are a "batch" or a "ptr"."""
    x, y = as_points(x, op, "x"), as_points(y, op, "y")
    return x, y, as_indices(of_x, x, op, kind + "_x"), as_indices(of_y, y, op, kind + "_y")


def sources_first(flow: str) -> bool:
    if flow != "source_to_target" and flow != "target_to_source":
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got '{flow}'")
    return flow == "source_to_target"
