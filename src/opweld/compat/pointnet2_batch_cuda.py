"""OpenPCDet's ``pointnet2_batch_cuda``: clouds of equal size, channels first, on any device."""

from __future__ import annotations

from torch import Tensor

from opweld.compat import _onnx
from opweld.compat._calling import batch_function
from opweld.compat._prebuild import prebuilding
from opweld.ops._clouds import Clouds
from opweld.ops.grouping import planes
from opweld.ops.neighbours.ball_query import ball_query_into
from opweld.ops.neighbours.three_nn import three_nn_into
from opweld.ops.sampling.sampling import OPENPCDET_BATCH, sample_into

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "gather_points_grad_wrapper",
    "gather_points_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


@batch_function(
    "int b, int n, int m, float32[b, n, 3] points, float32[b, n]! temp, int32[b, m]! idx",
    returns=1,
    onnx=_onnx.batch_sampling,
)
def farthest_point_sampling_wrapper(points: Tensor, temp: Tensor, idx: Tensor) -> None:
    """Samples each cloud, starting from the squared distances in ``temp``, and updates them."""
    with prebuilding(points, with_temp=True):
        sample_into(Clouds.of(points), idx, OPENPCDET_BATCH, nearest=temp)


furthest_point_sampling_wrapper = farthest_point_sampling_wrapper


@batch_function(
    "int b, int n, int m, float radius, int nsample, float32[b, m, 3] new_xyz, float32[b, n, 3] xyz,"
    " int32[b, m, nsample]! idx",
    returns=1,
    onnx=_onnx.batch_balls,
)
def ball_query_wrapper(radius: float, nsample: int, new_xyz: Tensor, xyz: Tensor, idx: Tensor) -> None:
    """Finds each centre's first points, padded with the very first. An empty ball's row is left as it is."""
    ball_query_into(idx, Clouds.of(xyz), Clouds.of(new_xyz), radius, nsample, marks=0)


@batch_function(
    "int b, int n, int m, float32[b, n, 3] unknown, float32[b, m, 3] known, float32[b, n, 3]! dist2,"
    " int32[b, n, 3]! idx",
    onnx=_onnx.batch_nearest,
)
def three_nn_wrapper(unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor) -> None:
    """Finds the three nearest known points. A missing one is infinitely far, at index 0."""
    three_nn_into(dist2, idx, Clouds.of(known), Clouds.of(unknown), missing=0, global_indices=False)


@batch_function(
    "int b, int c, int n, int npoints, float32[b, c, n] points, int32[b, npoints] idx, float32[b, c, npoints]! out",
    returns=1,
    onnx=_onnx.batch_gather,
)
def gather_points_wrapper(points: Tensor, idx: Tensor, out: Tensor) -> None:
    """Copies the indexed points' features."""
    planes.gather_into("gather_points_wrapper", out, points, idx)


@batch_function(
    "int b, int c, int n, int npoints, float32[b, c, npoints] grad_out, int32[b, npoints] idx,"
    " float32[b, c, n]! grad_points",
    returns=1,
)
def gather_points_grad_wrapper(grad_out: Tensor, idx: Tensor, grad_points: Tensor) -> None:
    """Adds the gradient to ``grad_points``."""
    planes.scatter_into("gather_points_grad_wrapper", grad_points, grad_out, idx)


@batch_function(
    "int b, int c, int n, int npoints, int nsample, float32[b, c, n] points, int32[b, npoints, nsample] idx,"
    " float32[b, c, npoints, nsample]! out",
    returns=1,
    onnx=_onnx.batch_gather,
)
def group_points_wrapper(points: Tensor, idx: Tensor, out: Tensor) -> None:
    """Copies the indexed points' features."""
    planes.gather_into("group_points_wrapper", out, points, idx)


@batch_function(
    "int b, int c, int n, int npoints, int nsample, float32[b, c, npoints, nsample] grad_out,"
    " int32[b, npoints, nsample] idx, float32[b, c, n]! grad_points",
    returns=1,
)
def group_points_grad_wrapper(grad_out: Tensor, idx: Tensor, grad_points: Tensor) -> None:
    """Adds the gradient to ``grad_points``."""
    planes.scatter_into("group_points_grad_wrapper", grad_points, grad_out, idx)


@batch_function(
    "int b, int c, int m, int n, float32[b, c, m] points, int32[b, n, 3] idx, float32[b, n, 3] weight,"
    " float32[b, c, n]! out",
    onnx=_onnx.batch_interpolation,
)
def three_interpolate_wrapper(points: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    """Sums three weighted points for each of ``n`` queries."""
    planes.gather_into("three_interpolate_wrapper", out, points, idx, weight)


@batch_function(
    "int b, int c, int n, int m, float32[b, c, n] grad_out, int32[b, n, 3] idx, float32[b, n, 3] weight,"
    " float32[b, c, m]! grad_points"
)
def three_interpolate_grad_wrapper(grad_out: Tensor, idx: Tensor, weight: Tensor, grad_points: Tensor) -> None:
    """Adds the gradient to ``grad_points``. Its sizes ``n`` and ``m`` come in the opposite order to the forward's."""
    planes.scatter_into("three_interpolate_grad_wrapper", grad_points, grad_out, idx, weight)
