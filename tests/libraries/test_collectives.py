"""CUB's warp and block algorithms."""

from pathlib import Path

import pytest
import torch

import opweld as ow

module = ow.Module(Path(__file__).with_name("collectives.cu"))
LONG = pytest.mark.long


def numbers(count):
    return torch.randint(-50, 50, (count,), dtype=torch.int32)


def run(launch, rows, count, device, x, *arguments):
    out = torch.zeros(rows, count, dtype=torch.int32, device=device)
    launch(x.to(device), *arguments, out)
    return out.tolist()


def by_thread(*columns):
    return torch.stack([column.long() for column in torch.broadcast_tensors(*columns)], -1).flatten().tolist()


@pytest.mark.parametrize("block", [(25, 3), pytest.param((32, 1), marks=LONG), pytest.param((256, 1), marks=LONG)])
def test_a_block_reduces_and_scans(device, mode, block):
    threads = block[0] * block[1]
    x, valid = numbers(3 * threads), threads // 2 + 1
    reduced, inclusive, largest, second_tile, single = run(
        module["sums", block[0], block[1]][1, block], 5, len(x), device, x, valid
    )
    assert reduced[:3] == [x.sum(), x[::3][:valid].max(), x[1::3].argmax()]
    assert inclusive == x.cumsum(0).tolist()
    assert largest == torch.cat([torch.tensor([-7]), x[:-1]]).cummax(0).values.tolist()
    assert second_tile == (1000 + x.sum() + x.cumsum(0) - x).tolist()
    shifts = [0]
    for scale, shift in zip(x[::3].tolist(), x[1::3].tolist(), strict=True):
        shifts.append((shifts[-1] * (2 * scale + 1) + shift) % 2**32)
    lines = (torch.tensor(shifts[1:]) + torch.arange(1, threads + 1)).int()
    assert single == by_thread(x[::3].cumsum(0) - x[::3], x[::3].sum(), lines)


@pytest.mark.parametrize(
    ("size", "threads"), [(8, 64), pytest.param(32, 64, marks=LONG), pytest.param(7, 7, marks=LONG)]
)
def test_a_warp_reduces_and_scans(device, mode, size, threads):
    x = numbers(threads).view(-1, size)
    reduced, scanned = run(module["warps", size][1, threads], 2, 3 * threads, device, x)
    lane, total = torch.arange(size), x.sum(1, keepdim=True)
    threes = torch.stack([x[:, i : i + 3].sum(1) for i in range(size)], 1)
    assert reduced == by_thread(
        total * (lane == 0), x[:, :5].sum(1, keepdim=True) * (lane == 0), threes * (lane % 3 == 0)
    )
    assert scanned == by_thread(x.cumsum(1) - x, total, x.cummax(1).values)


def test_a_block_moves_and_sorts(device, mode):
    x, valid = numbers(192), 100
    kept, edges = torch.arange(192) < valid, (x[1:] > 0) != (x[:-1] > 0)
    expected = [
        x * kept,
        x.where(kept, -1),
        x.view(3, 64).T,
        x.view(2, 3, 32).mT,
        x.view(64, 3).T,
        x.flip(0),
        x.sort(descending=True, stable=True).indices,
        x[((x + 100) // 10).sort(stable=True).indices],
        (x >> 1 & 7).argsort(descending=True, stable=True).argsort(),
        (x >> 1 & 7).argsort(stable=True).argsort().view(2, 3, 32).mT,
        x.diff(prepend=x.new_zeros(1)),
        torch.cat([torch.ones(1), edges]),
        torch.cat([edges, x[-1:] <= 0]),
    ]
    assert run(module.moves[1, 64], 13, 192, device, x, valid) == [row.flatten().tolist() for row in expected]


def test_storage_used_again_with_no_barrier_is_forgiven_and_found():
    twice = ow.op(
        "libraries::twice(int32[96] x) -> int32[2] out",
        source=r"""
        #include <cub/block/block_reduce.cuh>
        __global__ void twice(const int* x, int* out) {
            using Reduce = cub::BlockReduce<int, 96>;
            __shared__ Reduce::TempStorage room;
            const int a = Reduce(room).Sum(x[threadIdx.x]);
            const int b = Reduce(room).Sum(2 * x[threadIdx.x]);
            if (threadIdx.x == 0) out[0] = a, out[1] = b;
        }""",
        grid=1,
        block=96,
    )
    x = torch.arange(96, dtype=torch.int32)
    assert twice(x).tolist() == [x.sum(), 2 * x.sum()]
    with ow.checked(), pytest.raises(ow.KernelError, match=r"^\S*test_collectives.py:\d+: .*race on .* shared 'room'"):
        twice(x)
