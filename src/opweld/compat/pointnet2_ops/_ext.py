"""The nine functions of the extension. They return their results, and autograd does not see them."""

from __future__ import annotations

import torch
from torch import Tensor

from opweld.compat import _dense
from opweld.ops.grouping import grouping, interpolation


def _detached(tensor: Tensor) -> Tensor:
    """The usual caller is an ``autograd.Function``, where gradients are off and nothing needs detaching."""
    return tensor.detach() if torch.is_grad_enabled() and isinstance(tensor, Tensor) else tensor


def furthest_point_sampling(points: Tensor, nsamples: int) -> Tensor:
    return _dense.sample_as_pointnet2_ops(_detached(points), nsamples)


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return _dense.ball_query(_detached(new_xyz), _detached(xyz), radius, nsample)


def three_nn(unknown: Tensor, known: Tensor) -> list[Tensor]:
    """Squared distances, and indices."""
    return list(_dense.three_nn(_detached(unknown), _detached(known)))


def gather_points(points: Tensor, idx: Tensor) -> Tensor:
    return grouping.gather_points(_detached(points), idx)


def gather_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    return grouping.ungather_planes(_detached(grad_out), idx, n)


def group_points(points: Tensor, idx: Tensor) -> Tensor:
    return grouping.group_points(_detached(points), idx)


def group_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    return grouping.ungroup_planes(_detached(grad_out), idx, n, 0)


def three_interpolate(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return interpolation.three_interpolate(_detached(points), idx, _detached(weight))


def three_interpolate_grad(grad_out: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return interpolation.spread_planes(
        _detached(grad_out), idx, interpolation.weights_for(grad_out, _detached(weight)), m
    )
