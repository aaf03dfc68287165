"""The counts, against those worked out by hand and by a model of the rules in plain Python."""

import random
from collections import Counter
from pathlib import Path

import pytest
import torch

import opweld as ow

FILE = Path(__file__).with_name("kernels.cu")
kernels = ow.Module(FILE)


def named(report, name):
    (line,) = (line for line in report.lines if line.text.endswith(f"// {name}"))
    assert line.file == str(FILE) and FILE.read_text().split("\n")[line.line - 1] == line.text
    return line


@pytest.mark.parametrize(
    ("stride", "shift", "sectors", "words"),
    [
        (1, 0, 4, None),
        (0, 0, 1, None),
        (1, 1, 5, "reads rows of 'x' that do not start on a sector: 5 sectors a request where 4 would do"),
        (2, 0, 8, "reads 4 of every 8 bytes of 'x': 8 sectors"),
        (100, 0, 32, "line 5 reads a column of 'x': 32 sectors a request where 4 would do"),
    ],
)
def test_sectors(stride, shift, sectors, words, device):
    x, y = torch.randn(25_601, device=device), torch.empty(256, device=device)
    with ow.profile() as report:
        kernels.strided[2, 128](x, y, stride, shift)
    assert torch.equal(y, x[torch.arange(256) * stride + shift])
    read, write = named(report, "read"), named(report, "write")
    assert (read.sectors_per_request, read.bank_ways, read.active_lanes, read.executions) == (sectors, None, 32, 8)
    assert write.sectors_per_request == 4 and report.lines[0].sectors_per_request is None
    (kernel,) = report.kernels
    assert (kernel.bytes_read, kernel.bytes_written) == (8 * 32 * sectors, 1024)
    assert [words in finding for finding in report.findings] == [True] * bool(words)


def passes(where, size):
    """Lanes that load in pairs are served twice as many at a time."""
    pairs = [[(at, where[lane ^ d]) for lane, at in enumerate(where)] for d in (1, 2)]
    in_pairs = any(all(a == b or min(a, b) < 0 for a, b in each) for each in pairs)
    together = min(32, 128 // max(size, 4) * (1 + in_pairs))
    groups = [[at for at in where[first : first + together] if at >= 0] for first in range(0, 32, together)]
    words = [{(at * size + byte) // 4 for at in group for byte in range(size)} for group in groups if group]
    return sum(max(Counter(word % 32 for word in each).values()) for each in words) / len(words)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("float", 4),
        ("float4", 16),
        *(pytest.param(*pair, marks=pytest.mark.long) for pair in [("short", 2), ("double", 8)]),
    ],
)
def test_any_addresses(name, size):
    draw, x, y = random.Random(size), torch.zeros(4096), torch.zeros(128)
    patterns = [[lane // repeat * stride for lane in range(32)] for stride in (1, 2, 8, 17, 32) for repeat in (1, 2)]
    patterns += [[draw.randrange(-span // 4, span) for _ in range(32)] for span in (4, 40, 1000) for _ in range(3)]
    for where in patterns:
        with ow.profile() as report:
            kernels["gather", ow.cxx(name)][1, 32](x, torch.tensor(where, dtype=torch.int32), y)
        active = [at for at in where if at >= 0]
        (load,) = (access for access in named(report, "gathered").accesses if access.kind == "load")
        assert (load.cost, load.lanes, load.bytes) == (len({at * size // 32 for at in active}), len(active), size)
        assert named(report, "staged").bank_ways == pytest.approx(passes(where, size), abs=1e-3), where


@pytest.mark.long
def test_a_struct_that_is_not_aligned_moves_word_by_word():
    with ow.profile() as report:
        kernels["gather", ow.cxx("Loose")][1, 32](torch.zeros(4096), torch.arange(32).int(), torch.zeros(128))
    assert [(a.requests, a.bytes, a.cost) for a in named(report, "gathered").accesses] == 2 * [(4, 4, 64)]
    assert named(report, "staged").bank_ways == 4


@pytest.mark.parametrize(("apart", "ways", "conflicts"), [(4, 4, 0), (8, 8, 4), (32, 32, 28), (6, 2, 4)])
def test_neighbouring_loads_count_as_one_wide_load_if_they_are_aligned(apart, ways, conflicts):
    with ow.profile() as report:
        kernels.runs[1, 32](torch.empty(32), apart)
    assert (named(report, "run").bank_ways, report.kernels[0].bank_conflicts) == (ways, conflicts)
    assert len(report.findings) == bool(conflicts)


def test_lanes_part_and_meet_again_and_the_kernel_takes_effect_once(capfd):
    y, counter = torch.zeros(65), torch.zeros(1, dtype=torch.int32)
    with ow.profile() as report:
        kernels["branches", 4][1, 32, 64](torch.zeros(32), y, counter)
    assert capfd.readouterr().out == "block 0\n" and counter == 1 and y[64] == 31
    expected = {"in turn": (4, 8), "uneven": (31, 16), "quarter": (1, 8), "called": (2, 16), "rejoined": (1, 31)}
    expected |= {"inlined": (2, 27.5)}
    assert {name: (named(report, name).executions, named(report, name).active_lanes) for name in expected} == expected
    assert [(a.kind, a.requests, a.cost) for a in named(report, "atomic").accesses] == [("atomic", 1, 1)]
    assert named(report, "binned").bank_ways == 4 and named(report, "binned").accesses[0].memory == "'bins'"


def test_a_sample_of_a_large_grid_gives_its_totals():
    blocks = 16_384
    with ow.profile() as report:
        kernels.triangle[blocks, 32](torch.ones(2048), y := torch.empty(blocks, 32))
    assert torch.equal(y[:, 0], torch.arange(blocks).div(256).floor())
    assert report.kernels[0].followed_blocks <= 256 and report.kernels[0].bytes_written == y.nbytes
    assert named(report, "summed").executions == pytest.approx(y[:, 0].sum().item(), rel=0.01)


@pytest.mark.long
def test_blocks_that_wait_for_each_other():
    with ow.profile() as report:
        kernels.chain[2000, 1](done := torch.zeros(2000, dtype=torch.int32))
        kernels.together.configure(cooperative=True)[6, 32](y := torch.empty(6, 32), torch.zeros(1, dtype=torch.int32))
    assert done.all() and y[:, 0].tolist() == [0, 1, 2, 3, 4, 5] and not report.notes
    assert named(report, "passed on").executions == 2000
    assert (named(report, "met").executions, named(report, "met").bank_ways) == (6, 1)
