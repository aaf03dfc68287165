"""`ow.tensor_map`: what a module passes for a `CUtensorMap`."""

from __future__ import annotations

import math
import numbers
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from opweld.signature.dtypes import DTYPES, dtype_name

# The driver's numbers. Any other dtype goes as the unsigned integer of its size.
_TYPES = {"uint8": 0, "uint16": 1, "uint32": 2, "int32": 3, "uint64": 4, "int64": 5}
_TYPES |= {"float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
_SWIZZLES = (0, 32, 64, 128)
_PROMOTIONS = (0, 64, 128, 256)
_LAYOUT = struct.Struct("<8x5Q4Q5H5B6B17x")  # include/opweld/tensor_map.h, in 128 bytes


@dataclass(frozen=True, eq=False)
class TensorMap:
    """It holds on to its tensor, and is encoded at each launch."""

    tensor: torch.Tensor
    settings: bytes = field(repr=False)


def tensor_map(
    x: torch.Tensor,
    box: Sequence[int],
    *,
    swizzle: int = 0,
    steps: Sequence[int] | None = None,
    l2_promotion: int = 0,
    fill_nan: bool = False,
) -> TensorMap:
    """Describes `x` for Hopper's bulk tensor copies. A module's kernel takes it as a `CUtensorMap`.

    Args:
        x: Of 1 to 5 dimensions. The last is contiguous; its data and other strides are aligned to 16 bytes.
        box: The tile that one copy moves, in the order of `x.shape`. The kernel's coordinates run the other way.
        swizzle: 0, 32, 64 or 128 bytes.
        steps: Along each dimension, copy every n-th element; 1 by default.
        l2_promotion: 0, 64, 128 or 256 bytes.
        fill_nan: Elements outside `x` read as NaN, not zero.
    """
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        raise TypeError(f"tensor_map takes a dense tensor, got {type(x).__name__}")
    name, size, rank = dtype_name(x.dtype), x.element_size(), x.dim()
    if name not in DTYPES or size > 8:
        raise TypeError(f"tensor_map cannot describe a tensor of {name}")
    _require(1 <= rank <= 5 and all(1 <= n <= 2**32 for n in x.shape), "1 to 5 dimensions of 1 to 2**32", list(x.shape))
    box, steps = _sizes("box", box, rank, 256), _sizes("steps", [1] * rank if steps is None else steps, rank, 8)
    # A dimension of one element may have any stride, and the driver checks it all the same.
    room = -(-math.prod(x.shape) * size // 16) * 16
    strides = [room if n == 1 else step * size for n, step in zip(x.shape[:-1], x.stride(), strict=False)]
    _require(x.shape[-1] == 1 or x.stride(-1) == 1, "a contiguous last dimension", f"the strides {x.stride()}")
    _require(all(s % 16 == 0 and s < 2**40 for s in strides), "strides that are multiples of 16 bytes", strides)
    _require(box[-1] * size % 16 == 0, "a box whose last size is a multiple of 16 bytes", box[-1] * size)
    _require(swizzle in _SWIZZLES, f"a swizzle among {_SWIZZLES}", swizzle)
    _require(
        not swizzle or box[-1] * size <= swizzle, f"a box no wider than its swizzle of {swizzle} bytes", box[-1] * size
    )
    _require(l2_promotion in _PROMOTIONS, f"an l2_promotion among {_PROMOTIONS}", l2_promotion)
    _require(not fill_nan or ("float" in name and name in _TYPES), "floats of 16 bits or more for fill_nan", name)
    sizes = (
        *_innermost_first(x.shape, 5),
        *_innermost_first(strides, 4),
        *_innermost_first(box, 5),
        *_innermost_first(steps, 5),
    )
    kind = _TYPES.get(name, _TYPES[f"uint{8 * size}"])
    choices = _SWIZZLES.index(swizzle), _PROMOTIONS.index(l2_promotion), bool(fill_nan)
    return TensorMap(x, _LAYOUT.pack(*sizes, rank, size, kind, *choices))


def _require(holds: bool, what: str, got: object) -> None:
    if not holds:
        raise ValueError(f"tensor_map needs {what}, got {got}")


def _sizes(keyword: str, sizes: Sequence[int], rank: int, most: int) -> Sequence[int]:
    fits = isinstance(sizes, Sequence) and len(sizes) == rank
    fits = fits and all(isinstance(n, numbers.Integral) and 1 <= n <= most for n in sizes)
    _require(fits, f"{keyword} to be {rank} ints from 1 to {most}", repr(sizes))
    return sizes


def _innermost_first(sizes: Sequence[int], count: int) -> list[int]:
    return [*reversed(sizes), *[0] * (count - len(sizes))]
