"""Whether a call may take the shortcut past torch's dispatcher. csrc/torch/gate.cpp decides, unless it is off."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection

import torch

from opweld import _native
from opweld.pytorch import private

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
_is_wanted = os.environ.get("OPWELD_SHORTCUT", "").lower() not in ("0", "false", "no", "off")
if private.KNOWS_WHO_WATCHES:
    _native.allow_keys(torch.DispatchKeySet(torch.DispatchKey.ADInplaceOrView).raw_repr())


class Gate:
    def __init__(self, name: str, registered: Collection[str]) -> None:
        """`registered` are the keys that the op has kernels for. One that anybody adds later shuts the gate."""
        self.is_open: Callable[[], bool] = bool
        if _is_wanted and _can_borrow and private.KNOWS_WHO_WATCHES:
            ours = private.key_numbers([key for key in _ON_THE_WAY if key in registered])
            others = private.key_numbers([key for key in _ON_THE_WAY if key not in registered])
            self.is_open = _native.gate(name, ours, others)

    def shut(self) -> None:
        if self.is_open is not bool:
            _native.shut(self.is_open)
