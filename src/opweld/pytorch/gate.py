"""Whether a call may take the shortcut past torch's dispatcher. csrc/torch/gate.cpp decides, unless it is off."""

from __future__ import annotations

from collections.abc import Callable, Collection

import torch

from opweld import _native
from opweld.pytorch import private, random
from opweld.signature.dtypes import DTYPES
from opweld.toolchain import switches

# The keys at which the dispatcher would look for a kernel, for plain tensors on the CPU or a GPU.
_ON_THE_WAY = (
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
    """Also inside a compiled or exported graph, which enters it without telling torch's Python half."""
    return private.in_forward_mode() or _native.has_dual_level()


def gate_of(name: str, registered: Collection[str]) -> Callable[[], bool] | None:
    """Says whether it is open; None if it never is.

    `registered` are the keys that the op has kernels for. One that anybody adds later shuts the gate.
    """
    if not (_is_wanted and _can_borrow and private.KNOWS_WHO_WATCHES):
        return None
    ours = private.key_numbers([key for key in _ON_THE_WAY if key in registered])
    others = private.key_numbers([key for key in _ON_THE_WAY if key not in registered])
    return _native.gate(name, ours, others)
