"""Finds tensors whose `data_ptr()` must not be passed to C++, because their values are not stored there."""

from __future__ import annotations

import torch

from opweld.pytorch import private
from opweld.pytorch.tracing import MAKE_AN_OP


def has_memory(tensor: torch.Tensor) -> bool:
    return obstacle(tensor) is None and tensor.numel() > 0


def obstacle(tensor: torch.Tensor) -> str | None:
    """Why the tensor's memory cannot be read directly; None if it can."""
    if tensor.layout != torch.strided or tensor.is_nested or not private.has_storage(tensor):
        return "is sparse, nested or inside a torch.func transform, so it has no plain memory"
    if tensor.is_conj() or tensor.is_neg():
        return "is a lazy conjugate or negative; pass .resolve_conj().resolve_neg()"
    storage = tensor.untyped_storage()
    if storage.device.type == "meta":
        return f"is fake or on the meta device, so it has no memory. {MAKE_AN_OP}"
    if not tensor.numel():
        return None
    last = tensor.storage_offset() + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    if storage.nbytes() < (last + 1) * tensor.element_size():
        return f"has had its storage freed or cut to {storage.nbytes()} bytes"
    if tensor.data_ptr() <= tensor.storage_offset() * tensor.element_size():
        return f"is a {type(tensor).__name__} with no memory of its own; pass the plain tensor that it wraps"
    return None
