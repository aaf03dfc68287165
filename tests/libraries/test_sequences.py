"""CUB's device algorithms and Thrust."""

from collections import Counter
from pathlib import Path

import pytest
import torch

import opweld as ow

HERE = Path(__file__).parent
cub = ow.Module(HERE / "device_algorithms.cu")
thrust = ow.Module(HERE / "thrust.cu")


def assert_rows(out, expected):
    """Each row starts with what is expected, and the rest was not written."""
    assert len(out) == len(expected)
    for i, (row, start) in enumerate(zip(out.tolist(), expected, strict=True)):
        start = torch.as_tensor(start).flatten().tolist()
        assert row == start + [0] * (len(row) - len(start)), f"row {i}"


def order(x, descending=False):
    return x.sort(stable=True, descending=descending).indices


def test_cubs_device_algorithms(device, mode):
    n = 2501
    x = torch.randint(-4, 5, (n,), dtype=torch.int32)
    reals = torch.cat([torch.tensor([0.0, -0.0, torch.inf, -torch.inf, 0.0]), torch.randn(n - 5).round(decimals=1)])
    wide, offsets = torch.randint(0, 2**62, (n,)), torch.tensor([0, 7, 7, 1500, n], dtype=torch.int32)
    out = torch.zeros(17, n + 1, dtype=torch.int32, device=device)
    cub.algorithms(x.to(device), reals.to(device), wide.to(device), n, offsets.to(device), 4, out)

    def counted(items, count=None):
        return [*items.tolist(), *[0] * (n - len(items)), len(items) if count is None else count]

    unique, lengths = x.unique_consecutive(return_counts=True)
    segments = x.split(offsets.diff().tolist())
    expected = [
        [(x * x).sum(), x.min(), x.argmax(), x.max(), 77],
        x.cumsum(0),
        x.cumsum(0) - x,
        torch.cat([torch.tensor([-2]), x[:-1]]).cummax(0).values,
        counted(x[x > 0]),
        counted(x.nonzero()[:, 0]),
        counted(unique),
        counted(torch.cat([x[x > 0], x[x <= 0].flip(0)]), int((x > 0).sum())),
        counted(lengths),
        torch.cat([run.cumsum(0) for run in torch.arange(n).split(lengths.tolist())]),
        [int(segment.max()) if len(segment) else -(2**31) for segment in segments],
        [((low <= x) & (x < low + 2)).sum() for low in (-3, -1, 1)],
        order(reals, descending=True),
        order(wide % 2**45 >> 3),
        torch.cat([segment.sort().values for segment in segments]),
        x[order(x.abs())],
        x.sort().values,
    ]
    assert_rows(out, expected)


def test_long_sums_of_floats_stay_accurate(device):
    x = torch.full((2**22,), 0.1, device=device)
    cub.float_sums(x, len(x), out := torch.empty_like(x))
    expected = x.double().cumsum(0)
    expected[0] = expected[-1]
    torch.testing.assert_close(out.double(), expected, rtol=2e-4, atol=0)


def test_checked_mode_finds_a_count_that_is_too_large():
    with ow.checked(), pytest.raises(ow.KernelError, match="out-of-bounds read of element 100 of 'x'"):
        cub.float_sums(torch.ones(100), 101, torch.zeros(200))


def test_thrust(device, mode):
    n = 200
    x = torch.randint(-20, 20, (n,), dtype=torch.int32)
    thrust.algorithms(x.to(device), n, out := torch.zeros(17, n, dtype=torch.int32, device=device))
    ranked, indices = x.sort(stable=True)
    unique, counts = x.unique(return_counts=True)
    drawn = [7 * pow(48271, step, 2**31 - 1) % (2**31 - 1) for step in (1000001, 1000002)]
    drawn[1] = 10 + (drawn[1] - 1) * 1000 // (2**31 - 2)
    expected = [
        [x.sum(), x.argmax(), (x > 0).sum(), (x * ranked).sum(), -x.min(), x.max() + x[1], 100, 7, *drawn],
        indices,
        ranked,
        5 + x.cumsum(0) - x,
        counts,
        torch.searchsorted(ranked, x),
        x * indices,
        x.diff(prepend=x.new_zeros(1)),
        x[x > 0],
        x - ranked,
        torch.cat([run.cumsum(0) for run in ranked.split(counts.tolist())]),
        ranked[: n // 2].repeat_interleave(2),
        x[order(x <= 0)],
        x.flip(0),
        x.view(-1, 4).sort().values,
        indices[order(x * n + indices, descending=True)],
        unique[unique != 0],
    ]
    assert_rows(out, expected)


def test_cub_in_an_extension(device, mode):
    extension = ow.load_extension("sorts", [HERE / "extension.cu"])
    x = torch.randn(3, 50, device=device).half()
    ranked, sums = extension.sort_and_sum(x)
    assert ranked.flatten().equal(x.flatten().sort().values)
    torch.testing.assert_close(sums, ranked.float().sum(1))


@pytest.mark.long
def test_rare_forms(device, mode):
    ow.Module(HERE / "rare_forms.cu").rare_forms(torch.zeros(1, device=device))


def test_thrusts_set_operations_and_placeholders(device, mode):
    a, b = [1, 1, 1, 2, 5, 8], [1, 1, 3, 5, 5, 9]
    x, first, second = torch.tensor(a + b, dtype=torch.int32), Counter(a), Counter(b)
    out = torch.zeros(14, len(x), dtype=torch.int32, device=device)
    thrust.sets_and_placeholders(x.to(device), len(x), out)
    sets = [first | second, first & second, first - second, (first - second) + (second - first)]
    expected = [
        [4, 4, 2, 3],
        *(sorted(each.elements()) for each in sets),
        2 * x[6:] - x[:6],
        torch.where((x > 1) & (x != 5), -1, 3 * x),
        torch.where(x == 1, 9, x),
        x[x != 1],
        x[x % 2 == 0],
        x[x % 2 != 0],
        x.flip(0) * (x > 2),
        (x * (x > 2)).flip(0),
        [7, 7, 8],
    ]
    assert_rows(out, expected)
