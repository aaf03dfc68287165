"""When C++ must not be given a tensor's address: its elements are not there, or a tracer would miss the call."""

from __future__ import annotations

import inspect
import sys

import torch

from opweld.dispatch import torch_private

TRACER_KEYS: int = ~torch.DispatchKeySet(torch.DispatchKey.ADInplaceOrView).raw_repr()
"""A tracer changes one of these among its thread's dispatch keys. The one that is left out is inference mode's."""

_MAKE_AN_OP = "Call it inside an op, made with ow.op or torch.library.custom_op"


def tracer() -> str | None:
    """What would leave a kernel out of its graph, and so take the result for a constant."""
    if torch.jit.is_tracing() and not _is_in_a_function():
        return f"torch.jit.trace cannot record its kernels. {_MAKE_AN_OP}, or inside a torch.autograd.Function"
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if proxies and proxies.get_proxy_mode():
        return f"torch.export and make_fx cannot record its kernels. {_MAKE_AN_OP}"
    return None


def _is_in_a_function() -> bool:
    """torch.jit.trace records a torch.autograd.Function as one call."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != ("apply", "torch.autograd.function"):
        frame = frame.f_back
    return frame is not None


def has_memory(tensor: torch.Tensor) -> bool:
    return obstacle(tensor) is None and tensor.numel() > 0


def obstacle(tensor: torch.Tensor) -> str | None:
    """Why its elements are not what lies at its address."""
    if tensor.layout != torch.strided or tensor.is_nested or not torch_private.has_storage(tensor):
        return "is sparse, nested or inside a torch.func transform, so it has no plain memory"
    if tensor.is_conj() or tensor.is_neg():
        return "is a lazy conjugate or negative; pass .resolve_conj().resolve_neg()"
    storage = tensor.untyped_storage()
    if storage.device.type == "meta":
        return f"is fake or on the meta device, so it has no memory. {_MAKE_AN_OP}"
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
