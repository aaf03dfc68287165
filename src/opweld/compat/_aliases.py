"""Makes ``import`` find the stand-ins under the originals' names."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import opweld as ow
from opweld.compat import _pyg
from opweld.compat._partial import PartialLoader

_PACKAGE = "opweld.compat."
_POINTNET2_OPS = (
    "pointnet2_ops",
    "pointnet2_ops._ext",
    "pointnet2_ops.pointnet2_utils",
    "pointnet2_ops.pointnet2_modules",
)
_POINTNET2_LAYER = (
    "pointnet2_stack.pointnet2_utils",
    "pointnet2_stack.voxel_query_utils",
    "pointnet2_batch.pointnet2_utils",
)
_PARTIAL = _PACKAGE + "roiaware_pool3d_cuda"  # has only some of the original's functions


def _extension(name: str, *extensions: str) -> str | None:
    last = name.rpartition(".")[2]  # forks keep them in packages of other names
    return last if last in extensions else None


def _pointnet2(name: str, python_layer: bool) -> str | None:
    within = name.partition("pcdet.ops.pointnet2.")[2]
    if python_layer and within in _POINTNET2_LAYER:
        return within
    return name if name in _POINTNET2_OPS else _extension(name, "pointnet2_stack_cuda", "pointnet2_batch_cuda")


def _iou3d_nms(name: str, python_layer: bool) -> str | None:
    if python_layer and name.endswith("pcdet.ops.iou3d_nms.iou3d_nms_utils"):
        return "iou3d_nms_utils"
    return _extension(name, "iou3d_nms_cuda")


# For each drop-in, a function of an imported name and `python_layer` that gives the module of this package to import in
# its place, or None.
_DROP_INS: dict[str, Callable[[str, bool], str | None]] = {
    "pointnet2": _pointnet2,
    "iou3d_nms": _iou3d_nms,
    "roiaware_pool3d": lambda name, _: _extension(name, "roiaware_pool3d_cuda"),
    "torch_cluster": lambda name, _: name if name.partition(".")[0] == "torch_cluster" else None,
    "pyg": lambda *_: None,
}
_OF_OPENPCDET = frozenset({"pointnet2", "iou3d_nms", "roiaware_pool3d"})


def install(*names: str, python_layer: bool = True) -> None:
    """From now on, importing the named packages and extensions gives opweld's, built or not. Calls add up.

    Args:
        names: Any of ``"pointnet2"`` (OpenPCDet's two extensions, and ``pointnet2_ops``), ``"iou3d_nms"``,
            ``"roiaware_pool3d"``, ``"torch_cluster"`` and ``"pyg"``. With none, ``"pointnet2"``.
        python_layer: Also replace these drop-ins' Python layers in OpenPCDet: ``pointnet2_utils``,
            ``voxel_query_utils`` and ``iou3d_nms_utils``, which work only on a GPU and are slower. Pass False for a
            checkout that has changed those files.
    """
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f'install() takes names, as in install("pointnet2", "iou3d_nms"), but got {name!r}')
        if name not in _DROP_INS:
            raise ValueError(f"there is no drop-in named {name!r}; choose among {', '.join(_DROP_INS)}")
    asked = dict.fromkeys(names or ("pointnet2",), python_layer)
    for name, module in list(sys.modules.items()):
        if (ours := _stand_in(name, asked)) and getattr(module, "__name__", ours) != ours:
            raise ow.Error(f"{name} is already imported; call opweld.compat.install() before anything imports it")
    if "pyg" in asked:
        _pyg.install()
    earlier = next((finder.chosen for finder in sys.meta_path if isinstance(finder, _Finder)), {})
    others = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
    sys.meta_path[:] = [_Finder({**earlier, **asked}), *others]


def stand_in(name: str, *, python_layer: bool) -> str | None:
    """The module of opweld that fully replaces the module `name` of OpenPCDet or pointnet2_ops, if there is one."""
    return _stand_in(name, dict.fromkeys(("pointnet2", "iou3d_nms"), python_layer))


def _stand_in(name: str, chosen: Mapping[str, bool]) -> str | None:
    """The module of opweld that takes the place of `name`. `chosen` maps drop-ins to their `python_layer`."""
    if name.startswith(_PACKAGE):
        return None
    found = (_DROP_INS[drop_in](name, python_layer) for drop_in, python_layer in chosen.items())
    return next((_PACKAGE + ours for ours in found if ours), None)


class _Finder(MetaPathFinder):
    def __init__(self, chosen: Mapping[str, bool]) -> None:
        self.chosen = chosen

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        ours = _stand_in(name, self.chosen)
        if ours == _PARTIAL:
            originals = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
            return ModuleSpec(name, PartialLoader(ours, next(filter(None, originals), None)))
        if ours:
            return ModuleSpec(name, _Alias(ours))
        if name == "pcdet.version" and _OF_OPENPCDET & set(self.chosen) and PathFinder.find_spec(name, path) is None:
            return ModuleSpec(name, _UnbuiltVersion())
        return None


class _Alias(Loader):
    def __init__(self, ours: str) -> None:
        self._ours = ours

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever is in sys.modules afterwards, so both names share one module.
        sys.modules[module.__name__] = importlib.import_module(self._ours)
        # Alias a package's submodules now. Importing `torch_cluster.knn` later would replace the function `knn`.
        for name, submodule in list(sys.modules.items()):
            if name.startswith(self._ours + "."):
                sys.modules[module.__name__ + name.removeprefix(self._ours)] = submodule


class _UnbuiltVersion(Loader):
    """OpenPCDet imports a version.py that only its build writes."""

    def exec_module(self, module: ModuleType) -> None:
        module.__dict__["__version__"] = "0.0.0"
