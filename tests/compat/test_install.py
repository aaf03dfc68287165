import importlib
import sys

import pytest

import opweld as ow
from opweld import compat

STACK = "pcdet.ops.pointnet2.pointnet2_stack"
ROIAWARE = "pcdet.ops.roiaware_pool3d.roiaware_pool3d"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    """A package laid out like an OpenPCDet that was never built; afterwards, imports as they were."""
    files = {
        "pcdet/__init__.py": "from .version import __version__",
        "pcdet/ops/pointnet2/pointnet2_stack/__init__.py": "",
        "pcdet/ops/pointnet2/pointnet2_stack/pointnet2_utils.py": "from . import pointnet2_stack_cuda as extension",
        "pcdet/ops/pointnet2/pointnet2_stack/layers.py": "from . import pointnet2_utils, voxel_query_utils",
        "pcdet/ops/iou3d_nms/iou3d_nms_utils.py": "from . import iou3d_nms_cuda",
        "pcdet/ops/roiaware_pool3d/roiaware_pool3d_utils.py": "from . import roiaware_pool3d_cuda",
        "pcdet/ops/pointnet2/pointnet2_batch/__init__.py": "from . import pointnet2_batch_cuda, pointnet2_utils",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    others = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("opweld.compat")]
    monkeypatch.setattr(sys, "meta_path", others)
    theirs = ("pcdet", "pointnet2_", "torch_cluster")
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(theirs)}
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith(theirs)]:
        del sys.modules[name]
    sys.modules.update(hidden)


def test_an_unbuilt_checkout_imports_ours():
    with pytest.raises(ImportError):
        importlib.import_module(f"{STACK}.layers")
    compat.install()
    layers = importlib.import_module(f"{STACK}.layers")
    assert layers.pointnet2_utils is compat.pointnet2_stack.pointnet2_utils
    assert layers.voxel_query_utils is compat.pointnet2_stack.voxel_query_utils
    batch = importlib.import_module("pcdet.ops.pointnet2.pointnet2_batch")
    assert batch.pointnet2_batch_cuda is compat.pointnet2_batch_cuda
    assert batch.pointnet2_utils is compat.pointnet2_batch.pointnet2_utils
    assert compat.pointnet2_batch_cuda.__spec__.name == "opweld.compat.pointnet2_batch_cuda"


def test_a_checkout_can_keep_its_python_layer_and_its_version(checkout):
    (checkout / "pcdet/version.py").write_text("__version__ = '7'")
    compat.install()
    compat.install(python_layer=False)
    assert importlib.import_module(f"{STACK}.pointnet2_utils").extension is compat.pointnet2_stack_cuda
    assert sys.modules["pcdet"].__version__ == "7"


@pytest.mark.parametrize(
    "name",
    [
        "pointnet2_stack_cuda",
        "pointnet2_batch_cuda",
        "pointnet2_ops",
        "pointnet2_ops._ext",
        "pointnet2_ops.pointnet2_utils",
        "pointnet2_ops.pointnet2_modules",
    ],
)
def test_the_originals_names(name):
    compat.install()
    assert importlib.import_module(name) is importlib.import_module(f"opweld.compat.{name}")
    compat.install()


def test_installing_too_late_is_an_error(checkout):
    (checkout / "pointnet2_stack_cuda.py").write_text("")
    importlib.import_module("pointnet2_stack_cuda")
    with pytest.raises(ow.Error, match="pointnet2_stack_cuda is already imported"):
        compat.install()


@pytest.mark.parametrize(
    ("names", "error", "words"),
    [
        (("pointnet2", "iou3d"), ValueError, "no drop-in named 'iou3d'; choose among pointnet2, iou3d_nms"),
        ((["pointnet2"],), TypeError, "takes names"),
        ((False,), TypeError, "takes names"),
    ],
)
def test_a_wrong_name_installs_nothing(names, error, words):
    before = list(sys.meta_path)
    with pytest.raises(error, match=words):
        compat.install(*names)
    assert sys.meta_path == before


def test_only_the_chosen_drop_ins_are_found_and_calls_add_up():
    modules = ("pointnet2_batch_cuda", "iou3d_nms_cuda", "roiaware_pool3d_cuda", "torch_cluster")

    def found():
        return [sys.meta_path[0].find_spec(name, None) is not None for name in modules]

    compat.install("iou3d_nms")
    assert found() == [False, True, False, False]
    compat.install()
    assert found() == [True, True, False, False]
    compat.install("torch_cluster", "roiaware_pool3d")
    assert found() == [True] * 4


def test_a_bare_call_leaves_the_other_extensions_alone():
    compat.install()
    for name in ("pcdet.ops.iou3d_nms.iou3d_nms_utils", f"{ROIAWARE}_utils"):
        with pytest.raises(ImportError):
            importlib.import_module(name)


@pytest.mark.parametrize("python_layer", [True, False])
def test_the_python_layer_is_chosen_for_each_drop_in(python_layer):
    compat.install("iou3d_nms", python_layer=python_layer)
    compat.install("pointnet2", python_layer=not python_layer)
    layer = importlib.import_module("pcdet.ops.iou3d_nms.iou3d_nms_utils")
    assert (layer is compat.iou3d_nms_utils) == python_layer and layer.iou3d_nms_cuda is compat.iou3d_nms_cuda
    other = importlib.import_module(f"{STACK}.pointnet2_utils")
    assert (other is compat.pointnet2_stack.pointnet2_utils) != python_layer


def test_a_built_roiaware_pool3d_keeps_its_pooling(checkout):
    (checkout / "pcdet/ops/roiaware_pool3d/roiaware_pool3d_cuda.py").write_text("forward = points_in_boxes_gpu = 7")
    compat.install("roiaware_pool3d")
    extension = importlib.import_module(f"{ROIAWARE}_utils").roiaware_pool3d_cuda
    assert extension.forward == 7 and not hasattr(extension, "sideways")
    assert extension.points_in_boxes_gpu is compat.roiaware_pool3d_cuda.points_in_boxes_gpu
    assert sys.modules[f"{ROIAWARE}_cuda"] is extension
    compat.install("roiaware_pool3d")


@pytest.mark.parametrize(("text", "words"), [(None, "not built"), ("raise ImportError('old torch')", "old torch")])
def test_without_a_sound_build_only_the_pooling_is_missing(checkout, text, words):
    if text:
        (checkout / "pcdet/ops/roiaware_pool3d/roiaware_pool3d_cuda.py").write_text(text)
    compat.install("roiaware_pool3d")
    extension = importlib.import_module(f"{ROIAWARE}_cuda")
    assert extension.points_in_boxes_cpu is compat.roiaware_pool3d_cuda.points_in_boxes_cpu
    with pytest.raises(AttributeError, match=rf"no stand-in for .*roiaware_pool3d_cuda\.forward.*{words}"):
        extension.forward()


def test_a_submodule_of_torch_cluster_does_not_hide_its_function():
    compat.install("torch_cluster")
    submodule = importlib.import_module("torch_cluster.knn")
    assert sys.modules["torch_cluster"].knn is submodule.knn
