"""Makes ``import`` find the stand-ins under the originals' names."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import opweld as ow

_PACKAGE = "opweld.compat."
_EXTENSIONS = ("pointnet2_stack_cuda", "pointnet2_batch_cuda")
_POINTNET2_OPS = (
    "pointnet2_ops",
    "pointnet2_ops._ext",
    "pointnet2_ops.pointnet2_utils",
    "pointnet2_ops.pointnet2_modules",
)
_PYTHON_LAYER = (
    "pointnet2_stack.pointnet2_utils",
    "pointnet2_stack.voxel_query_utils",
    "pointnet2_batch.pointnet2_utils",
)


def install(*, python_layer: bool = True) -> None:
    """From now on, importing OpenPCDet's pointnet2 extensions or ``pointnet2_ops`` gives opweld's, built or not.

    Args:
        python_layer: Also replace OpenPCDet's ``pointnet2_utils`` and ``voxel_query_utils``, which work only on
            a GPU and are slower. Pass False for a checkout that has changed those files.
    """
    finder = _Finder(python_layer)
    for name, module in list(sys.modules.items()):
        if (ours := stand_in(name, python_layer=python_layer)) and getattr(module, "__name__", ours) != ours:
            raise ow.Error(f"{name} is already imported; call opweld.compat.install() before anything imports it")
    sys.meta_path[:] = [finder, *(other for other in sys.meta_path if not isinstance(other, _Finder))]


def stand_in(name: str, *, python_layer: bool) -> str | None:
    """The module of opweld that takes the place of `name`."""
    if (last := name.rpartition(".")[2]) in _EXTENSIONS:  # forks keep them in packages of other names
        return None if name.startswith(_PACKAGE) else _PACKAGE + last
    if name in _POINTNET2_OPS:
        return _PACKAGE + name
    _, found, within = name.partition("pcdet.ops.pointnet2.")
    return _PACKAGE + within if found and python_layer and within in _PYTHON_LAYER else None


class _Finder(MetaPathFinder):
    def __init__(self, python_layer: bool) -> None:
        self._python_layer = python_layer

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if ours := stand_in(name, python_layer=self._python_layer):
            return ModuleSpec(name, _Alias(ours))
        if name == "pcdet.version" and PathFinder.find_spec(name, path) is None:
            return ModuleSpec(name, _UnbuiltVersion())
        return None


class _Alias(Loader):
    def __init__(self, ours: str) -> None:
        self._ours = ours

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever is in sys.modules afterwards, so both names share one module.
        sys.modules[module.__name__] = importlib.import_module(self._ours)


class _UnbuiltVersion(Loader):
    """OpenPCDet imports a version.py that only its build writes."""

    def exec_module(self, module: ModuleType) -> None:
        module.__dict__["__version__"] = "0.0.0"
