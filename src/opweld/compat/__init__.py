"""Stand-ins for the extensions of OpenPCDet, pointnet2_ops and PyTorch Geometric, with their names and results.

Importing it defines all their ops, so that a saved program that uses them can be loaded.
"""

from opweld.compat import (
    iou3d_nms_cuda,
    iou3d_nms_utils,
    pointnet2_batch,
    pointnet2_batch_cuda,
    pointnet2_ops,
    pointnet2_stack,
    pointnet2_stack_cuda,
    roiaware_pool3d_cuda,
    torch_cluster,
)
from opweld.compat._aliases import install

__all__ = [
    "install",
    "iou3d_nms_cuda",
    "iou3d_nms_utils",
    "pointnet2_batch",
    "pointnet2_batch_cuda",
    "pointnet2_ops",
    "pointnet2_stack",
    "pointnet2_stack_cuda",
    "roiaware_pool3d_cuda",
    "torch_cluster",
]


def __dir__() -> list[str]:
    return __all__
