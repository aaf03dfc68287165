"""``torch_cluster.knn`` and ``knn_graph``."""

import torch
from torch import Tensor

from opweld.compat._graphs.arguments import as_indices, as_points, search_arguments, sources_first


# PyTorch Geometric looks for the word batch_size in this docstring.
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges ``[2, E]`` from each row of ``y`` to the ``k`` nearest rows of ``x`` in its cloud, nearest first.

    ``batch_x`` and ``batch_y`` are each row's cloud, sorted, and ``batch_size`` is the number of clouds. With
    ``cosine``, the nearest are those at the smallest angle. ``num_workers`` is ignored: torch's threads are used.
    """
    given = search_arguments("knn", x, y, batch_x, batch_y, "batch")
    return torch.ops.opweld_graphs.knn(*given, False, batch_size, k, cosine, True, False)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """``knn`` of ``x`` on itself. By default the neighbours are in row 0, and a point is not its own."""
    x, batch = as_points(x, "knn_graph", "x"), as_indices(batch, x, "knn_graph", "batch")
    return torch.ops.opweld_graphs.knn(x, x, batch, batch, False, batch_size, k, cosine, loop, sources_first(flow))
