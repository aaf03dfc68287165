"""Makes a CUDA toolkit and a CUDA build of torch appear present to code that checks for them."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import torch

from opweld.redirection.patches import Patches

STUB = Path(__file__).with_name("toolkit")
_CPU_CUDA_VERSION = "13.0"
"""The CUDA version that builds for the CPU report. Projects check that nvcc and torch agree on it."""


class _CudaBuildVersion(torch.torch_version.TorchVersion):
    """torch's version, for which `"cu" in version` is true and `"cpu" in version` is false.

    The text stays the real one, because projects write it into their requirements.
    """

    def __contains__(self, part: object) -> bool:
        public = self.partition("+")[0]
        return str(part) in f"{public}+cu{_CPU_CUDA_VERSION.replace('.', '')}"


def apply(patches: Patches) -> None:
    if torch.version.hip:
        return
    version = torch.version.cuda or _CPU_CUDA_VERSION
    patches.override(torch.version, {"cuda": version})
    if not torch.version.cuda:
        patches.override(torch, {"__version__": _CudaBuildVersion(torch.__version__)})
    patches.set_variable("OPWELD_TOOLKIT_VERSION", version)
    if not (found := shutil.which("nvcc")):
        homes = (os.environ.get("CUDA_HOME", ""), "/usr/local/cuda", str(STUB))
        found = str(next(Path(home, "bin", "nvcc") for home in homes if has_nvcc(home)))
        patches.set_variable("PATH", os.pathsep.join([*os.get_exec_path(), os.path.dirname(found)]))
    if not has_nvcc(os.environ.get("CUDA_HOME")):
        patches.set_variable("CUDA_HOME", str(Path(found).parents[1]))


def has_nvcc(home: str | None) -> bool:
    return bool(home) and os.path.isfile(os.path.join(home or "", "bin", "nvcc"))
