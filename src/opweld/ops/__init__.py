"""The operator library. An operator is defined when its name is first used."""

import importlib
from typing import Any

# Public name: the module that defines it.
_MODULES = {
    "ball_query": "neighbours.ball_query",
    "contours": "fields.contours",
    "farthest_point_sample": "sampling.sampling",
    "gather_points": "grouping.grouping",
    "group_points": "grouping.grouping",
    "marching_squares": "fields.marching_squares",
    "metaballs": "fields.metaballs",
    "padded_to_ragged": "ragged.padding",
    "query_and_group": "grouping.neighbourhoods",
    "ragged_max": "ragged.reductions",
    "ragged_mean": "ragged.reductions",
    "ragged_softmax": "ragged.softmax",
    "ragged_sum": "ragged.reductions",
    "ragged_to_padded": "ragged.padding",
    "three_interpolate": "grouping.interpolation",
    "three_nn": "neighbours.three_nn",
    "voxel_query": "neighbours.voxel_query",
}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return __all__
