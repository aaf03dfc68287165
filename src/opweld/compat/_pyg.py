"""Provides the four operators of pyg-lib by which PyTorch Geometric 2.8 samples and searches point clouds."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

import torch
from torch import Tensor

from opweld.compat._graphs import sampling, searches
from opweld.compat._graphs.arguments import as_indices, as_points, search_arguments

_FLAGS_MODULE = "torch_geometric.typing"


# torch leaves out the arguments that have their defaults, so these repeat the schemas'.
def _fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    if not 0 < ratio <= 1:
        raise ValueError(f"fps: ratio must be above 0 and at most 1, got {ratio}")
    points, offsets = as_points(src, "fps", "src"), as_indices(ptr, src, "fps", "ptr")
    return sampling.fps(points, offsets, True, None, ratio, None, False, random_start)


def _knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return searches.knn(*search_arguments("knn", x, y, ptr_x, ptr_y, "ptr"), True, None, k, cosine, True, False)


def _radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    given = search_arguments("radius", x, y, ptr_x, ptr_y, "ptr")
    return searches.radius(*given, True, None, r, max_num_neighbors, not ignore_same_index, False)


def _nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None) -> Tensor:
    return searches.nearest(*search_arguments("nearest", x, y, ptr_x, ptr_y, "ptr"), True)


_INPUTS = "Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None"
_OPERATORS = {
    "fps": (_fps, "Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True"),
    "knn": (_knn, f"{_INPUTS}, int k=1, bool cosine=False, int num_workers=1"),
    "radius": (
        _radius,
        f"{_INPUTS}, float r=1.0, int max_num_neighbors=32, int num_workers=1, bool ignore_same_index=False",
    ),
    "nearest": (_nearest, _INPUTS),
}


def install() -> None:
    """Registers the operators, and tells PyTorch Geometric of them now or when it is imported."""
    _register()
    if _FLAGS_MODULE in sys.modules:
        _set_flags(sys.modules[_FLAGS_MODULE])
    elif not any(isinstance(finder, _FlagFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _FlagFinder())


@functools.cache  # the cache also keeps the library alive, and so its operators
def _register() -> torch.library.Library:
    # An installed pyg-lib must define its operators first: defining one twice would end the process.
    with contextlib.suppress(Exception):  # PyTorch Geometric, too, goes on without one that fails to load
        importlib.import_module("pyg_lib")
    library = torch.library.Library("pyg", "FRAGMENT")
    for name, (function, arguments) in _OPERATORS.items():
        if hasattr(torch.ops.pyg, name):
            for key in ("CPU", "CUDA"):
                library.impl(name, function, key, allow_override=True)
        else:
            library.define(f"{name}({arguments}) -> Tensor")
            library.impl(name, function, "CompositeImplicitAutograd")
    return library


def _set_flags(module: ModuleType) -> None:
    for name in _OPERATORS:
        setattr(module, f"WITH_{name.upper()}", True)


class _FlagFinder(MetaPathFinder):
    """Sets PyTorch Geometric's ``WITH_*`` flags as soon as their module has been imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _FLAGS_MODULE:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_set_flags(module: ModuleType) -> None:
                run(module)
                if module.__name__ == _FLAGS_MODULE:  # a loader may serve other modules too
                    _set_flags(module)

            spec.loader.exec_module = run_and_set_flags  # type: ignore[method-assign]
        return spec
