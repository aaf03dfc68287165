"""The operator library. Importing it defines every operator, so that a saved program that uses them can be loaded."""

from opweld.ops.boxes.inside import points_in_boxes
from opweld.ops.boxes.overlaps import box_iou_3d, box_iou_bev
from opweld.ops.boxes.suppression import nms_rotated
from opweld.ops.fields.contours import contours
from opweld.ops.fields.marching_cubes import marching_cubes
from opweld.ops.fields.marching_squares import marching_squares
from opweld.ops.fields.metaballs import metaballs
from opweld.ops.grouping.grouping import gather_points, group_points
from opweld.ops.grouping.interpolation import three_interpolate
from opweld.ops.grouping.neighbourhoods import query_and_group
from opweld.ops.neighbours.ball_query import ball_query
from opweld.ops.neighbours.chamfer import chamfer
from opweld.ops.neighbours.knn import knn
from opweld.ops.neighbours.three_nn import three_nn
from opweld.ops.neighbours.voxel_query import voxel_query
from opweld.ops.ragged.padding import padded_to_ragged, ragged_to_padded
from opweld.ops.ragged.reductions import ragged_max, ragged_mean, ragged_sum
from opweld.ops.ragged.softmax import ragged_softmax
from opweld.ops.sampling.sampling import farthest_point_sample

__all__ = [
    "ball_query",
    "box_iou_3d",
    "box_iou_bev",
    "chamfer",
    "contours",
    "farthest_point_sample",
    "gather_points",
    "group_points",
    "knn",
    "marching_cubes",
    "marching_squares",
    "metaballs",
    "nms_rotated",
    "padded_to_ragged",
    "points_in_boxes",
    "query_and_group",
    "ragged_max",
    "ragged_mean",
    "ragged_softmax",
    "ragged_sum",
    "ragged_to_padded",
    "three_interpolate",
    "three_nn",
    "voxel_query",
]


def __dir__() -> list[str]:
    return __all__
