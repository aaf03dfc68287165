"""Stands in for the sampling and neighbour searches of ``torch_cluster``, with the same arguments and results."""

from opweld.compat.torch_cluster._missing import graclus_cluster, grid_cluster, neighbor_sampler, random_walk
from opweld.compat.torch_cluster.fps import fps
from opweld.compat.torch_cluster.knn import knn, knn_graph
from opweld.compat.torch_cluster.nearest import nearest
from opweld.compat.torch_cluster.radius import radius, radius_graph

__version__ = "1.6.3"  # of the original whose interface this has

__all__ = [
    "fps",
    "graclus_cluster",
    "grid_cluster",
    "knn",
    "knn_graph",
    "nearest",
    "neighbor_sampler",
    "radius",
    "radius_graph",
    "random_walk",
]
