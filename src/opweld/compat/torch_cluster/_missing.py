"""The original's other functions. PyTorch Geometric imports them whether or not it calls them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn


def _missing(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(
            f"opweld's torch_cluster has no {name}, only fps, knn, knn_graph, nearest, radius and radius_graph. "
            f"For {name}, use the original torch_cluster or pyg-lib"
        )

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


graclus_cluster = _missing("graclus_cluster")
grid_cluster = _missing("grid_cluster")
neighbor_sampler = _missing("neighbor_sampler")
random_walk = _missing("random_walk")
