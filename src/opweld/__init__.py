"""Write a CUDA kernel once and get a real PyTorch operator, on a GPU or a CPU."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from opweld.errors import CompileError, Error, KernelError, SignatureError, ToolchainError
from opweld.kernels.build import Build
from opweld.kernels.modes import checked, emulate
from opweld.pytorch.devices import device_info, uses_cuda_source
from opweld.pytorch.forward.interface import skip_replay
from opweld.pytorch.handles import Op
from opweld.pytorch.module import Module, cxx
from opweld.pytorch.onnx.loop import onnx_loop
from opweld.pytorch.op import op
from opweld.pytorch.ragged.array import Ragged
from opweld.pytorch.tensor_map import tensor_map
from opweld.toolchain.switches import is_on as _is_on
from opweld.tuner.settings import tuning

if TYPE_CHECKING:
    from opweld import cache as cache
    from opweld import compat as compat
    from opweld import diagnose as diagnose
    from opweld import ops as ops
    from opweld import testing as testing
    from opweld.frontends.extension.inline import load_inline as load_inline
    from opweld.frontends.extension.load import load_extension as load_extension
    from opweld.frontends.registry.load import load_registry as load_registry
    from opweld.packaging.export.library import export_library as export_library
    from opweld.profiler.report import Profile as Profile
    from opweld.pytorch.npu.aclnn import aclnn as aclnn
    from opweld.pytorch.profiling import profile as profile
    from opweld.redirection.switch import redirect as redirect
    from opweld.tuner.report import TuningReport as TuningReport

__all__ = [
    "Build",
    "CompileError",
    "Error",
    "KernelError",
    "Module",
    "Op",
    "Ragged",
    "SignatureError",
    "ToolchainError",
    "checked",
    "cxx",
    "device_info",
    "emulate",
    "onnx_loop",
    "op",
    "skip_replay",
    "tensor_map",
    "tuning",
    "uses_cuda_source",
]

# Imported on first use: a public name, and the module that is or holds it.
_LAZY = {
    "Profile": "opweld.profiler.report",
    "TuningReport": "opweld.tuner.report",
    "cache": "opweld.cache",
    "diagnose": "opweld.diagnose",
    "aclnn": "opweld.pytorch.npu.aclnn",
    "compat": "opweld.compat",
    "export_library": "opweld.packaging.export.library",
    "load_extension": "opweld.frontends.extension.load",
    "load_inline": "opweld.frontends.extension.inline",
    "load_registry": "opweld.frontends.registry.load",
    "ops": "opweld.ops",
    "profile": "opweld.pytorch.profiling",
    "redirect": "opweld.redirection.switch",
    "testing": "opweld.testing",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("opweld")
    if name not in _LAZY:
        raise AttributeError(f"module 'opweld' has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name])
    return module if _LAZY[name] == f"opweld.{name}" else getattr(module, name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_LAZY])


if _is_on("OPWELD_PROFILE"):
    importlib.import_module(_LAZY["profile"]).profile_this_process()
