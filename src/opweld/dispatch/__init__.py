"""Signatures and kernels made into torch ops."""

from opweld import _native
from opweld.dispatch import torch_private

_native.load_torch(torch_private.EXTENSION_FILE)
_native.prepare_tensors(*torch_private.TENSOR_ACCESS)
