"""The gradient of the squared distances that knn and chamfer return."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

import opweld as ow
from opweld.ops._clouds import POINTS, Batch, Clouds

_kernels = ow.Module(Path("distances.cu"), cpu=Path("distances.cpp"))

_BLOCK = 256


def distance_gradients(grad: Batch, points: Batch, queries: Batch, idx: Batch) -> tuple[Tensor, Tensor]:
    """The gradients of the points' and the queries' values, from that of the distances to the points ``idx``."""
    point_clouds, query_clouds = Clouds.of(points), Clouds.of(queries)
    p, q = point_clouds.values.flatten(0, -2), query_clouds.values.flatten(0, -2)
    shape = (q.shape[0], _values(idx).shape[-1] if _values(idx).dim() == query_clouds.values.dim() else 1)
    # The kernel has no derivative of its own, and on a GPU it adds in no fixed order.
    by_torch = torch.is_grad_enabled() or (p.is_cuda and torch.are_deterministic_algorithms_enabled())
    arguments = (_values(grad).reshape(shape), p, q, _values(idx).reshape(shape), point_clouds.clouds)
    grad_p, grad_q = (_by_torch if by_torch else _by_kernel)(*arguments, point_clouds.bounds, query_clouds.bounds)
    return grad_p.reshape(point_clouds.values.shape), grad_q.reshape(query_clouds.values.shape)


def _values(batch: Tensor | ow.Ragged) -> Tensor:
    return batch if isinstance(batch, Tensor) else batch.values


@ow.op(
    "opweld::distance_gradients(float32[Q, k] grad, U[N, D] points, U[Q, D] queries, int32[Q, k] idx, int clouds,"
    " int64[B]? point_bounds, int64[B]? query_bounds) -> (U[N, D] to_points, U[Q, D] to_queries)",
    types=POINTS,
    replay=True,
    pure=True,
    capturable=True,
)
def _by_kernel(
    grad: Tensor,
    points: Tensor,
    queries: Tensor,
    idx: Tensor,
    clouds: int,
    point_bounds: Tensor | None,
    query_bounds: Tensor | None,
) -> tuple[Tensor, Tensor]:
    (N, D), (Q, k) = points.shape, idx.shape
    if clouds <= 0 or Q == 0:
        return torch.zeros_like(points), torch.zeros_like(queries)
    results = torch.zeros_like(points), torch.empty_like(queries)
    size, query_size = (N // clouds, Q // clouds) if point_bounds is None else (N, Q)
    arguments = (points, point_bounds, size, queries, query_bounds, query_size, clouds, k, D, idx, grad, *results)
    if ow.uses_cuda_source(points):
        _kernels["spread_gradients", points.dtype][-(-Q * D // _BLOCK), _BLOCK](*arguments, Q)
    else:
        _kernels["spread_gradients_cpu", points.dtype](*arguments)
    return results


def _by_torch(
    grad: Tensor,
    points: Tensor,
    queries: Tensor,
    idx: Tensor,
    clouds: int,
    point_bounds: Tensor | None,
    query_bounds: Tensor | None,
) -> tuple[Tensor, Tensor]:
    if points.shape[0] == 0 or queries.shape[0] == 0:
        return 0 * points, torch.zeros_like(queries)
    rows = torch.arange(queries.shape[0], device=queries.device)
    if point_bounds is None or query_bounds is None:
        first = rows // (queries.shape[0] // clouds) * (points.shape[0] // clouds)
    else:
        first = point_bounds[torch.searchsorted(query_bounds[1:], rows, right=True)]
    found = idx >= 0
    chosen = torch.where(found, first[:, None] + idx, 0)
    steps = torch.where(found[..., None], queries[:, None] - points[chosen], 0)
    pulls = 2 * torch.where(found, grad, 0)[..., None] * steps
    return torch.zeros_like(points).index_add(0, chosen.flatten(), -pulls.flatten(0, 1)), pulls.sum(1)
