"""``torch_cluster.radius`` and ``radius_graph``."""

import torch
from torch import Tensor

from opweld.compat._graphs.arguments import as_indices, as_points, search_arguments, sources_first


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """Edges ``[2, E]`` from each row of ``y`` to the first ``max_num_neighbors`` rows of ``x`` nearer than ``r``.

    The batch arguments are those of ``knn``. With ``ignore_same_index``, there is no edge from row i of ``y`` to row i
    of ``x``.
    """
    given = search_arguments("radius", x, y, batch_x, batch_y, "batch")
    return torch.ops.opweld_graphs.radius(*given, False, batch_size, r, max_num_neighbors, not ignore_same_index, False)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """``radius`` of ``x`` on itself. By default the neighbours are in row 0, and a point is not its own."""
    x, batch = as_points(x, "radius_graph", "x"), as_indices(batch, x, "radius_graph", "batch")
    return torch.ops.opweld_graphs.radius(
        x, x, batch, batch, False, batch_size, r, max_num_neighbors, loop, sources_first(flow)
    )
