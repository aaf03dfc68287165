"""Lists, generators and `batch=`: the Adam and the dropout of examples/ beside torch's, and vmap beside one call."""

from __future__ import annotations

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import opweld as ow
from opweld.cli.bench.harness import Settings, Table, gpu_time, ratio, require_equal, wall_times

_EXAMPLES = Path(__file__).parents[1] / "examples"

_SWIGLU = r"""
__device__ float gated(float gate, float value) { return value * gate / (1 + __expf(-gate)); }

// A thread owns four results of one row.
__global__ void swiglu(const float4* x, float4* out, unsigned N, int64_t out_numel) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x, width = N / 4;
    if (i >= out_numel / 4) return;
    const float4 *at = x + i + i / width * size_t(width), a = at[0], b = at[width];
    out[i] = make_float4(gated(a.x, b.x), gated(a.y, b.y), gated(a.z, b.z), gated(a.w, b.w));
}"""


def run(settings: Settings) -> Iterator[Table]:
    yield _adam(settings)
    yield _dropout(settings)
    yield _vmap(settings)


def _example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(_EXAMPLES / f"{name}.py"))


def _shrink(settings: Settings) -> int:
    return 4096 if settings.quick else 1 if settings.device == "cuda" else 16


def _adam(settings: Settings) -> Table:
    columns = ("elements a tensor", "opweld", "torch", "speed-up", "opweld's op", "torch._fused_adam_", "speed-up")
    table = Table("A step of Adam on 1,000 tensors, in µs, host included", columns)
    table.notes.append("The first pair is each optimiser's step(), with fused=True for torch; the second is its op.")
    example, device = _example("adam"), settings.device
    for most in (64, 8192, 524288 // _shrink(settings))[: 1 if settings.quick else None]:
        sizes = torch.randint(1, most + 1, (1000,), generator=torch.Generator().manual_seed(0)).tolist()
        ours = [torch.randn(size, device=device) for size in sizes]
        theirs, grads = [p.clone() for p in ours], [torch.randn_like(p) for p in ours]
        for p, q, grad in zip(ours, theirs, grads, strict=True):
            p.grad = q.grad = grad
        adam, fused = example["Adam"](ours), torch.optim.Adam(theirs, fused=True)
        for _ in range(2):
            adam.step()
            fused.step()
        require_equal("Adam", torch.cat(ours), torch.cat(theirs), 1e-5)
        means, squares, steps = ([fused.state[q][key] for q in theirs] for key in ("exp_avg", "exp_avg_sq", "step"))
        options = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "eps": 1e-8}
        options |= {"amsgrad": False, "maximize": False}
        works = {
            "ours": adam.step,
            "torch": fused.step,
            "our op": partial(example["adam"], ours, grads, adam.means, adam.squares, 1e-3, 1.0, 0.9, 0.999, 1e-8),
            "torch's op": partial(torch._fused_adam_, theirs, grads, means, squares, [], steps, **options),
        }
        a, b, c, d = (1e6 * time for time in wall_times(works, device, 0.01 if settings.quick else 0.3).values())
        table.add(f"1 to {most:,}", a, b, ratio(b, a), c, d, ratio(d, c))
    return table


def _dropout(settings: Settings) -> Table:
    columns = ("dtype", "elements", "opweld", "torch", "speed-up", "opweld, graph", "torch, graph", "speed-up")
    table = Table("Dropout, in µs: host included, and replayed from a CUDA graph", columns)
    dropout, device = _example("dropout")["dropout"], settings.device
    for dtype in (torch.float32, torch.bfloat16):
        for count in (2**12, 2**20 // _shrink(settings), 2**26 // _shrink(settings)):
            x = torch.rand(count, dtype=dtype, device=device) + 1
            out = dropout(x, 0.5)[0]
            require_equal("dropout", out, 2 * x * (out != 0))
            require_equal("dropout's share", (out == 0).float().mean(), 0.5, 3 * count**-0.5)
            works = {"ours": partial(dropout, x, 0.1), "torch": partial(torch.nn.functional.dropout, x, 0.1)}
            a, b = (1e6 * time for time in wall_times(works, device, 0.01 if settings.quick else 0.3).values())
            c, d = (1e6 * gpu_time(work) if device == "cuda" else None for work in works.values())
            table.add(str(dtype).removeprefix("torch."), count, a, b, ratio(b, a), c, d, ratio(d, c))
    return table


def _vmap(settings: Settings) -> Table:
    columns = ("input", "one call", "vmap", "ratio", "vmap of torch.neg", "vmap with no batch=")
    table = Table("SwiGLU under vmap beside one call on the folded batch, in µs, host included", columns)
    table.notes.append("vmap of torch.neg is on one element a sample: what vmap itself costs on the host.")
    signature = "(float32[B, 2 * N] x) -> float32[B, N] out"
    define = partial(ow.op, source=_SWIGLU, entry="swiglu", threads="out_numel // 4", requires="N % 4 == 0")
    folded, looped = define(f"bench::swiglu{signature}", batch="B"), define(f"bench::swiglu_looped{signature}")
    for rows in (16, 128, 1024):
        x = torch.randn(64, rows, max(8, 4096 // _shrink(settings)), device=settings.device)
        gate, value = x.chunk(2, -1)
        require_equal("vmap", torch.vmap(folded)(x), torch.nn.functional.silu(gate) * value, 1e-4)
        works = {
            "one": partial(folded, x.flatten(0, 1)),
            "vmap": partial(torch.vmap(folded), x),
            "neg": partial(torch.vmap(torch.neg), x[:, 0, 0]),
            "looped": partial(torch.vmap(looped), x),
        }
        a, b, c, d = (1e6 * t for t in wall_times(works, settings.device, 0.01 if settings.quick else 0.3).values())
        table.add(" × ".join(map(str, x.shape)), a, b, ratio(b, a), c, d)
    return table
