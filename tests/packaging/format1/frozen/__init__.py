"""As a wheel of format 1 installs it, without its binary files. Never edit this package."""

from pathlib import Path

import torch

import opweld as ow

weigh = ow.op(
    "frozen::weigh(T[B, C] weights, float32[B, *N] rows, float shift, bool flip) -> float32[B] out",
    Path("kernels.cu"),
    types={"T": ("float16",)},
    variants={"C": (2,)},
    defines={"GAIN": 10, "ON": None},
    include_dirs=["headers"],
    flags=["-DUNUSED", f"-I{Path(__file__).parent}"],
    cpu_flags=["-O1"],
)

inline = ow.Module(
    "template <typename T, bool B> __global__ void fill(T* out) { *out = B; }",
    cpu="void clear(int64_t* out) { *out = 0; }",
)
fill = inline["fill", torch.int64, True]
clear = inline.clear
