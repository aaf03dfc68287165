"""Expands a call with symbolic sizes, from an exported program, into a call for each size that it allows."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

MAX_CALLS = 256
"""For one node of the program. Each takes time to record, and space in the library."""
_MAX_ELEMENTS = 2**28  # of one tensor: recording a call allocates its results and scratch space
_KINDS: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def is_symbolic(value: Any) -> bool:
    return bool(_symbolic_in(value))


def expand(arguments: Sequence[Any], ranges: Mapping[Any, Any]) -> list[Any] | None:
    """`ranges` is the program's `range_constraints`. None if the calls would be too many or too large.

    The calls' tensors are on the meta device.
    """
    from sympy import Integer, sympify  # slow to import

    symbols = sorted({symbol for size in _symbolic_in(arguments) for symbol in sympify(size).free_symbols}, key=str)
    bounds = [ranges.get(symbol) for symbol in symbols]
    if not all(each is not None and isinstance(each.lower + each.upper, Integer) for each in bounds):
        return None
    # torch may report a lower bound of 2 for a size that can also be 1.
    sizes = [range(1 if each.lower <= 2 else int(each.lower), int(each.upper) + 1) for each in bounds if each]
    if math.prod(map(len, sizes)) > MAX_CALLS:
        return None

    def concrete(value: Any, chosen: dict[Any, Any]) -> Any:
        if isinstance(value, torch.Tensor):
            shape = [max(concrete(size, chosen), 0) for size in value.shape]
            if math.prod(shape) > _MAX_ELEMENTS:
                raise OverflowError
            return torch.empty(shape, dtype=value.dtype, device="meta")
        kind = _KINDS.get(type(value))
        return kind(sympify(value).xreplace(chosen)) if kind else value

    choices = [dict(zip(symbols, map(Integer, values), strict=True)) for values in itertools.product(*sizes)]
    try:
        return [map_aggregate(tuple(arguments), functools.partial(concrete, chosen=chosen)) for chosen in choices]
    except ArithmeticError:
        return None


def _symbolic_in(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return _symbolic_in(tuple(value.shape))
    if isinstance(value, list | tuple):
        return [found for item in value for found in _symbolic_in(item)]
    return [value] if type(value) in _KINDS else []
