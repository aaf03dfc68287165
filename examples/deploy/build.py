"""Compiles main.cpp against the libtorch of the installed torch.

python examples/deploy/build.py FOLDER
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch


def build(folder):
    """Returns the program's path. It links nothing of opweld or of Python."""
    root, program = Path(torch.__file__).parent, Path(folder, "classify")
    program.parent.mkdir(parents=True, exist_ok=True)
    compiling = ["-std=c++20", "-I", root / "include", Path(__file__).with_name("main.cpp")]
    # libtorch.so brings in the CUDA library, of which the program names no symbol.
    linking = [
        "-L",
        root / "lib",
        f"-Wl,-rpath,{root / 'lib'},--no-as-needed",
        "-ltorch",
        "-ltorch_cpu",
        "-lc10",
        "-ldl",
    ]
    subprocess.run([*shlex.split(os.environ.get("CXX", "c++")), *compiling, *linking, "-o", program], check=True)
    return program


if __name__ == "__main__":
    print(build(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
