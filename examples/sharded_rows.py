"""An op on sharded DTensors: torchrun --standalone --nproc-per-node 4 examples/sharded_rows.py

`batch="B"` says that rows are independent, so each rank keeps its own and nothing is gathered. Run with plain
python, it shows what the same keyword does for vmap.
"""

import os

import torch
import torch.distributed as dist

import opweld as ow

swiglu = ow.op(
    "demo::swiglu(float32[B, 2 * N] x) -> float32[B, N] out",
    source=r"""
    __global__ void swiglu(const float* x, float* out, int64_t N, int64_t out_numel) {
        const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
        if (i >= out_numel) return;
        const float gate = x[i + i / N * N];
        out[i] = x[i + i / N * N + N] * gate / (1 + expf(-gate));
    }""",
    batch="B",
)


def reference(x):
    gate, value = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * value


def sharded(x):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    out = swiglu(distribute_tensor(x, mesh, [Shard(0)]))
    assert out.placements == (Shard(0),)
    torch.testing.assert_close(out.full_tensor(), reference(x))
    print(f"rank {dist.get_rank()} worked on {len(out.to_local())} of {len(out)} rows\n", end="")


def main():
    torch.manual_seed(0)
    x = torch.randn(3, 10, 16)
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        sharded(x[0])
        dist.destroy_process_group()
    else:
        torch.testing.assert_close(torch.vmap(swiglu)(x), reference(x))
        print("vmap made one launch for 3 samples of 10 rows")


if __name__ == "__main__":
    main()
