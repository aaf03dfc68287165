"""The nine functions of the extension. They return their results, and autograd does not see them."""

from __future__ import annotations

import torch
from torch import Tensor

from opweld.compat import _dense
from opweld.ops.grouping import grouping, interpolation


def _unseen(tensor: Tensor) -> Tensor:
    """In an ``autograd.Function``, the usual caller, gradients are off already."""
    return tensor.detach() if torch.is_grad_enabled() and isinstance(tensor, Tensor) else tensor


def furthest_point_sampling(points: Tensor, nsamples: int) -> Tensor:
    return _dense.sample_as_pointnet2_ops(_unseen(points), nsamples)


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return _dense.ball_query(_unseen(new_xyz), _unseen(xyz), radius, nsample)


def three_nn(unknown: Tensor, known: Tensor) -> list[Tensor]:
    """Squared distances, and indices."""
    return list(_dense.three_nn(_unseen(unknown), _unseen(known)))


def gather_points(points: Tensor, idx: Tensor) -> Tensor:
    return grouping.gather_points(_unseen(points), idx)


def gather_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    return grouping.ungather_planes(_unseen(grad_out), idx, n)


def group_points(points: Tensor, idx: Tensor) -> Tensor:
    return grouping.group_points(_unseen(points), idx)


def group_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    return grouping.ungroup_planes(_unseen(grad_out), idx, n, 0)


def three_interpolate(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return interpolation.three_interpolate(_unseen(points), idx, _unseen(weight))


def three_interpolate_grad(grad_out: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return interpolation.spread_planes(_unseen(grad_out), idx, interpolation.weights_for(grad_out, _unseen(weight)), m)
