"""An op's gate is open when a call may skip torch's dispatcher. csrc/torch/gate.cpp makes the decision."""

from __future__ import annotations

from collections.abc import Callable, Collection

import torch

from opweld import _native
from opweld.pytorch import private, random
from opweld.signature.dtypes import DTYPES
from opweld.toolchain import switches

# The keys at which the dispatcher would look for a kernel, for plain tensors on the CPU or a GPU.
_PLAIN_CALL_KEYS = (
    "AutocastCPU",
    "AutocastCUDA",
    "Autograd",
    "AutogradCPU",
    "AutogradCUDA",
    "ADInplaceOrView",
    "BackendSelect",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CPU",
    "CUDA",
)

_native.load_torch(private.EXTENSION_FILE)
_can_borrow = _native.prepare_tensors(*private.TENSOR_ACCESS)
_is_wanted = switches.is_on("OPWELD_SHORTCUT", default=True)
_native.prepare_calls(
    {getattr(torch, name): dtype.code for name, dtype in DTYPES.items()}, torch.Generator, random.draw
)
_native.prepare_routes(private.key_bits("ADInplaceOrView"), private.key_bits("AutocastCPU", "AutocastCUDA"))


def in_forward_mode() -> bool:
    """Also true in a compiled or exported graph, which enters forward mode without updating torch's Python state."""
    return private.in_forward_mode() or _native.has_dual_level()


def gate_of(name: str, registered: Collection[str]) -> Callable[[], bool] | None:
    """A function that says whether the op's gate is open; None if it never can be.

    `registered` are the dispatch keys that the op has kernels for. The gate closes if anybody replaces one of those
    kernels, or adds another that a plain call would reach.
    """
    if not (_is_wanted and _can_borrow and private.CAN_READ_DISPATCH_STATE):
        return None
    ours = private.key_numbers([*registered])
    others = private.key_numbers([key for key in _PLAIN_CALL_KEYS if key not in registered])
    return _native.gate(name, ours, others)
