"""Stand-ins for the PointNet++ extensions of OpenPCDet and pointnet2_ops, with their names and their results.

Importing it defines all their ops, so that a saved program finds those that it holds.
"""

from opweld.compat import pointnet2_batch, pointnet2_batch_cuda, pointnet2_ops, pointnet2_stack, pointnet2_stack_cuda
from opweld.compat._aliases import install

__all__ = [
    "install",
    "pointnet2_batch",
    "pointnet2_batch_cuda",
    "pointnet2_ops",
    "pointnet2_stack",
    "pointnet2_stack_cuda",
]
