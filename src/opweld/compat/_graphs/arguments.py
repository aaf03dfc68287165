"""The originals' arguments, as the ops take them. TorchScript can compile these."""

import torch
from torch import Tensor


def points(x: Tensor) -> Tensor:
    """``[N, D]`` in float32 or float64, with no gradient."""
    if x.dim() == 0 or x.is_complex():
        raise ValueError("points must be a real tensor of one dimension or more")
    x = x.detach()
    if x.dim() != 2:
        x = x.unsqueeze(1) if x.dim() == 1 else x.flatten(1)
    if x.dtype == torch.float32 or x.dtype == torch.float64:
        return x
    return x.float() if x.is_floating_point() else x.double()


def numbers(given: Tensor | None, like: Tensor) -> Tensor | None:
    """A batch vector or offsets, in int64 on the points' device."""
    if given is None:
        return None
    if given.is_floating_point() or given.is_complex():
        raise TypeError("a batch vector or ptr must hold integers")
    return given.to(like.device, torch.int64)


def sources_first(flow: str) -> bool:
    if flow != "source_to_target" and flow != "target_to_source":
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got '{flow}'")
    return flow == "source_to_target"
