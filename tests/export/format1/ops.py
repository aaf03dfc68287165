"""Ops with every kind of argument. plans.txt is frozen from them, so they do not change."""

from pathlib import Path

import torch

import opweld as ow

SOURCE = Path(__file__).with_name("kernels.cu")

affine = ow.op(
    "exported::affine(T[..., C] x, T[C]? bias = None, float a = 2.0, float? cap = None, bool negate = False)"
    " -> (T[..., C] out, int32[1] count = 0)",
    SOURCE,
    types={"T": ("float32", "float64")},
    requires="a > 0",
)
add_rows = ow.op(
    "exported::add_rows(float32[B, *N] x, float32[B]! total) -> ()", SOURCE, threads="B", scratch="float32[B] sums = 0"
)
noisy_join = ow.op(
    "exported::noisy_join(List[float32[...]] xs, int n, dtype O = float64, Generator? generator = None) -> O[n] out",
    SOURCE,
    types={"O": ("float64",)},
)
report = ow.op(
    "exported::report(float32[N] x, int K, int spare = 0) -> int32[2] out",
    SOURCE,
    grid=1,
    block=1,
    shared="TILE * spare",
    tune={"TILE": (8, 4, 1)},
    requires="N % TILE == 0 and N != 5",
    variants={"K": (1,)},
    autotune=False,
)

kernels = ow.Module(SOURCE)


@ow.op("exported::scaled(float32[N] x, float a) -> (float32[N] out, int32[3] limits)", replay=True)
def scaled(x, a, N):
    out, limits, device = torch.empty(N, device=x.device), x.new_empty(3, dtype=torch.int32), ow.device_info(x)
    blocks = device.multiprocessors
    kernels.scale[blocks, 1](x, a, out, N, {"first": 0, "step": blocks})
    limits[0], limits[1], limits[2] = blocks, device.max_shared, x.is_cuda
    return out, limits


ALL = [affine, add_rows, noisy_join, report, scaled]
EXAMPLES = {report: (torch.empty(8), 7), scaled: [(torch.empty(5), 3), (torch.empty(300), 0.1)]}
