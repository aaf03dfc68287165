import importlib
import sys

import pytest

import opweld as ow
from opweld import compat

STACK = "pcdet.ops.pointnet2.pointnet2_stack"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    """A package laid out like an OpenPCDet that was never built; afterwards, imports as they were."""
    files = {
        "pcdet/__init__.py": "from .version import __version__",
        "pcdet/ops/pointnet2/pointnet2_stack/__init__.py": "",
        "pcdet/ops/pointnet2/pointnet2_stack/pointnet2_utils.py": "from . import pointnet2_stack_cuda as extension",
        "pcdet/ops/pointnet2/pointnet2_stack/layers.py": "from . import pointnet2_utils, voxel_query_utils",
        "pcdet/ops/pointnet2/pointnet2_batch/__init__.py": "from . import pointnet2_batch_cuda, pointnet2_utils",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    theirs = ("pcdet", "pointnet2_")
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

    sys.meta_path[:] = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("opweld.compat")]
    compat.install("iou3d_nms")
    assert found() == [False, True, False, False]
    compat.install()
    assert found() == [True, True, False, False]
    compat.install("torch_cluster", "roiaware_pool3d")
    assert found() == [True] * 4
