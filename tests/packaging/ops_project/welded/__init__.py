from pathlib import Path

import torch

import opweld as ow
import opweld.ops

shift = ow.op(
    "welded::shift(T[N, C] x) -> T[N, C] out",
    Path("kernels.cu"),
    types={"T": ("float32", "float16")},
    variants={"C": (3,)},
    include_dirs=["headers"],
)

has_avx2 = ow.op(
    "welded::has_avx2(float32[N] x) -> bool[] out",
    cpu="""void has_avx2(bool* out) {
    #ifdef __AVX2__
        *out = true;
    #else
        *out = false;
    #endif
    }""",
    cpu_flags=["-march=native", "-mavx2"],
)

width = ow.op("welded::width(float32[C] x) -> float32[] out", Path("width.cu"))

_sums = ow.Module(
    Path("sums.cu"),
    cpu=Path("sums.cpp"),
    variants={"T": (torch.float32,), "BLOCK": (64,)},
    flags=[f"-I{Path(__file__).parent / 'headers'}"],
)


@ow.op("welded::total(float32[N] x) -> float32[] out")
def total(x, N):
    out = x.new_zeros(())
    if ow.uses_cuda_source(x):
        _sums["add_up", x.dtype, 64][1, 64](x, out, N)
    else:
        _sums.add_in_order(x, out, N)
    return out


registry = ow.load_registry(Path(__file__).with_name("ops.yaml"), strict=True, namespace="welded")
