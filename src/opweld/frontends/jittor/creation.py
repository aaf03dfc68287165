"""`jt.array`, `jt.zeros` and the other functions that programs need to create and fetch tensors."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opweld.frontends.jittor import var
from opweld.frontends.jittor.settings import default_device
from opweld.frontends.jittor.var import Var

_NARROWED = {torch.float64: torch.float32, torch.int64: torch.int32}


def array(data: Any, dtype: Any = None) -> Var:
    """A copy of `data`. Floats are tracked for `grad`.

    Without a dtype, a tensor keeps its own, and any other 64-bit numbers become 32-bit ones.
    """
    wanted = None if dtype is None else var.dtype_of("jt.array", dtype)
    if not isinstance(data, torch.Tensor):
        exact = torch.float64 if wanted and wanted.is_floating_point else None
        data = torch.tensor(data.copy() if hasattr(data, "strides") else data, dtype=exact)  # for negative strides
        wanted = wanted or _NARROWED.get(data.dtype)
    device = default_device() if data.is_cpu else data.device
    return _tracked(torch.atleast_1d(data).to(device, wanted, copy=True))


def random(shape: Any, dtype: Any = "float32") -> Var:
    """Uniform in [0, 1), and tracked for `grad`."""
    return _tracked(_made("jt.random", torch.rand, (shape,), dtype))


def empty(*shape: Any, dtype: Any = "float32") -> Var:
    return _made("jt.empty", torch.empty, shape, dtype)


def zeros(*shape: Any, dtype: Any = "float32") -> Var:
    return _made("jt.zeros", torch.zeros, shape, dtype)


def ones(*shape: Any, dtype: Any = "float32") -> Var:
    return _made("jt.ones", torch.ones, shape, dtype)


def fetch_sync(tensors: Sequence[torch.Tensor]) -> list[Any]:
    """A NumPy array of each."""
    return [tensor.as_subclass(Var).fetch_sync() for tensor in var.tensors_of("jt.fetch_sync: the argument", tensors)]


def _made(label: str, make: Callable[..., torch.Tensor], sizes: Sequence[Any], dtype: Any) -> Var:
    """`sizes` are one shape or several ints, and may end with the dtype."""
    if len(sizes) > 1 and not isinstance(sizes[-1], numbers.Integral):
        *sizes, dtype = sizes
    shape = var.shape_of(label, sizes[0] if len(sizes) == 1 else sizes) or (1,)
    return var.adopted(make(shape, dtype=var.dtype_of(label, dtype), device=default_device()))


def _tracked(tensor: torch.Tensor) -> Var:
    return var.adopted(tensor.requires_grad_(tensor.is_floating_point()))
