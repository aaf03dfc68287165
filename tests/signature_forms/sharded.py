"""test_batch.py runs it on four ranks."""

import runpy
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import opweld as ow

seen = []


@ow.op(
    "sharded::mix(T[H, B, D] x, T[D] w) -> T[B, H] out",
    batch="B, H",
    backward=lambda grad_out, x, w: {"x": grad_out.t()[..., None] * w, "w": (grad_out.t()[..., None] * x).sum((0, 1))},
)
def mix(x, w):
    seen.append(tuple(x.shape))
    return (x @ w).t()


@ow.op("sharded::add(List[T[...]]! ys, List[T[...]] xs, float? a = None) -> ()", batch="...")
def add(ys, xs, a):
    seen.append([tuple(y.shape) for y in ys])
    torch._foreach_add_(ys, xs, alpha=a or 1)


total = ow.op("sharded::total(T[N] x, T[N]! sums) -> ()")(lambda x, sums: (sums.copy_(x.cumsum(0)), None)[1])
noise = ow.op("sharded::noise(T[...] x, Generator? g = None) -> T[...] out", batch="...")(
    lambda x, g: torch.rand(x.shape, generator=g)
)


def main():
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    rank, line, square = dist.get_rank(), init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    x, w = torch.randn(4, 6, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    expected = (x @ w).t()
    gradients = torch.autograd.grad(expected.square().sum(), (x, w))
    for mesh, given, local, returned in [
        (line, [Shard(0)], (1, 6, 8), [Shard(1)]),
        (line, [Shard(1)], (4, [2, 2, 2, 0][rank], 8), [Shard(0)]),
        (line, [Shard(2)], (4, 6, 8), [Replicate()]),
        (square, [Shard(1), Shard(0)], (2, 3, 8), [Shard(0), Shard(1)]),
    ]:
        inputs = distribute_tensor(x, mesh, given), distribute_tensor(w, mesh, [Shard(0)] * mesh.ndim)
        out = mix(*inputs)
        assert (seen.pop(), list(out.placements)) == (local, returned)
        assert_close(out.full_tensor(), expected)
        assert_close(
            [g.full_tensor() for g in torch.autograd.grad(out.full_tensor().square().sum(), inputs)], gradients
        )

    x, w = x.detach(), w.detach()
    whole = distribute_tensor(w, line, [Replicate()])
    with torch.inference_mode():
        assert_close(torch.ops.sharded.mix(DTensor.from_local(x, line, [Partial()]), whole).full_tensor(), 4 * expected)
    with pytest.raises(TypeError, match="'w' must be a DTensor"):
        mix(distribute_tensor(x, line, [Shard(0)]), w)

    ys = [distribute_tensor(x.clone(), line, [Shard(2)]), distribute_tensor(w.clone(), line, [Replicate()])]
    add(ys, [distribute_tensor(x, line, [Shard(0)]), whole], 2.0)
    assert seen.pop() == [(4, 6, 2), (8,)]
    assert_close([y.full_tensor() for y in ys], [3 * x, 3 * w])

    sums = distribute_tensor(torch.zeros(8), line, [Shard(0)])
    total(distribute_tensor(w, line, [Shard(0)]), sums)
    assert_close(sums.full_tensor(), w.cumsum(0))

    drawn = noise(distribute_tensor(x, square, [Shard(0), Replicate()])).to_local()
    dist.all_gather(parts := [torch.empty_like(drawn) for _ in range(4)], drawn)
    assert torch.equal(parts[0], parts[1]) and torch.equal(parts[2], parts[3]) and not torch.equal(parts[0], parts[2])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sharded_rows.py"))["sharded"](x[0])
    print(f"rank {rank} is right\n", end="")
    dist.destroy_process_group()


main()
