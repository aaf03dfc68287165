"""What the searches require of their arguments, beyond their signatures."""

import ctypes
import functools

from opweld.ops._clouds import Clouds

_MOST_ROWS = 2**30  # leaves the kernels' 32-bit indices room to step past the end


@functools.lru_cache(64)
def squared_radius(op: str, radius: float) -> float:
    """The radius rounded to float32, then squared in float32."""
    if not radius >= 0:
        raise ValueError(f"{op}: radius must be zero or more, got {radius}")
    rounded = ctypes.c_float(radius).value
    return ctypes.c_float(rounded * rounded).value


def check_batches(op: str, points: Clouds, queries: Clouds) -> None:
    if points.clouds != queries.clouds:
        raise ValueError(f"{op}: there are {points.clouds} clouds of points but {queries.clouds} of queries")
    if points.size > _MOST_ROWS or queries.size > _MOST_ROWS:
        size = max(points.size, queries.size)
        raise ValueError(f"{op}: a cloud, or a whole ragged batch, may have {_MOST_ROWS} points; got {size}")
